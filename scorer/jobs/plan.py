"""Turn the names that the user typed into input files, each with its output."""

import os
import posixpath
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from scorer.errors import ScoreError, UsageError
from scorer.jobs.shard import Shard
from scorer.storage.inputs import Found, InputFiles
from scorer.storage.listing import partition_folder, partition_of
from scorer.storage.places import (
    Local,
    PipedIn,
    PipedOut,
    Place,
    is_below,
    lies_in,
    place_of,
    real_address,
    real_addresses,
)
from scorer.storage.publish import descriptor_of, is_stream
from scorer.tables import dataset
from scorer.tables.extensions import known_name, parse_name
from scorer.tables.recognition import HEAD_BYTES, kind_of_content
from scorer.tables.sharing import is_converted
from scorer.tables.source import Source

OWN_COLUMNS = "own"  # This replaces the hash if an output's columns depend only on its input.
# The first bytes of gzip, bzip2, zip, Zstandard and xz.
COMPRESSED_HEADS = (b"\x1f\x8b", b"BZh9", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")


@dataclass(frozen=True)
class FilePair:
    source: Place
    output: Place
    # How to read the input. It is None in a pair that comes from a receipt.
    planned: Source | None = field(default=None, kw_only=True, compare=False)
    # A hash of the output's columns, where they depend on more than the input file itself.
    columns: str = field(default=OWN_COLUMNS, kw_only=True)

    def __iter__(self) -> Iterator[Place]:
        return iter((self.source, self.output))

    def to_read(self) -> Source:
        return self.planned or Source.of(self.source)

    def is_converted(self) -> bool:
        return is_converted(self.to_read(), parse_name(self.output.name).format)

    def portable(self) -> "FilePair":
        """Name the files in full, for a process that has another working folder."""
        source = self.to_read().portable()
        output = place_of(self.output.address)
        return replace(self, source=source.place, output=output, planned=source)


class Plan(NamedTuple):
    files: list[FilePair]
    output: Place
    is_folder: bool
    roots: list[Place]  # Folders and globs were searched from these.
    folders: list[Place]  # The roots that were named as folders, not through a glob.
    inputs: InputFiles
    rejects: "Plan | None" = None  # It pairs the same inputs, in order, with the files of rejects.

    @property
    def outputs(self) -> list["Plan"]:
        return [self, self.rejects] if self.rejects else [self]

    def files_of(self, shard: Shard | None) -> list[FilePair]:
        """Return a shard's files, which are chosen by a hash of the input's relative path."""
        if shard is None:
            return self.files
        own = []
        for pair in self.files:
            folders = pair.output.parent.address.removeprefix(self.output.address).strip("/")
            if shard.has(posixpath.join(folders, pair.source.name)):
                own.append(pair)
        return own


def find_inputs(sources: Sequence[str], scratch: Path) -> InputFiles:
    if not sources:
        raise UsageError("There is nothing to score; name a file or a folder.")
    if not any(map(dataset.is_pipe, sources)):
        return dataset.find_inputs(sources)
    if len(sources) > 1:
        raise UsageError("A pipe must be the only input.")
    return InputFiles([_spool_pipe(sources[0], scratch)])


def make_plan(
    inputs: InputFiles, output: str | None, form: str | None, rejects: str | None = None
) -> Plan:
    if output == "":
        raise UsageError("The output's name is empty; check -o.")
    extension = form and parse_name(f"output.{form.lstrip('.')}").extension
    if dataset.is_many(inputs):
        if output is None or _means_file(output):
            raise UsageError("Many files need an output folder; name one with -o.")
    elif output is None or not _means_folder(output):
        return _plan_file(inputs, output, extension, rejects)
    return _plan_folder(inputs, output, extension, rejects)


def _plan_file(
    inputs: InputFiles, output: str | None, extension: str | None, rejects: str | None
) -> Plan:
    source = Source.of(inputs.found[0].files[0])

    def plan_for(place: Place, flag: str) -> Plan:
        files = _without_overwrites([FilePair(source.place, place, planned=source)], flag)
        return Plan(files, place, False, [], [], inputs)

    plan = plan_for(_single_output(source, output, extension), "-o")
    if rejects is None:
        return plan
    if _means_folder(rejects):
        raise UsageError("The output is one file, so --rejects must name a file too.")
    # Rejects that go to a pipe have the output's format, and others that of their own name.
    own_extension = None if known_name(rejects) else parse_name(plan.output.name).extension
    place = _single_output(source, rejects, own_extension)
    if _destination(place) == _destination(plan.output):
        raise UsageError(f"The output and the rejects would both go to {place}; change --rejects.")
    return plan._replace(rejects=plan_for(place, "--rejects"))


def _plan_folder(
    inputs: InputFiles, output: str, extension: str | None, rejects: str | None
) -> Plan:
    folders = {"-o": place_of(output)}
    if rejects is not None:
        if _means_file(rejects):
            raise UsageError("The output is a folder, so --rejects must name a folder too.")
        first, second = folders["-o"], folders.setdefault("--rejects", place_of(rejects))
        if lies_in(first, second) or lies_in(second, first):
            raise UsageError(f"{first} and {second} overlap; put --rejects beside the output.")
    for flag, folder in folders.items():
        if not folder.is_folder() and folder.signature() is not None:
            raise UsageError(f"{folder} is a file, and the outputs need a folder; change {flag}.")
    chosen = _inputs_outside(inputs, folders)
    sources = dataset.describe([root / name for root, name in chosen], inputs)
    roots = [found.root for found in inputs.found if found.pattern]
    named_folders = [found.root for found in inputs.found if found.pattern == "**"]

    def plan_for(flag: str) -> Plan:
        files = [
            _mirrored_pair(source, _output_folders(source, root, name), folders[flag], extension)
            for source, (root, name) in zip(sources, chosen, strict=True)
        ]
        return Plan(
            _without_overwrites(files, flag), folders[flag], True, roots, named_folders, inputs
        )

    return plan_for("-o")._replace(rejects=None if rejects is None else plan_for("--rejects"))


def _inputs_outside(inputs: InputFiles, folders: dict[str, Place]) -> list[tuple[Place, str]]:
    """List each input's root and name, apart from what a glob found in the output folders.

    `folders` maps each option, such as -o, to the output folder that it names.
    """
    files = [(found, name) for found in inputs.found for name in found.names]
    addresses = real_addresses(found.root / name for found, name in files)
    chosen = list(zip(files, addresses, strict=True))
    for flag, folder in folders.items():
        for root in (found.root for found in inputs.found if found.pattern == "**"):
            if lies_in(folder, root) or lies_in(root, folder):
                raise UsageError(f"{folder} and {root} overlap; put {flag} outside the input tree.")
        real_folder = real_address(folder)
        chosen = [
            ((found, name), real)
            for (found, name), real in chosen
            if not (found.pattern and is_below(real, real_folder))
        ]
        if files and not chosen:
            raise UsageError(f"Every input lies in {folder}; put {flag} outside the input tree.")
    return [(found.root, name) for (found, name), _ in chosen]


def _output_folders(source: Source, root: Place, name: str) -> list[str]:
    """List an output's subfolders: the root's own `key=value` folders, and those below the root."""
    partitions = [part for part in root.address.split("/") if re.match("[^=]+=", part)]
    folders = [*partitions, *name.split("/")[:-1]]
    # If a Delta log and a folder's name disagree about a partition value, the log is right.
    for at, folder in enumerate(folders if source.schema else ()):
        for key, value in partition_of(f"{folder}/").items():
            if value != source.partition.get(key, value):
                folders[at] = partition_folder(key, source.partition[key])
    return folders


def _mirrored_pair(
    source: Source, folders: list[str], output: Place, extension: str | None
) -> FilePair:
    own = source.output_name
    name = "/".join([*folders, own.stem + (extension or own.extension)])
    planned = replace(source, output_partition=partition_of(name))
    return FilePair(source.place, output / name, planned=planned)


def _means_file(output: str) -> bool:
    """Say whether a name can only be that of a file or a pipe."""
    return dataset.is_pipe(output) or bool(known_name(output) and not _means_folder(output))


def _destination(output: Place) -> str:
    if isinstance(output, PipedOut):
        is_standard_output = output.stream is None or descriptor_of(output.stream) == 1
        return "-" if is_standard_output else str(output.stream)
    return real_address(output)


def _means_folder(output: str) -> bool:
    """Say whether -o names a folder, which need not exist yet."""
    if not output or dataset.is_pipe(output):
        return False
    place = place_of(output)
    return output.endswith(("/", os.sep)) or "." not in place.name or place.is_folder()


def _single_output(source: Source, output: str | None, extension: str | None) -> Place:
    name = source.output_name
    if output == "-" or (output is None and isinstance(source.place, PipedIn)):
        return PipedOut(Path(f"-{extension or name.extension}"))
    if output is None:
        return source.place.parent / f"{name.stem}.scored{extension or name.extension}"
    place = place_of(output)
    stream = place.path if isinstance(place, Local) and is_stream(place.path) else None
    if stream and not known_name(output):
        is_standard_output = descriptor_of(stream) == 1
        return PipedOut(
            Path(f"-{extension or name.extension}"), None if is_standard_output else stream
        )
    if extension not in (None, parse_name(output).extension):
        raise UsageError(f"--format and the name {output} disagree; leave --format out.")
    return PipedOut(stream, stream) if stream else place


def _without_overwrites(files: list[FilePair], flag: str) -> list[FilePair]:
    """Refuse to write over an input or another output."""
    sources = set(real_addresses(pair.source for pair in files))
    by_output: dict[str, FilePair] = {}
    for pair, output in zip(files, real_addresses(pair.output for pair in files), strict=True):
        if output in sources:
            raise ScoreError(f"The output would replace the input {pair.output}; change {flag}.")
        first = by_output.setdefault(output, pair)
        if first is not pair:
            raise UsageError(
                f"{first.source} and {pair.source} would both be written to {pair.output}; "
                "name a folder or a glob above them, in quotes, or rename one."
            )
    return files


def _spool_pipe(source: str, scratch: Path) -> Found:
    """Copy a pipe's content to a file, with the extension that suits its first bytes."""
    path = scratch / "piped"
    opened = nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb")  # noqa: SIM115
    with opened as pipe, path.open("wb+") as copy:
        shutil.copyfileobj(pipe, copy)
        copy.seek(0)
        head = copy.read(HEAD_BYTES)
    extension = kind_of_content(head)
    if head.startswith(COMPRESSED_HEADS):
        raise ScoreError("The pipe holds compressed data; decompress it first, or name the file.")
    return Found(PipedIn(scratch), [path.rename(path.with_suffix(extension)).name], None)

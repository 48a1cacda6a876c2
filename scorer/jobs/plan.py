"""From what the user typed to a list of input files, each with its output."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from scorer.errors import ScoreError, UsageError
from scorer.storage.inputs import Found, find_files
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
from scorer.tables.extensions import known_name, parse_name
from scorer.tables.source import Source


@dataclass(frozen=True)
class FilePair:
    source: Place
    output: Place
    # It is None in a pair that was only found in a receipt.
    planned: Source | None = field(default=None, kw_only=True)

    def __iter__(self) -> Iterator[Place]:
        return iter((self.source, self.output))

    def to_read(self) -> Source:
        return self.planned or Source(self.source)


class Plan(NamedTuple):
    files: list[FilePair]
    output: Place
    is_folder: bool
    roots: list[Place]  # Folders and globs were searched from these.
    folders: list[Place]  # These roots were taken whole.


def find_inputs(sources: Sequence[str], scratch: Path) -> list[Found]:
    if not sources:
        raise UsageError("There is nothing to score; name a file or a folder.")
    if not any(map(_is_pipe, sources)):
        return find_files(sources, is_data)
    if len(sources) > 1:
        raise UsageError("A pipe must be the only input.")
    return [_spooled(sources[0], scratch)]


def is_data(name: str, pattern: str) -> bool | None:
    """Judge a file that a folder or a glob holds. Earlier results are passed over in silence."""
    parsed = known_name(name)
    if parsed is None or parsed.kind == ".xlsx":
        return None if parsed and parsed.stem.endswith(".scored") else False
    if parsed.stem.endswith(".scored"):
        return None
    # In a folder, a .txt file is more often a note than a table.
    return parsed.kind != ".txt" or ".txt" in pattern


def is_many(inputs: list[Found]) -> bool:
    return len(inputs) > 1 or inputs[0].pattern is not None


def make_plan(inputs: list[Found], output: str | None, form: str | None) -> Plan:
    extension = form and parse_name(f"output.{form.lstrip('.')}").extension
    if is_many(inputs):
        names_file = output and known_name(output) and not _means_folder(output)
        if output is None or _is_pipe(output) or names_file:
            raise UsageError("Many files need an output folder; name one with -o.")
    elif output is None or not _means_folder(output):
        source = inputs[0].root / inputs[0].names[0]
        pair = FilePair(source, _single_output(source, output, extension))
        return Plan(_checked([pair]), pair.output, False, [], [])

    folder = place_of(output or "")
    real_folder = real_address(folder)
    files = []
    for root, names, pattern in inputs:
        if pattern == "**" and (lies_in(folder, root) or lies_in(root, folder)):
            raise UsageError(f"{folder} and {root} overlap; put -o outside the input tree.")
        partitions = [part for part in root.address.split("/") if re.match("[^=]+=", part)]
        sources = [root / name for name in names]
        for name, source, real in zip(names, sources, real_addresses(sources), strict=True):
            renamed = (
                name.removesuffix(parse_name(name).extension) + extension if extension else name
            )
            if pattern is None:
                parse_name(name)  # A file that was named must tell its format.
            if not (pattern and is_below(real, real_folder)):
                files.append(FilePair(source, folder / "/".join([*partitions, renamed])))
    if not files:
        raise UsageError(f"Every input lies in {folder}; put -o outside the input tree.")
    roots = [found.root for found in inputs if found.pattern]
    folders = [found.root for found in inputs if found.pattern == "**"]
    return Plan(_checked(files), folder, True, roots, folders)


def _is_pipe(name: str) -> bool:
    place = place_of(name)
    return name == "-" or (isinstance(place, Local) and is_stream(place.path))


def _means_folder(output: str | None) -> bool:
    if output is None or _is_pipe(output):
        return False
    place = place_of(output)
    return output.endswith(("/", os.sep)) or "." not in place.name or place.is_folder()


def _single_output(source: Place, output: str | None, extension: str | None) -> Place:
    name = parse_name(source.name)
    if output == "-" or (output is None and isinstance(source, PipedIn)):
        return PipedOut(Path(f"-{extension or name.extension}"))
    if output is None:
        return source.parent / f"{name.stem}.scored{extension or name.extension}"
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


def _checked(files: list[FilePair]) -> list[FilePair]:
    """Refuse to write over an input or another output."""
    sources = set(real_addresses(pair.source for pair in files))
    by_output: dict[str, FilePair] = {}
    for pair, output in zip(files, real_addresses(pair.output for pair in files), strict=True):
        if output in sources:
            raise ScoreError(f"The output would replace the input {pair.output}; change -o.")
        first = by_output.setdefault(output, pair)
        if first is not pair:
            raise UsageError(
                f"{first.source} and {pair.source} would both be written to {pair.output}; "
                "name a folder or a glob above them, in quotes, or rename one."
            )
    return files


def _spooled(source: str, scratch: Path) -> Found:
    """Keep a pipe's content, and name it for the format that its first bytes show."""
    path = scratch / "piped"
    opened = nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb")  # noqa: SIM115
    with opened as pipe, path.open("wb+") as copy:
        shutil.copyfileobj(pipe, copy)
        copy.seek(0)
        head = copy.read(64).lstrip(b"\xef\xbb\xbf \t\r\n")
    extension = ".parquet" if head.startswith(b"PAR1") else ".jsonl" if head[:1] == b"{" else ".csv"
    if head.startswith((b"\x1f\x8b", b"BZh9", b"\x28\xb5\x2f\xfd")):
        raise ScoreError("The pipe holds compressed data; decompress it first, or name the file.")
    return Found(PipedIn(scratch), [path.rename(path.with_suffix(extension)).name], None)

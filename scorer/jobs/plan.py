"""From what the user typed to a list of input files, each with its output."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from scorer.errors import ScoreError, UsageError, listing
from scorer.storage.listing import is_hidden
from scorer.storage.places import Local, PipedIn, PipedOut, Place, place_of
from scorer.tables.extensions import known_name, parse_name

log = logging.getLogger(__name__)

GLOB = re.compile(r"[*?\[]")


class Task(NamedTuple):
    source: Place
    output: Place


class Plan(NamedTuple):
    tasks: list[Task]
    output: Place
    is_folder: bool
    roots: list[Place]  # where folders and globs were searched
    folders: list[Place]  # those that were taken whole


class Found(NamedTuple):
    root: Place
    names: list[str]  # relative to the root
    pattern: str | None  # None for a file that was named


def find_inputs(sources: Sequence[str], scratch: Path) -> list[Found]:
    if not sources:
        raise UsageError("There is nothing to score; name a file or a folder.")
    return [_expand(source, scratch) for source in sources]


def is_many(inputs: list[Found]) -> bool:
    return len(inputs) > 1 or inputs[0].pattern is not None


def make_plan(inputs: list[Found], output: str | None, form: str | None) -> Plan:
    extension = form and parse_name(f"output.{form.lstrip('.')}").extension
    if is_many(inputs):
        if output in (None, "-") or (known_name(output or "") and not _means_folder(output)):
            raise UsageError("Many files need an output folder; name one with -o.")
        if any(isinstance(found.root, PipedIn) for found in inputs):
            raise UsageError("A pipe must be the only input.")
    elif output is None or not _means_folder(output):
        source = inputs[0].root / inputs[0].names[0]
        task = Task(source, _single_output(source, output, extension))
        return Plan(_checked([task]), task.output, False, [], [])

    folder = place_of(output or "")
    tasks = []
    for root, names, pattern in inputs:
        if pattern == "**" and (lies_in(folder, root) or lies_in(root, folder)):
            raise UsageError(f"{folder} and {root} overlap; put -o outside the input tree.")
        partitions = [part for part in root.address.split("/") if re.match("[^=]+=", part)]
        for name in names:
            parsed = parse_name(name)
            renamed = name.removesuffix(parsed.extension) + (extension or parsed.extension)
            if not (pattern and lies_in(root / name, folder)):
                tasks.append(Task(root / name, folder / "/".join([*partitions, renamed])))
    if not tasks:
        raise UsageError(f"Every input lies in {folder}; put -o outside the input tree.")
    roots = [found.root for found in inputs if found.pattern]
    folders = [found.root for found in inputs if found.pattern == "**"]
    return Plan(_checked(tasks), folder, True, roots, folders)


def real_address(place: Place) -> str:
    return (
        Path(os.path.realpath(place.path)).as_posix() if isinstance(place, Local) else place.address
    )


def lies_in(place: Place, folder: Place) -> bool:
    return f"{real_address(place)}/".startswith(real_address(folder).rstrip("/") + "/")


def _means_folder(output: str | None) -> bool:
    if output is None or output == "-":
        return False
    place = place_of(output)
    return output.endswith(("/", os.sep)) or "." not in place.name or place.is_folder()


def _single_output(source: Place, output: str | None, extension: str | None) -> Place:
    name = parse_name(source.name)
    if output == "-" or (output is None and isinstance(source, PipedIn)):
        return PipedOut(Path(f"-{extension or name.extension}"))
    if output is None:
        return source.parent / f"{name.stem}.scored{extension or name.extension}"
    if extension not in (None, parse_name(output).extension):
        raise UsageError(f"--format and the name {output} disagree; leave --format out.")
    return place_of(output)


def _checked(tasks: list[Task]) -> list[Task]:
    """Drop a file that was named twice, and refuse to write over an input or another output."""
    sources = {real_address(task.source) for task in tasks}
    by_output: dict[str, Task] = {}
    for task in tasks:
        if real_address(task.output) in sources:
            raise ScoreError(f"The output would replace the input {task.output}; change -o.")
        if by_output.setdefault(task.output.address, task).source.address != task.source.address:
            raise UsageError(
                f"{by_output[task.output.address].source} and {task.source} would both be written "
                f"to {task.output}; name a folder or a glob above them, in quotes, or rename one."
            )
    return list({task.source.address: task for task in by_output.values()}.values())


def _expand(source: str, scratch: Path) -> Found:
    place = place_of(source)
    if source == "-" or (isinstance(place, Local) and place.path.is_fifo()):
        return _spooled(source, scratch)
    if place.is_folder():
        return _search(place, "**", source)
    if place.signature() is not None:
        return Found(place.parent, [place.name], None)
    if wild := GLOB.search(source):
        cut = source.replace(os.sep, "/").rfind("/", 0, wild.start()) + 1
        return _search(place_of(source[:cut] or "."), source[cut:].rstrip("/"), source)
    raise ScoreError(f"There is no file or folder {source}; check the name.")


def _search(root: Place, pattern: str, source: str) -> Found:
    names, others = [], []
    for name in root.files(pattern):
        parsed = known_name(name)
        if any(map(is_hidden, name.split("/"))) or (parsed and parsed.stem.endswith(".scored")):
            continue
        # In a folder, a .txt file is more often a note than a table.
        if parsed and parsed.kind != ".xlsx" and (parsed.kind != ".txt" or ".txt" in pattern):
            names.append(name)
        else:
            others.append(name)
    if others:
        log.warning(
            "%s: not Parquet, CSV or JSON Lines, so left out: %s.", source, listing(others, 5)
        )
    if not names:
        raise ScoreError(f"{source} has no Parquet, CSV or JSON Lines file; check the name.")
    return Found(root, names, pattern)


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

"""Find the files that a user means by a file, a folder or a glob."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from scorer.errors import ScoreError, UsageError
from scorer.storage.delta import TableLog, log_folder, logs_above
from scorer.storage.listing import Partition, is_hidden, matches, partition_of
from scorer.storage.places import Place, is_below, lies_in, place_of, real_addresses

GLOB = re.compile(r"[*?\[]")


class Found(NamedTuple):
    """The files that one file name, folder or glob stands for."""

    root: Place
    names: list[str]  # They are relative to the root.
    pattern: str | None  # It is "**" for a folder, and None for a file that was named.
    left_out: Sequence[str] = ()  # The files that are not data. The user is told of them.

    @property
    def files(self) -> list[Place]:
        return [self.root / name for name in self.names]


class InputFiles(NamedTuple):
    # There is one for each name that was given, and then the files that only a log led to.
    found: list[Found]
    logs: Sequence[TableLog] = ()

    def describe(self, file: Place) -> tuple[Partition, pa.Schema | None]:
        """Return a file's partition values, and its table's columns if a log declares them."""
        partition = partition_of(file.address)
        log, name = _locate(file, self.logs)
        if log is None or name not in log.live:
            return partition, None
        # The log overrules the folders' names for every column of the table.
        outer = {key: value for key, value in partition.items() if key not in log.schema.names}
        return outer | log.live[name], log.schema

    def would_find(self, files: Sequence[Place]) -> list[bool]:
        """Tell for each file whether one of the folders or globs would match it, if it existed."""
        searches = [found for found in self.found if found.pattern]
        real_roots = real_addresses(found.root for found in searches)
        patterns = defaultdict(set)
        for found, real_root in zip(searches, real_roots, strict=True):
            for root in (found.root.address, real_root):
                patterns[root.rstrip("/")].add(found.pattern or "")

        def is_covered(address: str) -> bool:
            parts = address.split("/")
            return any(
                matches("/".join(parts[depth:]), pattern)
                for depth in range(1, len(parts))
                for pattern in patterns.get("/".join(parts[:depth]), ())
            )

        pairs = zip(files, real_addresses(files), strict=True)
        return [is_covered(file.address) or is_covered(real) for file, real in pairs]


def dropped_files(files: Sequence[Place]) -> set[Place]:
    """Return the files that lie in a table whose log does not list them. They need not exist."""
    logs = logs_above([file.address for file in files] + real_addresses(files))
    return {file for file in files if _is_dropped(file, logs)}


def holds_table(folder: Place) -> bool:
    return log_folder(folder).is_folder()


def _is_dropped(file: Place, logs: Sequence[TableLog]) -> bool:
    log, name = _locate(file, logs)
    return log is not None and name not in log.live


def _locate(file: Place, logs: Sequence[TableLog]) -> tuple[TableLog | None, str]:
    """Return the log of the innermost table that holds a file, and the file's name there."""
    addresses = [file.address, *real_addresses([file])] if logs else []
    for log in logs:
        if name := log.name_of(addresses):
            return log, name
    return None, ""


# It is given all the files that a folder or a glob holds, and keeps those that are data.
ChooseData = Callable[[Found], Found]


def find_files(sources: Sequence[str], choose_data: ChooseData) -> InputFiles:
    """Expand each source. A file appears once, however many names and links lead to it.

    There are no files only if the sources lie in a table that has no rows there.
    """
    inputs = [_expand(source, choose_data) for source in sources]
    if len(inputs) == 1 and inputs[0].pattern is None:
        return InputFiles(inputs)
    files = [file for found in inputs for file in found.files]
    real = real_addresses(files)
    # A table that was emptied and vacuumed has no data files by which to find its log.
    bare = [log_folder(found.root) for found in inputs if not found.names]
    logs = logs_above([place.address for place in files + bare] + real + real_addresses(bare))
    for source, found in zip(sources, inputs, strict=True):
        is_in_table = any(lies_in(found.root, log.folder) for log in logs)
        if not (found.names or (found.pattern == "**" and is_in_table and found.root.is_folder())):
            raise _no_data(source, found)
    if logs:
        # List again, since a commit may have added files between the listing and reading the log.
        inputs = _live_files([_expand(source, choose_data) for source in sources], logs)
        real = real_addresses(file for found in inputs for file in found.files)
    return InputFiles(_without_repeats(inputs, real), logs)


def _without_repeats(inputs: list[Found], real: list[str]) -> list[Found]:
    """Keep one name for each real file: the first that passes through no link, if there is one."""
    direct = []
    for found in inputs:
        own_name = place_of(found.root.address)
        [parent] = real_addresses([own_name.parent])
        prefix = f"{parent.rstrip('/')}/{own_name.name}"
        direct += [f"{prefix}/{name}" for name in found.names]
    best: dict[str, int] = {}
    for number in sorted(range(len(real)), key=lambda number: real[number] != direct[number]):
        best.setdefault(real[number], number)
    kept = set(best.values())
    numbers = iter(range(len(real)))
    return [
        found._replace(names=[name for name in found.names if next(numbers) in kept])
        for found in inputs
    ]


def _expand(source: str, choose_data: ChooseData) -> Found:
    if not source:  # A script's unset variable must not stand for the working folder.
        raise UsageError("An input's name is empty; name a file or a folder.")
    place = place_of(source)
    if place.is_folder():
        return _search(place, "**", choose_data)
    if place.signature() is not None:
        return Found(place.parent, [place.name], None)
    if wild := GLOB.search(source):
        cut = source.replace(os.sep, "/").rfind("/", 0, wild.start()) + 1
        return _search(place_of(source[:cut] or "."), source[cut:].rstrip("/"), choose_data)
    raise ScoreError(f"There is no file or folder {source}; check the name.")


def _search(root: Place, pattern: str, choose_data: ChooseData) -> Found:
    listed = root.files(pattern) if root.is_folder() else []
    visible = [name for name in listed if not any(map(is_hidden, name.split("/")))]
    return choose_data(Found(root, visible, pattern))


def _no_data(source: str, found: Found) -> ScoreError:
    remedy = "check the name"
    if any(name.endswith(".txt") for name in found.left_out):
        remedy = "name .txt files with a glob that ends in .txt, in quotes"
    return ScoreError(f"{source} has no Parquet, CSV, JSON or Excel file; {remedy}.")


def _live_files(inputs: list[Found], logs: list[TableLog]) -> list[Found]:
    """Leave out the files that a log has dropped, and add those that it gives a named partition."""
    live, outside_roots = [], []
    for found in inputs:
        names = [name for name in found.names if not _is_dropped(found.root / name, logs)]
        for log in logs if found.pattern else ():
            log.check_complete(found.root)
            in_partitions = log.files_of_partitions(found.root, found.pattern or "")
            if not in_partitions:
                continue
            listed = {_locate(found.root / name, [log])[1] for name in names}
            missed = [name for name in in_partitions if name not in listed]
            if is_below(log.folder.address, found.root.address):
                prefix = f"{found.root.address}/"
                names += [(log.folder / name).address.removeprefix(prefix) for name in missed]
            elif missed:
                outside_roots.append(Found(log.folder, missed, None))
        live.append(found._replace(names=names))
    return live + outside_roots

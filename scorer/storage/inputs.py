"""Find the files that a user means by a file, a folder or a glob."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, UsageError
from scorer.storage.delta import EXPORT, DeltaFile, DeltaTable
from scorer.storage.listing import is_hidden, matches
from scorer.storage.places import (
    Place,
    folders_above,
    lies_in,
    place_of,
    real_addresses,
    threads_for,
)

GLOB = re.compile(r"[*?\[]")


class Found(NamedTuple):
    root: Place
    names: list[str]  # They are relative to the root.
    pattern: str | None  # It is "**" for a folder, and None for a file that was named.
    left_out: Sequence[str] = ()  # These files are not data, which the user should be told.

    @property
    def files(self) -> list[Place]:
        return [self.root / name for name in self.names]


class Inputs(NamedTuple):
    found: list[Found]  # There is one for each name that was given.
    delta_tables: Sequence[DeltaTable] = ()

    def logged(self, file: Place) -> DeltaFile | None:
        """Return what a Delta table's log says of a live file."""
        table, name = self._locate(file)
        return table.live.get(name) if table else None

    def is_dropped(self, file: Place) -> bool:
        """Tell whether a file belongs in the folder of a Delta table that does not list it."""
        table, name = self._locate(file)
        return table is not None and name not in table.live

    def would_find(self, files: Sequence[Place]) -> list[bool]:
        """Say of each file whether a folder or a glob covers its name. The files need not exist."""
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

    def _locate(self, file: Place) -> tuple[DeltaTable | None, str]:
        addresses = [file.address, *real_addresses([file])] if self.delta_tables else []
        for table in self.delta_tables:
            if name := table.name_of(addresses):
                return table, name
        return None, ""


# It is given all the files that a folder or a glob holds, and keeps those that are data.
ChooseData = Callable[[Found], Found]


def find_files(sources: Sequence[str], choose_data: ChooseData) -> Inputs:
    """Expand each source. A file appears once, however many names and links lead to it.

    There are no files only if the sources lie in a Delta table that has no rows there.
    """
    inputs = [_expand(source, choose_data) for source in sources]
    if len(inputs) == 1 and inputs[0].pattern is None:
        return Inputs(inputs)
    files = [file for found in inputs for file in found.files]
    real = real_addresses(files)
    # A table that was emptied and vacuumed has only its log.
    logs = [found.root / "_delta_log" for found in inputs if not found.names]
    tables = _delta_tables([place.address for place in files + logs] + real + real_addresses(logs))
    for source, found in zip(sources, inputs, strict=True):
        is_in_table = any(lies_in(found.root, table.folder) for table in tables)
        if not (found.names or (found.pattern == "**" and is_in_table and found.root.is_folder())):
            raise _no_data(source, found)
    if tables:
        # Listing again finds the files of a commit that came between the first list and the log.
        inputs = _live_files(Inputs([_expand(source, choose_data) for source in sources], tables))
        real = real_addresses(file for found in inputs for file in found.files)
    return Inputs(_without_repeats(inputs, real), tables)


def _without_repeats(inputs: list[Found], real: list[str]) -> list[Found]:
    """Of several names for one file, keep the first that passes through no link."""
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


def _live_files(inputs: Inputs) -> list[Found]:
    live = []
    for found in inputs.found:
        for table in inputs.delta_tables if found.pattern else ():
            table.check_complete(found.root)
        names = [name for name in found.names if not inputs.is_dropped(found.root / name)]
        live.append(found._replace(names=names))
    return live


def _delta_tables(addresses: Iterable[str]) -> list[DeltaTable]:
    """Look for a table's log in every folder above these files. The innermost table comes first."""
    samples = {address.rpartition("/")[0]: address for address in addresses}
    above = {folder for file in samples.values() for folder in folders_above(place_of(file))}
    folders = sorted(above, key=str, reverse=True)
    kinds = list(ordered_map(_table_format, folders, threads_for(folders)))
    tables = []
    for folder, kind in zip(folders, kinds, strict=True):
        if kind == "Delta":
            tables.append(DeltaTable(folder))
        elif kind:
            raise ScoreError(
                f"{folder} is a table in {kind} format, whose files still hold deleted rows; "
                f"{EXPORT}."
            )
    return tables


def _table_format(folder: Place) -> str | None:
    with suppress(OSError):  # The folders above an input may be closed to this user.
        if (folder / "_delta_log").is_folder():
            return "Delta"
        if (folder / ".hoodie").is_folder():
            return "Hudi"
        metadata = folder / "metadata"
        names = metadata.files("*.metadata.json*") if metadata.is_folder() else []
        if any(re.match(r"v\d+\.|\d+-", name) for name in names):
            return "Iceberg"
    return None

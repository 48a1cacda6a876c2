"""Find the files that a user means by a file, a folder or a glob."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError, listing
from scorer.storage.listing import is_hidden
from scorer.storage.places import Place, folders_above, place_of, real_addresses, threads_for

log = logging.getLogger(__name__)

GLOB = re.compile(r"[*?\[]")

# Takes a file's name and the pattern that found it. It answers True for data, False for a file to
# leave out with a message, and None for one to pass over in silence.
IsData = Callable[[str, str], bool | None]


class Found(NamedTuple):
    root: Place
    names: list[str]  # They are relative to the root.
    pattern: str | None  # It is "**" for a folder, and None for a file that was named.

    @property
    def files(self) -> list[Place]:
        return [self.root / name for name in self.names]


def find_files(sources: Sequence[str], is_data: IsData) -> list[Found]:
    """Expand each source. A file appears once, however many names and links lead to it."""
    inputs = [_expand(source, is_data) for source in sources]
    if len(inputs) == 1 and inputs[0].pattern is None:
        return inputs
    files = [file for found in inputs for file in found.files]
    real = real_addresses(files)
    _refuse_table_formats([file.address for file in files] + real)

    # Of several names for one file, the first that passes through no link is the best.
    direct = []
    for root, names, _ in inputs:
        own_name = place_of(root.address)
        [parent] = real_addresses([own_name.parent])
        prefix = f"{parent.rstrip('/')}/{own_name.name}"
        direct += [f"{prefix}/{name}" for name in names]
    best: dict[str, int] = {}
    for number in sorted(range(len(files)), key=lambda number: real[number] != direct[number]):
        best.setdefault(real[number], number)
    kept = set(best.values())
    numbers = iter(range(len(files)))
    return [
        found._replace(names=[name for name in found.names if next(numbers) in kept])
        for found in inputs
    ]


def _expand(source: str, is_data: IsData) -> Found:
    place = place_of(source)
    if place.is_folder():
        return _search(place, "**", source, is_data)
    if place.signature() is not None:
        return Found(place.parent, [place.name], None)
    if wild := GLOB.search(source):
        cut = source.replace(os.sep, "/").rfind("/", 0, wild.start()) + 1
        return _search(place_of(source[:cut] or "."), source[cut:].rstrip("/"), source, is_data)
    raise ScoreError(f"There is no file or folder {source}; check the name.")


def _search(root: Place, pattern: str, source: str, is_data: IsData) -> Found:
    listed = root.files(pattern) if root.is_folder() else []
    visible = [name for name in listed if not any(map(is_hidden, name.split("/")))]
    verdicts = {name: is_data(name, pattern) for name in visible}
    if others := [name for name, verdict in verdicts.items() if verdict is False]:
        log.warning(
            "%s: not Parquet, CSV or JSON Lines, so left out: %s.", source, listing(others, 5)
        )
    names = [name for name, verdict in verdicts.items() if verdict]
    if not names:
        raise ScoreError(f"{source} has no Parquet, CSV or JSON Lines file; check the name.")
    return Found(root, names, pattern)


def _refuse_table_formats(addresses: Iterable[str]) -> None:
    """Look for a table's log in every folder above these files."""
    samples = {address.rpartition("/")[0]: address for address in addresses}
    above = {folder for file in samples.values() for folder in folders_above(place_of(file))}
    folders = sorted(above, key=str)
    kinds = list(ordered_map(_table_format, folders, threads_for(folders)))
    for folder, kind in zip(folders, kinds, strict=True):
        if kind:
            raise ScoreError(
                f"{folder} is a table in {kind} format, whose files still hold deleted rows; "
                "export its current rows as plain Parquet, and name those."
            )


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

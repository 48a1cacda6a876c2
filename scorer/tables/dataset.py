"""The files that a user means by the names of files, folders and globs."""

import os
from collections.abc import Sequence
from typing import TypeAlias

from scorer.storage.places import place_of
from scorer.tables.reader import ReadOptions
from scorer.tables.source import Source

Names: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def list_names(names: Names) -> list[str]:
    several = [names] if isinstance(names, str | os.PathLike) else names
    return [os.fspath(name) for name in several]


def find_sources(names: Names, reading: ReadOptions) -> list[Source]:
    return [Source(place_of(name)) for name in list_names(names)]


def largest_source(names: Names, reading: ReadOptions) -> Source:
    """Choose the file that best stands for a data set."""
    return max(
        find_sources(names, reading), key=lambda source: (source.place.signature() or [0])[0]
    )

"""What every format's reader offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import pyarrow as pa

from scorer.storage.places import Place
from scorer.tables.columns import string_columns

BATCH_BYTES = 2**21
BATCH_ROWS = 2**15
MAX_BYTES = 2**26  # This limits a row in a text file, and a text in Parquet.
MAX_COLUMNS = 200_000  # This limits a text file.
TOO_LONG = f"is over the limit of {MAX_BYTES // 2**20} MiB"
UNTYPED = {b"untyped": b"true"}  # It marks a string field whose values may stand for numbers.


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The file to join, and what a text file cannot say of itself."""

    join: str | os.PathLike[str] | None = None
    on: str | None = None
    encoding: str = "utf-8"
    header: bool = True
    delimiter: str | None = None
    quotes: bool | None = None


class Batch(NamedTuple):
    table: pa.Table
    progress: float  # The share of the file that has been read.
    lines: pa.Array | None = None  # A text file's rows as they were written, without line ends.


# Reading is serial and parsing need not be, so a reader leaves the parsing to the caller's workers.
Chunk: TypeAlias = Callable[[], Batch]


class Reader(ABC):
    """An open file. `expected` names columns that the caller will ask for, to find a header by."""

    names: list[str]
    headed = False  # Whether the names come from a first line.
    batch_rows = BATCH_ROWS  # The most rows that a batch may have.
    bad_rows: dict[int, bytes] | None = None  # If it is set, malformed rows go there by line.

    def __init__(self, path: Place, reading: ReadOptions, expected: Sequence[str]) -> None:
        self.path, self.reading = path, reading
        self.file = path.open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def chunks(self, wanted: pa.Schema, size: int = BATCH_BYTES) -> Iterator[Chunk]:
        """Read columns from `schema` or `text_schema`, in batches of about `size` bytes."""

    def text_schema(self, names: Sequence[str]) -> pa.Schema:
        """Describe columns that are needed only as text."""
        return self.select(names)

    def select(self, names: Sequence[str]) -> pa.Schema:
        schema = self.schema
        return pa.schema([schema.field(name) for name in dict.fromkeys(names)])

    def strings(self) -> list[str]:
        """Return the columns that could hold text."""
        return string_columns(self.schema)

    def read(self, wanted: pa.Schema) -> pa.Table:
        tables = [chunk().table.select(wanted.names) for chunk in self.chunks(wanted)]
        if not tables:
            return pa.Table.from_batches([], wanted)
        return pa.Table.from_arrays(pa.concat_tables(tables).columns, schema=wanted)

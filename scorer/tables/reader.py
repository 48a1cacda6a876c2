"""The interface that the reader of every format implements."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import pyarrow as pa

from scorer.errors import ScoreError
from scorer.tables.columns import string_columns
from scorer.tables.kinds import Survey
from scorer.tables.source import CsvStyle, Source

if TYPE_CHECKING:
    from scorer.tables.parquet.footer import StoredParquet

BATCH_BYTES = 2**21
BATCH_ROWS = 2**15
MAX_BYTES = 2**26  # The limit for a row in a text file, and for a text in Parquet.
TOO_LONG = f"is over the limit of {MAX_BYTES // 2**20} MiB"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The file to join, and the options that describe a text file, such as its encoding."""

    join: str | os.PathLike[str] | None = None
    on: str | None = None
    encoding: str = "utf-8"
    header: bool = True
    delimiter: str | None = None
    quotes: bool | None = None
    backslash_escapes: bool = False
    sheet: str | None = None

    @property
    def given(self) -> dict[str, object]:
        """The options that are not at their defaults."""
        values = {item: getattr(self, item.name) for item in fields(self)}
        return {item.name: value for item, value in values.items() if value != item.default}


class EmptyFile(ScoreError):
    """A file has neither rows nor columns. That is allowed if it is one part of a data set."""


class Batch(NamedTuple):
    table: pa.Table
    progress: float  # The share of the file that has been read.
    lines: pa.Array | None = None  # A text file's rows as they were written, without line ends.
    keys: Sequence[str] = ()  # The keys that any of those lines has, if they are JSON objects.


# A batch that is not yet parsed. Reading is serial, but any thread may call a chunk to parse it.
Chunk: TypeAlias = Callable[[], Batch]


class Copyable(NamedTuple):
    """The parts of an input that a writer of the same format can copy without decoding them."""

    csv: CsvStyle | None = None
    json_lines: bool = False  # Whether each of `Batch.lines` is a JSON object.
    json_array: bool = False  # Whether those objects were the items of one array.
    parquet: "StoredParquet | None" = None
    # For each workbook column that is read as text, this maps a text to its cell's number or date.
    typed_cells: Mapping[str, Mapping[str, Any]] = {}


class Request(NamedTuple):
    """The arguments with which a reader opens a file."""

    source: Source
    reading: ReadOptions
    expected: Sequence[str]  # The columns that the caller will ask for, to find a header by.
    # Malformed rows are put here by their line numbers. With None, the first is an error.
    bad_rows: dict[int, bytes] | None
    is_quiet: bool = False  # Give no warnings, because the file will be opened again.


class Reader(ABC):
    """An open file."""

    names: list[str]
    has_header_line = False  # Whether the names come from a first line.
    extra_names: Sequence[str] = ()  # These columns can be asked for, but are not kept by default.
    is_json = False  # If so, any key can be requested, with any type that can hold its values.
    has_fixed_names = False  # Whether the columns are always `text` and `label`, as in fastText.
    copyable = Copyable()

    def __init__(self, request: Request) -> None:
        self.source = request.source
        self.path = request.source.place
        self.reading = request.reading

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:  # noqa: B027
        """Close whatever stays open between reads."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        """Read columns from `select` or `text_schema`.

        A batch has about `size` bytes, and at most `rows` rows.
        """

    def text_schema(self, names: Sequence[str]) -> pa.Schema:
        """Describe columns that are needed only as text."""
        return self.select(names)

    def select(self, names: Sequence[str]) -> pa.Schema:
        schema = self.schema
        return pa.schema([schema.field(name) for name in dict.fromkeys(names)])

    def strings(self) -> list[str]:
        """Return the columns that could hold text."""
        return string_columns(self.schema)

    @property
    def metadata(self) -> dict[bytes, bytes]:
        """The key-value metadata that the file stores beside its rows."""
        stored = self.copyable.parquet
        return stored.metadata | stored.footer.key_values() if stored else {}

    def survey(self, only: frozenset[str] | None) -> Survey:
        """Find the kinds of value that some columns, or all, hold."""
        return Survey.of_schema(self.schema if only is None else self.select(sorted(only)))

    def read(self, wanted: pa.Schema) -> pa.Table:
        tables = [chunk().table.select(wanted.names) for chunk in self.chunks(wanted)]
        if not tables:
            return pa.Table.from_batches([], wanted)
        return pa.Table.from_arrays(pa.concat_tables(tables).columns, schema=wanted)

"""A file's columns together with those of the file joined to it, if there is one."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, to_arrow
from scorer.errors import ScoreError, UsageError
from scorer.tables.columns import TextColumns, as_text, find_column, find_texts, matching, name_key
from scorer.tables.reader import BATCH_ROWS, MAX_BYTES, TOO_LONG, Chunk, Reader, ReadOptions

if TYPE_CHECKING:
    from scorer.tables.join import Join


class JoinedRows(NamedTuple):
    texts: list[pa.Array]  # A text is null in a row that has no match.
    joined: pa.Table  # The other columns that were asked of the joined file.
    unmatched: Array


def open_join(reading: ReadOptions) -> "Join | None":
    if bool(reading.join) != bool(reading.on):
        raise UsageError("--join and --on go together; give both.")
    if not (reading.join and reading.on):
        return None
    from scorer.tables.join import Join

    return Join(reading.join, reading.on, reading)


class JoinedReader:
    """Reads a file and the file of --join as one. A name that both have means the first's."""

    def __init__(self, reader: Reader, join: "Join | None") -> None:
        self.reader, self.join = reader, join
        self.names, self.source = list(reader.names), str(reader.path)
        if join:
            self._key = find_column(
                [*reader.names, *reader.extra_names], join.on, "--on", self.source
            )
            taken = {name_key(name) for name in reader.names}
            self.names += [name for name in join.table.column_names if name_key(name) not in taken]
            self.source += f" joined to {join.path}"
        extra_names = [name for name in reader.extra_names if not matching(self.names, name)]
        self.names += extra_names
        self._joined_names = set(self.names) - set(reader.names) - set(extra_names)

    def find(self, name: str, option: str) -> str:
        return find_column(self.names, name, option, self.source)

    def find_kept(self, keep: Sequence[str] | None) -> tuple[list[str] | None, list[str]]:
        """Split --keep into the first file's columns, where None means all, and the joined ones."""
        if keep is None:
            return None, []
        schema = self.reader.source.shared_schema
        shared = schema.names if schema else []
        # This file may lack a shared column, or spell it in another way.
        found = [matching(shared, name) or [self.find(name, "--keep")] for name in keep]
        names = dict.fromkeys(name for name, *_ in found)
        joined = [name for name in names if self.is_joined(name) and name not in shared]
        return [name for name in names if name not in joined], joined

    def find_texts(self, asked: Sequence[str], expected: TextColumns, label: str = "") -> list[str]:
        def strings() -> list[str]:
            found = self.reader.strings() + (self.join.strings if self.join else [])
            candidates = set(found) - set(matching(found, label))
            if self.join:
                candidates.discard(self._key)
            return [name for name in self.names if name in candidates]

        return find_texts(
            self.names, asked, expected, self.source, strings, self.reader.has_header_line
        )

    def is_joined(self, name: str) -> bool:
        return name in self._joined_names

    def wanted(self, typed: Sequence[pa.Field], texts: Sequence[str]) -> pa.Schema:
        """List the first file's columns to read: `typed`, and the texts and the key as text."""
        names = [*texts, *([self._key] if self.join else [])]
        have = {field.name for field in typed}
        extra = [name for name in names if name not in have and not self.is_joined(name)]
        return pa.schema([*typed, *self.reader.text_schema(extra)])

    def chunks(self, wanted: pa.Schema, size: int, rows: int) -> Iterator[Chunk]:
        """Read the first file in batches of about `size` bytes, and of `rows` at most."""
        return self.reader.chunks(wanted, size, min(BATCH_ROWS, rows))

    def rows(self, table: pa.Table, texts: Sequence[str], joined: Sequence[str] = ()) -> JoinedRows:
        """Look up a batch in the joined file. With several texts, joined ones stay dictionaries."""
        if not self.join:
            columns = [self._text(table, name) for name in texts]
            return JoinedRows(columns, pa.table({}), np.zeros(len(table), bool))
        matches, unmatched = self.join.rows_for(table[self._key])
        own = to_arrow(np.arange(len(table)), ~unmatched)
        columns = [
            self.join.text(name, matches)
            if self.is_joined(name)
            else self._text(table, name).take(own)
            for name in texts
        ]
        if len(texts) == 1:
            columns = [as_text(columns[0], texts[0])]
        return JoinedRows(columns, self.join.table.select(joined).take(matches), unmatched)

    def _text(self, table: pa.Table, name: str) -> pa.Array:
        column = as_text(table[name], name)
        if column.nbytes > MAX_BYTES:
            _, starts, stops = byte_ranges(column)
            if (stops - starts).max() > MAX_BYTES:
                raise ScoreError(f"{self.source}: a cell of {name!r} {TOO_LONG}; shorten it.")
        return column

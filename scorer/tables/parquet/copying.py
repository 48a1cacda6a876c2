"""Write Parquet from Parquet without decoding the kept columns.

Their compressed pages are copied, each row group gains the result columns, and a new footer
describes both. That keeps every type exactly, and costs far less than compressing them again.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from scorer.storage.appending import Appender, Piece
from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import (
    ColumnChunk,
    RowGroup,
    StoredParquet,
    columns_of,
    encode_footer,
    explained,
    kept_sorting,
    leaves_of,
)
from scorer.tables.parquet.output import (
    WrittenChunk,
    describe_group,
    dictionary_columns,
    encode_chunks,
    kept_columns,
    output_keys,
    output_schema,
    shared_blank_footer,
)
from scorer.tables.parquet.pages import BLOCK_BYTES, PageReader
from scorer.tables.parquet.spec import MAGIC, ChunkField, Element, File, Metadata, PageType
from scorer.tables.parquet.thrift import I32, I64, STRUCT, Value, get, items, struct_list
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer

MAX_HELD_VALUES = 2**24  # A row group's results wait in memory until the group is complete.


def can_copy(stored: StoredParquet, layout: OutputSchema) -> bool:
    if not layout.has_every_row:
        return False
    # The columns of a joined file could be too large to hold.
    if layout.joined or not all(name in stored.columns for name in layout.kept_names):
        return False
    most_rows = max((group.rows for group in stored.footer.groups), default=0)
    if most_rows * len(layout.results) > MAX_HELD_VALUES:
        return False
    with explained(stored.path):
        return stored.footer.allows(kept_columns(stored, layout))


class _OpenGroup(NamedTuple):
    """A row group whose chunks are being written."""

    source: RowGroup
    kept: Future[list[WrittenChunk]]
    added: Future[list[WrittenChunk]]


class CopyingWriter(Writer):
    """Each row group is two pieces of the output: its kept chunks, and then its results."""

    prefers_dictionaries = True

    def __init__(self, file: Appender, layout: OutputSchema, stored: StoredParquet) -> None:
        super().__init__(file, layout)
        self.needs, self._schema = pa.schema([]), output_schema(layout)
        self._stored = stored
        self._columns = kept_columns(self._stored, layout)
        self._new_leaves = {leaf: at for at, leaf in enumerate(leaves_of(self._columns))}
        self._waiting = deque(group for group in self._stored.footer.groups if group.rows)
        self._kept: Future[list[WrittenChunk]] | None = None
        self._results: list[pa.Table] = []
        self._rows = 0
        self._open: deque[_OpenGroup] = deque()
        self._written: list[bytes] = []  # The footer's entry for each finished row group.
        file.write(MAGIC)

    def encode(self, batch: Batch, results: pa.Table) -> pa.Table:
        return results

    def write(self, encoded: pa.Table) -> None:
        while len(encoded):
            count = min(len(encoded), self._waiting[0].rows - self._rows)
            self._add_to_group(encoded.slice(0, count))
            encoded = encoded.slice(count)

    def _add_to_group(self, encoded: pa.Table) -> None:
        source = self._waiting[0]
        if self._kept is None:  # The copy runs while the group's other rows are scored.
            chunks = [source.chunks[leaf] for leaf in self._new_leaves]
            piece = Piece(sum(chunk.size for chunk in chunks), partial(self._copy, chunks))
            self._kept = self.file.append(lambda: piece)
        self._results.append(encoded)
        self._rows += len(encoded)
        if self._rows < source.rows:
            return
        added = self.file.append(partial(self._encode_results, self._results))
        self._open.append(_OpenGroup(self._waiting.popleft(), self._kept, added))
        self._kept, self._results, self._rows = None, [], 0
        while self._open and self._open[0].kept.done() and self._open[0].added.done():
            self._describe(self._open.popleft())

    def finish(self) -> None:
        assert not self._waiting
        for group in self._open:
            self._describe(group)
        old = self._stored.footer
        blank = shared_blank_footer(self._schema.serialize().to_pybytes())
        added = columns_of(blank)[len(self._columns) :]
        root = items(old.fields, File.SCHEMA)[0] | {Element.CHILDREN: Value(I32, len(self._schema))}
        elements = [element for column in self._columns + added for element in column.elements]
        fields = old.fields | {
            File.SCHEMA: struct_list([root, *elements]),
            File.ROWS: Value(I64, old.rows),
            File.GROUPS: struct_list(self._written),
            File.KEY_VALUES: output_keys(blank, self.layout),
        }
        if old_orders := items(old.fields, File.COLUMN_ORDERS):
            new_orders = items(blank, File.COLUMN_ORDERS)
            orders = [old_orders[leaf] for leaf in self._new_leaves]
            orders += [new_orders[leaf] for leaf in leaves_of(added)]
            fields[File.COLUMN_ORDERS] = struct_list(orders)
        self.file.write(encode_footer(fields))

    def _describe(self, group: _OpenGroup) -> None:
        chunks = group.kept.result() + group.added.result()
        with explained(self._stored.path):
            sorting = kept_sorting(group.source, self._new_leaves)
        self._written.append(describe_group(group.source.rows, chunks, sorting))

    def _encode_results(self, results: list[pa.Table]) -> Piece:
        settings = {"use_dictionary": dictionary_columns(results[0].schema)}
        return encode_chunks(self.file, results, settings)

    def _copy(self, chunks: list[ColumnChunk], start: int) -> list[WrittenChunk]:
        written = []
        for chunk in chunks:
            offsets: dict[int, int] = {}
            at = start
            for data in self._read(chunk, start, offsets):
                self.file.write_at(data, at)
                at += len(data)
            metadata = get(thrift.decode(chunk.encoded), ChunkField.METADATA, STRUCT)
            written.append(WrittenChunk.of(metadata, offsets, at - start))
            start += chunk.size
        return written

    def _read(
        self, chunk: ColumnChunk, start: int, offsets: dict[int, int]
    ) -> Iterator[memoryview]:
        """Yield a chunk's pages, and put the new offset of the first of each kind in `offsets`."""
        with explained(self._stored.path):
            reader = PageReader(self._stored.file, chunk, chunk.start + chunk.size)
            for page in reader.pages(read_ahead=BLOCK_BYTES):
                is_dictionary = page.type == PageType.DICTIONARY
                field = Metadata.DICTIONARY_OFFSET if is_dictionary else Metadata.DATA_OFFSET
                offsets.setdefault(field, start + page.start - chunk.start)
                yield from reader.verified(page)

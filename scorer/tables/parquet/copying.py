"""Write Parquet from Parquet without decoding the kept columns.

Their compressed pages are copied, each row group gains the result columns, and a new footer
describes both. That keeps every type exactly, and costs far less than compressing them again.
"""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import (
    ColumnChunk,
    Footer,
    RowGroup,
    encode_footer,
    kept_sorting,
    leaves_of,
)
from scorer.tables.parquet.pages import BLOCK_BYTES, PageReader
from scorer.tables.parquet.schema import (
    dictionary_columns,
    kept_columns,
    output_keys,
    output_schema,
)
from scorer.tables.parquet.spec import MAGIC, ChunkField, Element, File, Group, Metadata, PageType
from scorer.tables.parquet.stored import StoredParquet, explained
from scorer.tables.parquet.thrift import I32, I64, STRUCT, Struct, Value, get, items, struct_list
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer

MAX_HELD_VALUES = 2**24  # A row group's results wait in memory until the group is complete.
OFFSET_FIELDS = (
    Metadata.DATA_OFFSET,
    Metadata.DICTIONARY_OFFSET,
    Metadata.INDEX_OFFSET,
    Metadata.BLOOM_OFFSET,
    Metadata.BLOOM_SIZE,
)


def can_copy(stored: StoredParquet, layout: OutputSchema) -> bool:
    # The columns of a joined file could be too large to hold.
    if layout.joined or not all(name in stored.columns for name in layout.kept_names):
        return False
    most_rows = max((group.rows for group in stored.footer.groups), default=0)
    if most_rows * len(layout.results) > MAX_HELD_VALUES:
        return False
    with explained(stored.path):
        return stored.footer.allows(kept_columns(stored, layout))


class CopyingWriter(Writer):
    takes_codes = True

    def __init__(self, file: BinaryIO, layout: OutputSchema, stored: StoredParquet) -> None:
        super().__init__(file, layout)
        self.needs, self._schema = pa.schema([]), output_schema(layout)
        self._stored = stored
        self._columns = kept_columns(self._stored, layout)
        self._new_leaves = {leaf: at for at, leaf in enumerate(leaves_of(self._columns))}
        self._waiting = deque(group for group in self._stored.footer.groups if group.rows)
        self._written: list[bytes] = []  # What the footer will say of each finished row group.
        self._position = file.write(MAGIC)
        self._group: _OpenGroup | None = None

    def encode(self, batch: Batch, results: pa.Table) -> pa.Table:
        return results

    def write(self, encoded: pa.Table) -> None:
        """Take the next results. A reader's batch never spans two row groups.

        The group's bytes are copied in step with its rows; all at once, they would stall the rest.
        """
        if self._group is None:
            source = self._waiting.popleft()
            self._group = _OpenGroup(self._stored, source, list(self._new_leaves), self._position)
        group = self._group
        for piece in group.add(encoded):
            self._position += self.file.write(piece)
        if group.is_complete:
            with explained(self._stored.path):
                sorting = kept_sorting(group.source, self._new_leaves)
            self._written.append(group.describe(sorting))
            self._group = None
            if group.rows * len(self.layout.results) > 2**16:
                # After a small group, the pool is better kept warm.
                pa.default_memory_pool().release_unused()

    def finish(self) -> None:
        assert self._group is None
        assert not self._waiting
        old = self._stored.footer
        # An empty file with the new columns supplies what the footer must say of them.
        blank = _blank_footer(self._schema.serialize().to_pybytes())
        added = blank.columns[len(self._columns) :]
        root = items(old.fields, File.SCHEMA)[0] | {Element.CHILDREN: Value(I32, len(self._schema))}
        elements = [element for column in self._columns + added for element in column.elements]
        fields = old.fields | {
            File.SCHEMA: struct_list([root, *elements]),
            File.ROWS: Value(I64, old.rows),
            File.GROUPS: struct_list(self._written),
            File.KEY_VALUES: output_keys(blank.fields, self.layout),
        }
        if old_orders := items(old.fields, File.COLUMN_ORDERS):
            new_orders = items(blank.fields, File.COLUMN_ORDERS)
            orders = [old_orders[leaf] for leaf in self._new_leaves]
            orders += [new_orders[leaf] for leaf in leaves_of(added)]
            fields[File.COLUMN_ORDERS] = struct_list(orders)
        self.file.write(encode_footer(fields))


class _OpenGroup:
    """A row group of the output, from its first results until its last."""

    def __init__(
        self, stored: StoredParquet, source: RowGroup, leaves: list[int], start: int
    ) -> None:
        self.source, self.rows = source, 0
        self._start = self._position = start
        self._chunks: list[Struct] = []
        self._raw_size = 0
        self._results: list[pa.Table] = []
        kept = [source.chunks[leaf] for leaf in leaves]
        self._kept_size = sum(chunk.size for chunk in kept)
        self._kept_pieces = self._copy_kept(stored, kept)

    @property
    def is_complete(self) -> bool:
        return self.rows == self.source.rows

    def add(self, results: pa.Table) -> Iterator[memoryview]:
        """Take some results, and give the bytes that are now due in the output."""
        self._results.append(results)
        self.rows += len(results)
        if self.is_complete:
            yield from self._kept_pieces
            yield from self._encode_results()
            return
        due = self._start + self._kept_size * self.rows // self.source.rows
        while self._position < due and (piece := next(self._kept_pieces, None)):
            yield piece

    def describe(self, sorting: list[Struct]) -> bytes:
        group = {
            Group.CHUNKS: struct_list(self._chunks),
            Group.RAW_SIZE: Value(I64, self._raw_size),
            Group.ROWS: Value(I64, self.rows),
            Group.OFFSET: Value(I64, self._start),
            Group.SIZE: Value(I64, self._position - self._start),
        }
        if sorting:
            group[Group.SORTING] = struct_list(sorting)
        return thrift.encode(group)

    def _copy_kept(self, stored: StoredParquet, chunks: list[ColumnChunk]) -> Iterator[memoryview]:
        with explained(stored.path):
            for chunk in chunks:
                yield from self._copy(stored.file, chunk)

    def _encode_results(self) -> Iterator[memoryview]:
        source = _in_memory(pa.concat_tables(self._results))
        self._results = []
        [group] = Footer(source).groups
        for chunk in group.chunks:
            yield from self._copy(source, chunk)

    def _copy(self, source: pa.NativeFile, chunk: ColumnChunk) -> Iterator[memoryview]:
        """Give a chunk's pages, and describe it at its new place, without its optional indexes."""
        metadata = get(thrift.decode(chunk.encoded), ChunkField.METADATA, STRUCT)
        for field in OFFSET_FIELDS:
            metadata.pop(field, None)
        start = self._position
        reader = PageReader(source, chunk, chunk.start + chunk.size)
        for page in reader.pages(read_ahead=BLOCK_BYTES):
            is_dictionary = page.type == PageType.DICTIONARY
            field = Metadata.DICTIONARY_OFFSET if is_dictionary else Metadata.DATA_OFFSET
            metadata.setdefault(field, Value(I64, self._position))
            for piece in reader.verified(page):
                self._position += len(piece)
                yield piece
        metadata[Metadata.SIZE] = Value(I64, self._position - start)
        self._raw_size += chunk.raw_size
        self._chunks.append(
            {ChunkField.OFFSET: Value(I64, 0), ChunkField.METADATA: Value(STRUCT, metadata)}
        )


@lru_cache(maxsize=4)  # The files of a folder are mostly alike.
def _blank_footer(schema: bytes) -> Footer:
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, pa.ipc.read_schema(pa.py_buffer(schema))).close()
    return Footer(pa.BufferReader(sink.getvalue()))


def _in_memory(table: pa.Table) -> pa.NativeFile:
    """Encode results as one row group, in the version of page that every reader takes alike."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=len(table),
        use_dictionary=dictionary_columns(table.schema),
        data_page_version="1.0",
    )
    return pa.BufferReader(sink.getvalue())

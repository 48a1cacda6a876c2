"""Parquet to Parquet without decoding the kept columns.

Their compressed bytes are copied, each row group gains the result columns, and a new footer
describes both. That keeps every type exactly, and costs far less than compressing them again.
"""

from collections import deque
from functools import lru_cache
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from scorer.tables.parquet import thrift
from scorer.tables.parquet.encoding import ParquetReader, output_schema, repeating
from scorer.tables.parquet.thrift import I32, I64, STRUCT, Struct, Value, items, struct_list
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer

MAGIC = b"PAR1"
COPY_BYTES = 2**20
MAX_HELD_VALUES = 2**24  # a row group's results wait in memory until the group is complete

# Field numbers from parquet.thrift.
FILE_SCHEMA, FILE_GROUPS, FILE_KEY_VALUES, FILE_COLUMN_ORDERS = 2, 4, 5, 7
ELEMENT_CHILDREN = 5
GROUP_CHUNKS, GROUP_RAW_SIZE, GROUP_ROWS, GROUP_OFFSET, GROUP_SIZE = 1, 2, 3, 5, 6
CHUNK_OFFSET, CHUNK_METADATA = 2, 3
RAW_SIZE, SIZE, DATA_OFFSET, INDEX_OFFSET, DICTIONARY_OFFSET = 6, 7, 9, 10, 11
BLOOM_OFFSET, BLOOM_SIZE = 14, 15


def can_splice(layout: OutputSchema) -> bool:
    if not isinstance(layout.reader, ParquetReader):
        return False
    if layout.joined:  # those columns could be too large to hold
        return False
    metadata = layout.reader.parquet.metadata
    sizes = [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]
    return max(sizes, default=0) * len(layout.results) <= MAX_HELD_VALUES


class SpliceWriter(Writer):
    takes_codes = True

    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        self.needs, self._schema = pa.schema([]), output_schema(layout)
        self._source = layout.reader.file
        self._footer = _footer(self._source, depth=0)
        self._groups = deque(items(self._footer, FILE_GROUPS))
        self._fields = [layout.reader.names.index(name) for name in layout.kept_names]
        self._elements, self._leaves = _columns(items(self._footer, FILE_SCHEMA), self._fields)
        self._written: list[bytes] = []
        self._chunks: list[Struct] = []
        self._held: list[pa.Table] = []
        self._missing = 0  # rows that the open group still waits for
        self._pieces: deque[tuple[int, int]] = deque()  # the start and size of each to be copied
        self._end = file.write(MAGIC)  # of the file, once they are

    def encode(self, batch: Batch, results: pa.Table) -> pa.Table:
        return results

    def write(self, encoded: pa.Table) -> None:
        """Take the next results. A reader's batch never spans two row groups.

        The group's bytes are copied in step with its rows; all at once, they would stall the rest.
        """
        while not self._missing:
            group = thrift.decode(self._groups.popleft())
            if group[GROUP_ROWS].value:
                self._missing, chunks = group[GROUP_ROWS].value, items(group, GROUP_CHUNKS)
                self._chunks = [self._planned(chunks[leaf]) for leaf in self._leaves]
        self._copy(self._source, len(encoded) / self._missing)
        self._held.append(encoded)
        self._missing -= len(encoded)
        if not self._missing:
            self._close_group()

    def finish(self) -> None:
        assert not self._missing
        # An empty file with the output's columns supplies what the footer must say of the new ones.
        blank = _blank_footer(self._schema.serialize().to_pybytes())
        added = range(len(self._fields), len(self._schema))
        elements, _ = _columns(items(blank, FILE_SCHEMA), list(added))
        root = thrift.decode(items(self._footer, FILE_SCHEMA)[0])
        root[ELEMENT_CHILDREN] = Value(I32, len(self._schema))
        footer = self._footer | {
            FILE_SCHEMA: struct_list([root, *self._elements, *elements]),
            FILE_GROUPS: struct_list(self._written),
            FILE_KEY_VALUES: blank[FILE_KEY_VALUES],
        }
        if orders := items(footer, FILE_COLUMN_ORDERS):
            footer[FILE_COLUMN_ORDERS] = struct_list(
                [orders[leaf] for leaf in self._leaves]
                + items(blank, FILE_COLUMN_ORDERS)[-len(added) :]
            )
        encoded = thrift.encode(footer)
        self.file.write(encoded + len(encoded).to_bytes(4, "little") + MAGIC)

    def _close_group(self) -> None:
        results, self._held = pa.concat_tables(self._held), []
        source = _in_memory(results)
        [group] = items(_footer(source), FILE_GROUPS)
        chunks = self._chunks + [self._planned(chunk) for chunk in items(group, GROUP_CHUNKS)]
        self._copy(source, 1)
        parts = [chunk[CHUNK_METADATA].value for chunk in chunks]
        group = {
            GROUP_CHUNKS: struct_list(chunks),
            GROUP_RAW_SIZE: Value(I64, sum(part[RAW_SIZE].value for part in parts)),
            GROUP_ROWS: Value(I64, len(results)),
            GROUP_OFFSET: Value(I64, _start(parts[0])),
            GROUP_SIZE: Value(I64, sum(part[SIZE].value for part in parts)),
        }
        self._written.append(thrift.encode(group))
        if results.nbytes > COPY_BYTES // 2:  # after a small group, the pool is better kept warm
            del results, source
            pa.default_memory_pool().release_unused()

    def _copy(self, source: pa.NativeFile, share: float) -> None:
        for _ in range(round(share * len(self._pieces))):
            start, size = self._pieces.popleft()
            if self.file.write(source.read_at(size, start)) != size:
                raise OSError(f"{self.layout.reader.path} ends before its footer says it does")

    def _planned(self, chunk: Struct) -> Struct:
        """Queue a column chunk, and describe it at its new place, without its optional indexes."""
        metadata = dict(chunk[CHUNK_METADATA].value)
        start, size = _start(metadata), metadata[SIZE].value
        shift, self._end = self._end - start, self._end + size
        for at in range(start, start + size, COPY_BYTES):
            self._pieces.append((at, min(COPY_BYTES, start + size - at)))
        for field in (INDEX_OFFSET, BLOOM_OFFSET, BLOOM_SIZE):
            metadata.pop(field, None)
        for field in (DATA_OFFSET, DICTIONARY_OFFSET):
            if field in metadata and metadata[field].value > 0:
                metadata[field] = Value(I64, metadata[field].value + shift)
        return {CHUNK_OFFSET: Value(I64, 0), CHUNK_METADATA: Value(STRUCT, metadata)}


def _start(metadata: Struct) -> int:
    """Return where a chunk begins. Some writers put 0 for a page that is absent."""
    offsets = [metadata[at].value for at in (DATA_OFFSET, DICTIONARY_OFFSET) if at in metadata]
    return int(min(filter(None, offsets)))


def _footer(source: pa.NativeFile, depth: int = 99) -> Struct:
    end = source.size() - 8
    size = int.from_bytes(source.read_at(4, end), "little")
    return thrift.decode(source.read_at(size, end - size), depth)


@lru_cache(maxsize=4)  # the files of a folder are mostly alike
def _blank_footer(schema: bytes) -> Struct:
    table = pa.Table.from_batches([], pa.ipc.read_schema(pa.py_buffer(schema)))
    return _footer(_in_memory(table), depth=0)


def _in_memory(table: pa.Table) -> pa.NativeFile:
    """Encode results as one row group."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, max(1, len(table)), use_dictionary=repeating(table.schema))
    return pa.BufferReader(sink.getvalue())


def _columns(schema: list[bytes], fields: list[int]) -> tuple[list[bytes], list[int]]:
    """Return the schema elements of some top-level columns, and the numbers of their chunks."""
    columns: list[tuple[list[bytes], list[int]]] = []
    pending, leaf = 0, 0
    for element in schema[1:]:  # a tree, depth first, below its root
        if not pending:
            columns.append(([], []))
            pending = 1
        children = thrift.decode(element).get(ELEMENT_CHILDREN, Value(I32, 0)).value
        pending += children - 1
        columns[-1][0].append(element)
        if not children:
            columns[-1][1].append(leaf)
            leaf += 1
    chosen = [columns[field] for field in fields]
    return [e for elements, _ in chosen for e in elements], [n for _, ns in chosen for n in ns]

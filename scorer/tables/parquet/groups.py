"""Put row groups together from column chunks that were encoded elsewhere.

Arrow writes a file from start to end on one thread. So each group is encoded as a file of its own
in memory, on any thread, and its pages then move to the output under a new description.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scorer.storage.appending import Appender, Piece
from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import read_footer
from scorer.tables.parquet.spec import MAGIC, ChunkField, File, Group, Metadata
from scorer.tables.parquet.thrift import I64, STRUCT, Struct, Value, get, items, struct_list

PAGE_OFFSETS = (Metadata.DATA_OFFSET, Metadata.DICTIONARY_OFFSET)
INDEX_FIELDS = (Metadata.INDEX_OFFSET, Metadata.BLOOM_OFFSET, Metadata.BLOOM_SIZE)
LARGE_GROUP_BYTES = 2**18
NO_OFFSET = Value(I64, 0)


class WrittenChunk(NamedTuple):
    start: int
    size: int
    raw_size: int
    encoded: bytes  # This is what the footer will say of it.

    @staticmethod
    def of(metadata: Struct, offsets: dict[int, int], size: int) -> "WrittenChunk":
        """Describe a chunk at its new place, without its optional indexes."""
        for field in (*PAGE_OFFSETS, *INDEX_FIELDS):
            metadata.pop(field, None)
        for field, offset in offsets.items():
            metadata[field] = Value(I64, offset)
        metadata[Metadata.SIZE] = Value(I64, size)
        chunk = {ChunkField.OFFSET: NO_OFFSET, ChunkField.METADATA: Value(STRUCT, metadata)}
        raw_size = get(metadata, Metadata.RAW_SIZE, I64)
        return WrittenChunk(min(offsets.values()), size, raw_size, thrift.encode(chunk))


def encode_chunks(output: Appender, tables: list[pa.Table], settings: dict[str, Any]) -> Piece:
    """Encode some tables as one row group, and empty the list. Writing them gives their chunks."""
    table = pa.concat_tables(tables)
    tables.clear()
    sink = pa.BufferOutputStream()
    # Every reader takes this version of page alike.
    pq.write_table(table, sink, len(table), data_page_version="1.0", store_schema=False, **settings)
    content = sink.getvalue()
    del table
    if len(content) > LARGE_GROUP_BYTES:  # After a small group, the pool is better kept warm.
        pa.default_memory_pool().release_unused()
    footer = thrift.decode(read_footer(pa.BufferReader(content)))
    [group] = items(footer, File.GROUPS)
    described = [get(chunk, ChunkField.METADATA, STRUCT) for chunk in items(group, Group.CHUNKS)]
    sizes = [get(metadata, Metadata.SIZE, I64) for metadata in described]

    def write(start: int) -> list[WrittenChunk]:
        # Arrow puts the chunks one after another, straight after the magic number.
        output.write_at(content.slice(len(MAGIC), sum(sizes)), start)
        shift = start - len(MAGIC)
        chunks = []
        for metadata, size in zip(described, sizes, strict=True):
            present = [field for field in PAGE_OFFSETS if field in metadata]
            offsets = {field: get(metadata, field, I64) + shift for field in present}
            chunks.append(WrittenChunk.of(metadata, offsets, size))
        return chunks

    return Piece(sum(sizes), write)


def describe_group(rows: int, chunks: Sequence[WrittenChunk], sorting: list[Struct]) -> bytes:
    group = {
        Group.CHUNKS: struct_list([chunk.encoded for chunk in chunks]),
        Group.RAW_SIZE: Value(I64, sum(chunk.raw_size for chunk in chunks)),
        Group.ROWS: Value(I64, rows),
        Group.OFFSET: Value(I64, chunks[0].start),
        Group.SIZE: Value(I64, sum(chunk.size for chunk in chunks)),
    }
    if sorting:
        group[Group.SORTING] = struct_list(sorting)
    return thrift.encode(group)


def blank_footer(schema: pa.Schema, settings: dict[str, Any]) -> Struct:
    """Return the footer of a file with no rows, which says all that there is to say of columns."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema, **settings).close()
    return thrift.decode(read_footer(pa.BufferReader(sink.getvalue())))


@lru_cache(maxsize=4)  # The files of a folder are mostly alike.
def shared_blank_footer(serialized_schema: bytes) -> Struct:
    """The caller must not change it."""
    return blank_footer(pa.ipc.read_schema(pa.py_buffer(serialized_schema)), {})

"""What both Parquet writers share: the output's schema and metadata, and its row groups.

Arrow writes a file from start to end on one thread, and encoding can be a quarter of a run's work.
So each row group is encoded as a file of its own in memory, on any thread. Its pages then move to
the output, and one footer describes them all.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scorer.storage.appending import Appender, Piece
from scorer.tables.kinds import UNTYPED
from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import StoredParquet, TopColumn, read_footer
from scorer.tables.parquet.runs import ARROW_SCHEMA
from scorer.tables.parquet.spec import (
    MAGIC,
    ChunkField,
    Converted,
    Element,
    File,
    Group,
    KeyValue,
    Metadata,
)
from scorer.tables.parquet.thrift import I64, STRUCT, Struct, Value, get, items, struct_list
from scorer.tables.writer import OutputSchema

# Readers that find these keys take the columns from them, and would not see the new ones.
SCHEMA_KEYS = (
    ARROW_SCHEMA,
    b"org.apache.spark.sql.parquet.row.metadata",
    b"avro.schema",
    b"iceberg.schema",
    b"pig.schema",
    b"proto.class",
    b"proto.descriptor",
    b"thrift.class",
    b"thrift.descriptor",
)

PAGE_OFFSETS = (Metadata.DATA_OFFSET, Metadata.DICTIONARY_OFFSET)
INDEX_FIELDS = (Metadata.INDEX_OFFSET, Metadata.BLOOM_OFFSET, Metadata.BLOOM_SIZE)
LARGE_GROUP_BYTES = 2**18
NO_OFFSET = Value(I64, 0)


def output_schema(layout: OutputSchema) -> pa.Schema:
    metadata = layout.reader.metadata
    kept = {key: value for key, value in metadata.items() if _describes_output(key, value, layout)}
    fields = [*layout.kept(), *layout.results]
    fields = [field.remove_metadata() if field.metadata == UNTYPED else field for field in fields]
    return pa.schema(fields, kept | layout.metadata)


def kept_columns(stored: StoredParquet, layout: OutputSchema) -> list[TopColumn]:
    """Return the kept columns that the file itself holds."""
    return [stored.columns[name] for name in layout.kept_names if name in stored.columns]


def output_keys(written: Struct, layout: OutputSchema) -> Value:
    """Return the keys of a footer that Arrow wrote, without its schema where that would mislead.

    Readers disagree on the time zone of a legacy timestamp. Arrow's schema would settle it for
    them, and so change the values that some of them saw in the input.
    """
    pairs = items(written, File.KEY_VALUES)
    stored = layout.reader.copyable.parquet
    if stored and ARROW_SCHEMA not in stored.footer.key_values():
        elements = (e for column in kept_columns(stored, layout) for e in column.elements)
        if any(map(is_legacy_timestamp, elements)):
            pairs = [pair for pair in pairs if pair[KeyValue.KEY].value != ARROW_SCHEMA]
    return struct_list(pairs)


def is_legacy_timestamp(element: Struct) -> bool:
    converted = element.get(Element.CONVERTED_TYPE)
    is_timestamp = converted is not None and converted.value in Converted.TIMESTAMPS
    return is_timestamp and Element.LOGICAL_TYPE not in element


def dictionary_columns(schema: pa.Schema) -> list[str]:
    """Name the columns that may gain from a dictionary. Probabilities would only take longer."""
    leaves = [
        (f"{field.name}.list.element", field.type.value_type)
        if pa.types.is_list(field.type)
        else (field.name, field.type)
        for field in schema
    ]
    return [path for path, kind in leaves if kind != pa.float32()]


def _describes_output(key: bytes, value: bytes, layout: OutputSchema) -> bool:
    if key == b"pandas":
        # It would describe columns that are gone, or names of several levels.
        levels = _json_collection(value, "column_indexes")
        return layout.keep is None and levels is not None and len(levels) <= 1
    if key == b"geo" and layout.keep is not None:
        return set(_json_collection(value, "columns") or ()) <= set(layout.keep)
    return not key.endswith(SCHEMA_KEYS)


def _json_collection(document: bytes, name: str) -> list[Any] | None:
    """Return a collection in a JSON object, or None if the document is damaged."""
    try:
        return list(json.loads(document).get(name, ()))
    except (ValueError, TypeError, AttributeError):
        return None


class WrittenChunk(NamedTuple):
    start: int
    size: int
    raw_size: int
    encoded: bytes  # The chunk's entry in the footer, as Thrift.

    @staticmethod
    def of(metadata: Struct, offsets: dict[int, int], size: int) -> "WrittenChunk":
        """Describe a chunk at its new offsets, without its optional indexes."""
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
    # Readers disagree about some pages of version 2.
    pq.write_table(table, sink, len(table), data_page_version="1.0", store_schema=False, **settings)
    content = sink.getvalue()
    del table
    if len(content) > LARGE_GROUP_BYTES:  # After a small group, the memory is soon used again.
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
    """Return the footer that Arrow writes for this schema and no rows."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema, **settings).close()
    return thrift.decode(read_footer(pa.BufferReader(sink.getvalue())))


@lru_cache(maxsize=4)  # The files of a folder are mostly alike.
def shared_blank_footer(serialized_schema: bytes) -> Struct:
    """Return a cached `blank_footer`, which the caller must not change."""
    return blank_footer(pa.ipc.read_schema(pa.py_buffer(serialized_schema)), {})

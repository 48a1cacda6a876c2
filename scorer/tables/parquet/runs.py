"""Decode a run of one column's pages apart from the rest, so that threads can share a row group.

Arrow reads only whole column chunks, so it is given a footer in which the run is one.
"""

import base64
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scorer.compute.slicing import text_sizes
from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import ColumnChunk, encode_footer
from scorer.tables.parquet.pages import DETAILS, Page
from scorer.tables.parquet.spec import (
    MAGIC,
    ChunkField,
    Element,
    Encoding,
    File,
    Group,
    Header,
    KeyValue,
    Metadata,
    PageField,
    PageType,
    Repetition,
    Type,
)
from scorer.tables.parquet.thrift import BINARY, I32, I64, LIST, STRUCT, Struct, Value, struct_list

ARROW_SCHEMA = b"ARROW:schema"
ROOT = {Element.NAME: Value(BINARY, b"schema"), Element.CHILDREN: Value(I32, 1)}
BYTES_ELEMENT = {
    Element.TYPE: Value(I32, Type.BYTE_ARRAY),
    Element.REPETITION: Value(I32, Repetition.REQUIRED),
    Element.NAME: Value(BINARY, b"entry"),
}


class RunDecoder:
    """Decodes pages of one flat column. Several threads may use it at once."""

    def __init__(self, element: Struct, field: pa.Field, settings: dict[str, Any]) -> None:
        self._settings = settings
        arrow_schema = base64.b64encode(pa.schema([field]).serialize())
        pair = {
            KeyValue.KEY: Value(BINARY, ARROW_SCHEMA),
            KeyValue.VALUE: Value(BINARY, arrow_schema),
        }
        self._fields = {
            File.VERSION: Value(I32, 2),
            File.SCHEMA: struct_list([thrift.encode(ROOT), thrift.encode(element)]),
            File.KEY_VALUES: struct_list([thrift.encode(pair)]),
            # Arrow applies no work-around to the pages of this writer.
            File.CREATED_BY: Value(BINARY, b"parquet-cpp-arrow version 23.0.0"),
        }

    def decode(
        self, source: pa.NativeFile, chunk: ColumnChunk, dictionary: Page | None, run: list[Page]
    ) -> pa.ChunkedArray:
        start, size = run[0].start, run[-1].stop - run[0].start
        if dictionary and any(page.uses_dictionary for page in run):
            entries = source.read_at(dictionary.stop - dictionary.start, dictionary.start)
            joined = entries + source.read_at(size, start)
            source, start, size = pa.BufferReader(joined), 0, len(joined)
        rows = sum(page.values for page in run)
        return self.decode_span(source, chunk._replace(start=start, size=size, values=rows))

    def decode_span(self, source: pa.NativeFile, span: ColumnChunk) -> pa.ChunkedArray:
        rows, size = Value(I64, span.values), Value(I64, span.size)
        metadata = {
            Metadata.TYPE: Value(I32, span.type),
            Metadata.ENCODINGS: Value(LIST, Value(I32, [])),
            Metadata.PATH: Value(LIST, Value(BINARY, [])),
            Metadata.CODEC: Value(I32, span.codec),
            Metadata.VALUES: rows,
            Metadata.RAW_SIZE: size,
            Metadata.SIZE: size,
            Metadata.DATA_OFFSET: Value(I64, span.start),
        }
        chunk = {ChunkField.OFFSET: Value(I64, 0), ChunkField.METADATA: Value(STRUCT, metadata)}
        group = {Group.CHUNKS: struct_list([chunk]), Group.RAW_SIZE: size, Group.ROWS: rows}
        footer = self._fields | {File.ROWS: rows, File.GROUPS: struct_list([group])}
        described = pq.read_metadata(pa.BufferReader(MAGIC + encode_footer(footer)))
        file = pq.ParquetFile(source, metadata=described, **self._settings)
        column = file.reader.read_row_group(0, use_threads=False).column(0)
        if len(column) != span.values:
            raise pa.ArrowInvalid("a page has fewer values than its header says")
        return column


def longest_entry(source: pa.NativeFile, chunk: ColumnChunk, dictionary: Page) -> int:
    """Measure a dictionary of strings. Its page is laid out like a plain page with no nulls."""
    body = source.read_at(dictionary.stop - dictionary.body, dictionary.body)
    details = {
        PageField.VALUES: Value(I32, dictionary.values),
        PageField.ENCODING: Value(I32, Encoding.PLAIN),
        PageField.DEFINITION_ENCODING: Value(I32, Encoding.RLE),
        PageField.REPETITION_ENCODING: Value(I32, Encoding.RLE),
    }
    header = {
        Header.TYPE: Value(I32, PageType.DATA),
        Header.RAW_SIZE: Value(I32, dictionary.raw_size),
        Header.SIZE: Value(I32, len(body)),
        Header.DATA: Value(STRUCT, details),
    }
    page = thrift.encode(header) + body
    decoder = RunDecoder(BYTES_ELEMENT, pa.field("entry", pa.binary(), nullable=False), {})
    span = chunk._replace(start=0, size=len(page), values=dictionary.values)
    entries = decoder.decode_span(pa.BufferReader(page), span)
    return max((int(text_sizes(part).max(initial=0)) for part in entries.chunks), default=0)


def longest_prefix(source: pa.NativeFile, chunk: ColumnChunk, page: Page, element: Struct) -> int:
    """Measure a page of prefix-encoded strings. It starts like a page of prefix lengths."""
    header = thrift.decode(source.read_at(page.body - page.start, page.start))
    details_field, encoding_field = DETAILS[page.type]
    header[details_field].value[encoding_field] = Value(I32, Encoding.DELTA_BINARY_PACKED)
    recoded = thrift.encode(header) + source.read_at(page.stop - page.body, page.body)
    repetition = element.get(Element.REPETITION, Value(I32, Repetition.REQUIRED))
    numbers = BYTES_ELEMENT | {Element.TYPE: Value(I32, Type.INT32), Element.REPETITION: repetition}
    decoder = RunDecoder(numbers, pa.field("entry", pa.int32()), {})
    span = chunk._replace(start=0, size=len(recoded), values=page.values, type=Type.INT32)
    return int(pc.max(decoder.decode_span(pa.BufferReader(recoded), span)).as_py() or 0)

"""Decode a run of one column's pages apart from the rest, so that threads can share a row group.

Arrow reads only whole column chunks, so it is given a footer in which the run is one.
"""

import base64
import zlib
from typing import Any

import cramjam
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scorer.compute.slicing import text_sizes
from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import ColumnChunk, Damaged, encode_footer
from scorer.tables.parquet.pages import DETAILS, SMALL_PAGE_BYTES, Page
from scorer.tables.parquet.spec import (
    MAGIC,
    ChunkField,
    Codec,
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
from scorer.tables.parquet.thrift import (
    BINARY,
    I32,
    I64,
    LIST,
    STRUCT,
    TRUE,
    Struct,
    Value,
    get,
    struct_list,
)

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
        span = chunk._replace(start=0, values=sum(page.values for page in run))
        stored = source.read_at(run[-1].stop - run[0].start, run[0].start)
        pages = [(page, memoryview(stored)[page.start - run[0].start :]) for page in run]
        entries = b""
        if dictionary and any(page.uses_dictionary for page in run):
            entries = source.read_at(dictionary.stop - dictionary.start, dictionary.start)
            pages.insert(0, (dictionary, memoryview(entries)))
        are_large = sum(page.raw_size for page in run) >= SMALL_PAGE_BYTES * len(run)
        if chunk.codec == Codec.SNAPPY and are_large:
            content = _decompressed(pages)
            span = span._replace(codec=Codec.UNCOMPRESSED)
        else:
            content = pa.py_buffer(entries + stored)
        return self.decode_span(pa.BufferReader(content), span._replace(size=len(content)))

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


def _decompressed(pages: list[tuple[Page, memoryview]]) -> pa.Buffer:
    """Rewrite Snappy pages as uncompressed ones. Each comes with the bytes from its start on.

    On text, cramjam's Snappy takes a third less time than Arrow's.
    """
    headers = [thrift.decode(bytes(stored[: page.body - page.start])) for page, stored in pages]
    for header in headers:
        header[Header.SIZE] = header[Header.RAW_SIZE]
        header.pop(Header.CRC, None)
    encoded = [thrift.encode(header) for header in headers]
    content = pa.allocate_buffer(sum(map(len, encoded)) + sum(page.raw_size for page, _ in pages))
    free = memoryview(content).cast("B")
    for (page, stored), header, head in zip(pages, headers, encoded, strict=True):
        body = stored[page.body - page.start : page.stop - page.start]
        if page.crc is not None and page.crc != zlib.crc32(body):
            raise Damaged("a page does not match its checksum")
        free[: len(head)] = head
        _decompress_body(header, body, free[len(head) : len(head) + page.raw_size])
        free = free[len(head) + page.raw_size :]
    return content


def _decompress_body(header: Struct, body: memoryview, target: memoryview) -> None:
    plain = 0  # In a page of the second version, the levels are not compressed.
    if Header.DATA_V2 in header:
        details = get(header, Header.DATA_V2, STRUCT)
        plain += get(details, PageField.V2_DEFINITION_SIZE, I32)
        plain += get(details, PageField.V2_REPETITION_SIZE, I32)
        flag = details.get(PageField.V2_IS_COMPRESSED)
        if flag is not None and flag.kind != TRUE:
            plain = len(body)
    if not 0 <= plain <= min(len(body), len(target)):
        raise Damaged("a page is not of the size that its header says")
    target[:plain] = body[:plain]
    size = plain
    if plain < len(body):
        try:
            size += cramjam.snappy.decompress_raw_into(body[plain:], target[plain:])
        except cramjam.DecompressionError as error:
            raise Damaged("a page cannot be decompressed") from error
    if size != len(target):
        raise Damaged("a page is not of the size that its header says")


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

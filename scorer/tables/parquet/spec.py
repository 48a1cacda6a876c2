"""The numbers that parquet.thrift gives to fields and values, and which of them are safe to copy.

Readers choose work-arounds by the footer's `created_by` and apply them to every column, so the
pages of two writers can share a file only if neither needs one. A field that is not on the
allow-list might hold an offset, which copying would make wrong.
"""

import re
from typing import Any

from scorer.tables.parquet.thrift import BINARY, I32, STRUCT, Struct, get, items

MAGIC, ENCRYPTED_MAGIC = b"PAR1", b"PARE"


class File:
    VERSION, SCHEMA, ROWS, GROUPS, KEY_VALUES, CREATED_BY, COLUMN_ORDERS = range(1, 8)
    ENCRYPTION, SIGNING_KEY = 8, 9


class Element:
    TYPE, LENGTH, REPETITION, NAME, CHILDREN, CONVERTED_TYPE = range(1, 7)
    SCALE, PRECISION, FIELD_ID, LOGICAL_TYPE = range(7, 11)


class Group:
    CHUNKS, RAW_SIZE, ROWS, SORTING, OFFSET, SIZE, ORDINAL = range(1, 8)


class Sorting:
    LEAF, DESCENDING, NULLS_FIRST = range(1, 4)


class KeyValue:
    KEY, VALUE = 1, 2


class ChunkField:
    FILE_PATH, OFFSET, METADATA = range(1, 4)
    CRYPTO, ENCRYPTED_METADATA = 8, 9


class Metadata:
    TYPE, ENCODINGS, PATH, CODEC, VALUES, RAW_SIZE, SIZE, KEY_VALUES = range(1, 9)
    DATA_OFFSET, INDEX_OFFSET, DICTIONARY_OFFSET, STATISTICS, ENCODING_STATS = range(9, 14)
    BLOOM_OFFSET, BLOOM_SIZE, SIZE_STATISTICS, GEOSPATIAL_STATISTICS = range(14, 18)


class SizeStatistics:
    STRING_BYTES = 1


class EncodingStats:
    PAGE_TYPE = 1


class Header:
    TYPE, RAW_SIZE, SIZE, CRC, DATA, INDEX, DICTIONARY, DATA_V2 = range(1, 9)


class PageField:
    """The fields of the structs under `Header.DATA`, `Header.DICTIONARY` and `Header.DATA_V2`."""

    VALUES, ENCODING, DEFINITION_ENCODING, REPETITION_ENCODING = range(1, 5)
    V2_ENCODING, V2_DEFINITION_SIZE, V2_REPETITION_SIZE, V2_IS_COMPRESSED = range(4, 8)


class PageType:
    DATA, INDEX, DICTIONARY, DATA_V2 = range(4)


class Type:
    BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY = range(8)


class Repetition:
    REQUIRED, OPTIONAL, REPEATED = range(3)


class Encoding:
    PLAIN = 0
    PLAIN_DICTIONARY, RLE, BIT_PACKED, DELTA_BINARY_PACKED, DELTA_LENGTH_BYTE_ARRAY = range(2, 7)
    DELTA_BYTE_ARRAY, RLE_DICTIONARY, BYTE_STREAM_SPLIT = range(7, 10)


class Codec:
    UNCOMPRESSED, SNAPPY, GZIP, LZO, BROTLI, LZ4, ZSTD, LZ4_RAW = range(8)


class Converted:
    TIMESTAMPS = (9, 10)  # In milliseconds and in microseconds.


class Logical:
    TIME, TIMESTAMP = 7, 8
    ADJUSTED_TO_UTC = 1  # This is a field of both.


OLDEST_VERSIONS = {
    b"parquet-cpp-arrow": (4, 0),
    b"parquet-mr": (1, 10),
    b"parquet-rs": (30, 0),
    b"DuckDB": (1, 0),
    b"Polars": (0, 0),  # It gave no version for a long time.
}
CREATED_BY = re.compile(rb"([\w-]+)(?: \(\w+\))?(?: version v?(\d{1,9})\.(\d{1,9}).*)?")

FILE_FIELDS = set(range(File.VERSION, File.COLUMN_ORDERS + 1))
GROUP_FIELDS = set(range(Group.CHUNKS, Group.ORDINAL + 1))
CHUNK_FIELDS = set(range(ChunkField.FILE_PATH, ChunkField.CRYPTO))
METADATA_FIELDS = set(range(Metadata.TYPE, Metadata.GEOSPATIAL_STATISTICS + 1))
STATISTICS_FIELDS = set(range(1, 10))  # From `max` to `nan_count`.
ELEMENT_FIELDS = set(range(Element.TYPE, Element.LOGICAL_TYPE + 1))
LOGICAL_TYPES = set(range(1, 19)) - {9}  # From STRING to GEOGRAPHY; 9 is reserved.
COLUMN_ORDERS = {1, 2, 3}  # By the type, IEEE 754's total order, and that of INT96 timestamps.
ENCODINGS = {Encoding.PLAIN, *range(Encoding.PLAIN_DICTIONARY, Encoding.BYTE_STREAM_SPLIT + 1)}
PAGE_TYPES = {PageType.DATA, PageType.DICTIONARY, PageType.DATA_V2}
# Writers disagree on the framing of the older LZ4 codec, and few readers have LZO.
CODECS = {Codec.UNCOMPRESSED, Codec.SNAPPY, Codec.GZIP, Codec.BROTLI, Codec.ZSTD, Codec.LZ4_RAW}


def is_allowed_file(footer: Struct) -> bool:
    """Check all of a footer but its column chunks and its schema."""
    return (
        _is_allowed_writer(get(footer, File.CREATED_BY, BINARY, b""))
        and footer.keys() <= FILE_FIELDS
        and get(footer, File.VERSION, I32) in (1, 2)
        and all(group.keys() <= GROUP_FIELDS for group in items(footer, File.GROUPS))
        and all(order.keys() <= COLUMN_ORDERS for order in items(footer, File.COLUMN_ORDERS))
    )


def is_allowed_element(element: Struct) -> bool:
    logical_type: dict[int, Any] = get(element, Element.LOGICAL_TYPE, STRUCT, {})
    return element.keys() <= ELEMENT_FIELDS and logical_type.keys() <= LOGICAL_TYPES


def is_allowed_chunk(chunk: Struct) -> bool:
    metadata = get(chunk, ChunkField.METADATA, STRUCT)
    page_counts = items(metadata, Metadata.ENCODING_STATS)
    return (
        chunk.keys() <= CHUNK_FIELDS
        and metadata.keys() <= METADATA_FIELDS
        and get(metadata, Metadata.STATISTICS, STRUCT, {}).keys() <= STATISTICS_FIELDS
        and get(metadata, Metadata.CODEC, I32) in CODECS
        and ENCODINGS.issuperset(items(metadata, Metadata.ENCODINGS, I32))
        and all(get(count, EncodingStats.PAGE_TYPE, I32) in PAGE_TYPES for count in page_counts)
    )


def _is_allowed_writer(created_by: bytes) -> bool:
    match = CREATED_BY.fullmatch(created_by)
    if not match or match[1] not in OLDEST_VERSIONS:
        return False
    version = int(match[2] or 0), int(match[3] or 0)
    return version >= OLDEST_VERSIONS[match[1]]

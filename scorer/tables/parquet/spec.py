"""The numbers that parquet.thrift gives to fields and to the values of its enumerations."""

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
    V2_ENCODING, V2_REPETITION_SIZE = 4, 6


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

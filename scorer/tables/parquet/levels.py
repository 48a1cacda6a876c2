"""Tell in which rows the values of a list column lie, from the repetition levels of its pages."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, read_only
from scorer.compute.kernels import kernel
from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import ColumnChunk
from scorer.tables.parquet.pages import Page
from scorer.tables.parquet.spec import Codec, Encoding, Header, PageField, PageType
from scorer.tables.parquet.thrift import I32, STRUCT, get

ARROW_CODECS = {
    Codec.SNAPPY: "snappy",
    Codec.GZIP: "gzip",
    Codec.BROTLI: "brotli",
    Codec.ZSTD: "zstd",
    Codec.LZ4_RAW: "lz4_raw",
}
LENGTH_BYTES = 4  # In a page of the first version, the levels follow their length.


def rows_started(
    source: pa.NativeFile, chunk: ColumnChunk, page: Page, depth: int, counts: Array
) -> Array | None:
    """Return how many rows start among a page's first values, for each of some rising `counts`.

    `depth` is how many lists enclose a value. An obsolete codec or encoding gives None.
    """
    levels = _repetition_levels(source, chunk, page)
    if levels is None:
        return None
    rows = np.zeros(len(counts), np.int64)
    is_whole = _count_zeros(read_only(levels), depth.bit_length(), counts, rows)
    return rows if is_whole else None  # Arrow will say what is wrong with the page.


def _repetition_levels(source: pa.NativeFile, chunk: ColumnChunk, page: Page) -> memoryview | None:
    header = thrift.decode(source.read_at(page.body - page.start, page.start))
    stored = page.stop - page.body
    if page.type == PageType.DATA_V2:  # Its levels are never compressed.
        size = get(get(header, Header.DATA_V2, STRUCT), PageField.V2_REPETITION_SIZE, I32)
        return memoryview(source.read_at(min(max(size, 0), stored), page.body))
    if get(get(header, Header.DATA, STRUCT), PageField.REPETITION_ENCODING, I32) != Encoding.RLE:
        return None
    body = source.read_at(stored, page.body)
    if chunk.codec in ARROW_CODECS:
        body = pa.decompress(body, page.raw_size, ARROW_CODECS[chunk.codec])
    elif chunk.codec != Codec.UNCOMPRESSED:
        return None
    content = memoryview(body)
    size = int.from_bytes(content[:LENGTH_BYTES], "little")
    return content[LENGTH_BYTES : LENGTH_BYTES + size]


@kernel
def _count_zeros(data: Array, width: int, counts: Array, zeros_before: Array) -> bool:
    """Read Parquet's hybrid of run-length encoding and bit packing. A level of 0 starts a row.

    Return whether the levels reach as far as the last of `counts`.
    """
    at = 0
    seen = 0
    zeros = 0
    found = 0
    while found < len(counts):
        # A run starts with a varint, whose lowest bit says whether the run is bit-packed.
        header = 0
        for shift in range(0, 35, 7):
            if at == len(data):
                return False
            header |= (data[at] & 0x7F) << shift
            at += 1
            if data[at - 1] < 0x80:
                break
        # A bit-packed run is read here as groups of one level, and any other as a single group.
        is_packed = header & 1
        groups = 8 * (header >> 1) if is_packed else 1
        repeats = 1 if is_packed else header >> 1
        for group in range(groups):
            level = 0
            for bit in range(group * width, (group + 1) * width):
                if at + (bit >> 3) >= len(data):
                    return found == len(counts)
                level |= data[at + (bit >> 3)] >> (bit & 7) & 1
            while found < len(counts) and counts[found] <= seen + repeats:
                zeros_before[found] = zeros if level else zeros + counts[found] - seen
                found += 1
            seen += repeats
            zeros += 0 if level else repeats
        at += (groups * width + 7) // 8
    return True

"""The pages of a column chunk, found from their headers without decoding their values.

For a list column, a page's repetition levels tell in which rows its values lie.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, read_only
from scorer.compute.kernels import kernel
from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import ColumnChunk, Damaged
from scorer.tables.parquet.spec import MAGIC, Codec, Encoding, Header, PageField, PageType
from scorer.tables.parquet.thrift import I32, STRUCT, Struct, get

BLOCK_BYTES = 2**20
HEADER_BYTES = 2**14  # Nearly every header fits in this.
MAX_HEADER_BYTES = 2**24  # Arrow has the same limit.
SMALL_PAGE_BYTES = 2**16
# For each type of page, the header's field that describes it, and where that has the encoding.
DETAILS = {
    PageType.DATA: (Header.DATA, PageField.ENCODING),
    PageType.DATA_V2: (Header.DATA_V2, PageField.V2_ENCODING),
    PageType.DICTIONARY: (Header.DICTIONARY, PageField.ENCODING),
}

ARROW_CODECS = {
    Codec.SNAPPY: "snappy",
    Codec.GZIP: "gzip",
    Codec.BROTLI: "brotli",
    Codec.ZSTD: "zstd",
    Codec.LZ4_RAW: "lz4_raw",
}
LENGTH_BYTES = 4  # In a page of the first version, the levels follow their length.


class Page(NamedTuple):
    type: int
    start: int
    body: int  # Where the header ends.
    stop: int
    raw_size: int  # The size of the body once it is decompressed.
    values: int
    encoding: int
    crc: int | None

    @property
    def is_data(self) -> bool:
        return self.type in (PageType.DATA, PageType.DATA_V2)

    @property
    def uses_dictionary(self) -> bool:
        encodings = (Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY)
        return self.is_data and self.encoding in encodings


class PageReader:
    """Reads one chunk, which must end by `limit`, and holds one block of it at a time."""

    def __init__(self, source: pa.NativeFile, chunk: ColumnChunk, limit: int) -> None:
        self._source, self._chunk, self._limit = source, chunk, limit
        self._block, self._block_start = b"", 0

    def pages(self, read_ahead: int = HEADER_BYTES) -> Iterator[Page]:
        """Yield pages until they hold all the chunk's values. Arrow ignores its size too."""
        at, missing, ahead = self._chunk.start, self._chunk.values, read_ahead
        while missing > 0:
            page = self._page_at(at, ahead)
            yield page
            at = page.stop
            if page.is_data:
                missing -= page.values
            # Small pages are read many at a time, since each read may be a request to S3.
            ahead = BLOCK_BYTES if page.stop - page.start < SMALL_PAGE_BYTES else read_ahead
            ahead = min(ahead, max(HEADER_BYTES, self._chunk.start + self._chunk.size - at))
        if missing:
            raise Damaged("a column has more values than the footer says")

    def verified(self, page: Page) -> Iterator[memoryview]:
        """Yield a page's header and body in blocks, then check its CRC-32 if it has one."""
        yield from self._blocks(page.start, page.body)
        crc = 0
        for block in self._blocks(page.body, page.stop):
            if page.crc is not None:
                crc = zlib.crc32(block, crc)
            yield block
        if page.crc not in (None, crc):
            raise Damaged("a page does not match its checksum")

    def _blocks(self, start: int, stop: int) -> Iterator[memoryview]:
        while start < stop:
            if not self._holds(start):
                self._load(start, BLOCK_BYTES)
            block = memoryview(self._block)[start - self._block_start : stop - self._block_start]
            yield block
            start += len(block)

    def _page_at(self, start: int, ahead: int) -> Page:
        header, body = self._header_at(start, ahead)
        kind, size = get(header, Header.TYPE, I32), get(header, Header.SIZE, I32)
        raw_size = get(header, Header.RAW_SIZE, I32)
        values, encoding = 0, Encoding.PLAIN
        if kind in DETAILS:
            details_field, encoding_field = DETAILS[kind]
            details = get(header, details_field, STRUCT)
            values, encoding = (
                get(details, PageField.VALUES, I32),
                get(details, encoding_field, I32),
            )
        if min(size, raw_size, values) < 0 or body + size > self._limit:
            raise Damaged("a page does not fit in its column")
        crc = get(header, Header.CRC, I32) % 2**32 if Header.CRC in header else None
        return Page(kind, start, body, body + size, raw_size, values, encoding, crc)

    def _header_at(self, start: int, ahead: int) -> tuple[Struct, int]:
        if not self._holds(start):
            self._load(start, ahead)
        while True:
            try:
                header, stop = thrift.decode_at(self._block, start - self._block_start)
            except thrift.Truncated:
                block_stop = self._block_start + len(self._block)
                if block_stop >= min(self._limit, start + MAX_HEADER_BYTES):
                    raise
                self._load(start, max(ahead, 4 * (block_stop - start)))
            else:
                return header, self._block_start + stop

    def _holds(self, at: int) -> bool:
        return 0 <= at - self._block_start < len(self._block)

    def _load(self, start: int, size: int) -> None:
        if not len(MAGIC) <= start < self._limit:
            raise Damaged("a column lies outside the file's data")
        size = min(size, self._limit - start)
        self._block, self._block_start = self._source.read_at(size, start), start
        if len(self._block) != size:
            raise Damaged("it ends before its footer says it does")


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

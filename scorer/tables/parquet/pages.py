"""The pages of a column chunk, found from their headers without decompressing them."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import ColumnChunk, Damaged
from scorer.tables.parquet.spec import MAGIC, Encoding, Header, PageField, PageType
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
        """Go on until the chunk's values are complete, as Arrow does."""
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
        """Give a page's header and body in pieces, then check its CRC-32 if it has one."""
        yield from self._pieces(page.start, page.body)
        crc = 0
        for piece in self._pieces(page.body, page.stop):
            if page.crc is not None:
                crc = zlib.crc32(piece, crc)
            yield piece
        if page.crc not in (None, crc):
            raise Damaged("a page does not match its checksum")

    def _pieces(self, start: int, stop: int) -> Iterator[memoryview]:
        while start < stop:
            if not self._holds(start):
                self._load(start, BLOCK_BYTES)
            piece = memoryview(self._block)[start - self._block_start : stop - self._block_start]
            yield piece
            start += len(piece)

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
            raise Damaged("a column lies outside its place in the file")
        size = min(size, self._limit - start)
        self._block, self._block_start = self._source.read_at(size, start), start
        if len(self._block) != size:
            raise Damaged("it ends before its footer says it does")

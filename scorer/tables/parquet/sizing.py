"""Work out from the page headers where to cut a row group, so that no batch fills the memory."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from scorer.tables.parquet.footer import ColumnChunk
from scorer.tables.parquet.pages import Page, PageReader
from scorer.tables.parquet.runs import longest_entry, longest_prefix
from scorer.tables.parquet.spec import Encoding, PageType, Type
from scorer.tables.parquet.thrift import Struct

MAX_DECODED = 2**26  # A batch is kept from growing far beyond this many bytes.
MAX_PAGE_BYTES = 2**27  # A page is decompressed whole. It may be larger than this only if...
MAX_EXPANSION = 16  # ...that is no more than this many times its size in the file.
RUN_OVERHEAD = 2**15  # Starting a run of pages takes about as long as decoding this many bytes.


class PageTooLarge(Exception):
    """Decompressing a page of the file would take far more memory than its size suggests."""


class ChunkPages:
    """The pages of one column chunk, and the most that they can take once they are decoded."""

    def __init__(
        self, source: pa.NativeFile, chunk: ColumnChunk, limit: int, element: Struct | None
    ) -> None:
        """`element` describes the column if it is flat."""
        pages = list(PageReader(source, chunk, limit).pages())
        for page in pages:
            if page.raw_size > max(MAX_PAGE_BYTES, MAX_EXPANSION * (page.stop - page.body)):
                raise PageTooLarge
        self.chunk = chunk
        self.dictionary = next((page for page in pages if page.type == PageType.DICTIONARY), None)
        self.data = [page for page in pages if page.is_data and page.values]
        self.bounds = [0, *accumulate(page.values for page in self.data)]
        self._entry_bytes = self._bound_entries(source)
        # Prefix encoding lets each string repeat the one before it at no cost.
        self._prefix_bytes = {
            page.start: longest_prefix(source, chunk, page, element)
            for page in self.data
            if element
            and page.encoding == Encoding.DELTA_BYTE_ARRAY
            and page.raw_size * page.values > MAX_DECODED // 8
        }

    @property
    def repeats_long_texts(self) -> bool:
        """Tell whether the chunk is better left dictionary-encoded until it is cut up."""
        coded = self.chunk.type == Type.BYTE_ARRAY and all(p.uses_dictionary for p in self.data)
        return coded and any(self.decoded_size(page) > MAX_DECODED // 8 for page in self.data)

    def decoded_size(self, page: Page) -> int:
        if page.uses_dictionary:
            return page.raw_size + page.values * self._entry_bytes
        return page.raw_size + page.values * self._prefix_bytes.get(page.start, 0)

    def run(self, start: int, stop: int) -> tuple[list[Page], int]:
        """Return the pages with these rows of a flat column, and how many rows come first."""
        first = bisect_right(self.bounds, start) - 1
        return self.data[first : bisect_left(self.bounds, stop)], start - self.bounds[first]

    def _bound_entries(self, source: pa.NativeFile) -> int:
        """Bound the size of a dictionary's entries, without decoding it if that is enough."""
        if not self.dictionary or not self.dictionary.values:
            return 0
        if self.chunk.type != Type.BYTE_ARRAY:
            return self.dictionary.raw_size // self.dictionary.values
        # Each entry has a length of four bytes before it.
        longest = max(0, self.dictionary.raw_size - 4 * self.dictionary.values)
        uses = sum(page.values for page in self.data if page.uses_dictionary)
        if longest * uses <= MAX_DECODED // 8:
            return longest
        return longest_entry(source, self.chunk, self.dictionary)


class RowLimit:
    """Says how many rows can be decoded at once from any point of a row group.

    A page's bytes are taken to be spread evenly over its rows, and a nested column's values too.
    """

    def __init__(self, chunks: list[ChunkPages], rows: int) -> None:
        bounds = [np.array(pages.bounds) * (rows / max(1, pages.bounds[-1])) for pages in chunks]
        self._rows = np.sort(np.concatenate([[0, rows], *bounds]))
        slopes = np.zeros(len(self._rows))  # How the bytes for each row change at each bound.
        for pages, bound in zip(chunks, bounds, strict=True):
            densities = np.array([pages.decoded_size(page) for page in pages.data]) / np.diff(bound)
            changes = np.diff(densities, prepend=0, append=0)
            np.add.at(slopes, self._rows.searchsorted(bound), changes)
        sizes = (slopes.cumsum()[:-1].clip(0) + 1) * np.diff(self._rows)
        self._bytes = np.append(0, sizes.cumsum())

    def at(self, row: int) -> int:
        before = np.interp(row, self._rows, self._bytes)
        return max(1, round(np.interp(before + MAX_DECODED, self._bytes, self._rows)) - row)


def page_cuts(chunks: list[ChunkPages], size: int, most_rows: int) -> list[tuple[int, int]]:
    """Cut flat columns into ranges of rows, at the page boundaries of the largest.

    There are none if the pages are too large for a batch, or if too much would be decoded twice.
    """
    for pages in chunks:
        # The size of prefix-encoded strings is known only once they are decoded.
        if any(page.encoding == Encoding.DELTA_BYTE_ARRAY for page in pages.data):
            return []
    largest = max(chunks, key=lambda pages: pages.chunk.raw_size)
    total = sum(pages.chunk.raw_size for pages in chunks)
    target = size * largest.chunk.raw_size / max(1, total)
    cuts, held = [0], 0
    for page, (start, stop) in zip(largest.data, pairwise(largest.bounds), strict=True):
        page_size = page.raw_size
        if page.uses_dictionary and largest.dictionary:
            page_size += (
                largest.dictionary.raw_size * page.values // max(1, largest.dictionary.values)
            )
        if page.values > most_rows or page_size > 2 * target:
            return []
        if held and (held + page_size / 2 > target or stop - cuts[-1] > most_rows):
            cuts.append(start)
            held = 0
        held += page_size
    ranges = list(pairwise([*cuts, largest.bounds[-1]]))
    return ranges if _is_economical(chunks, ranges, total) else []


def _is_economical(chunks: list[ChunkPages], ranges: list[tuple[int, int]], total: int) -> bool:
    work = 0
    for start, stop in ranges:
        decoded = 0
        for pages in chunks:
            run, _ = pages.run(start, stop)
            decoded += sum(map(pages.decoded_size, run))
            work += RUN_OVERHEAD + sum(page.raw_size for page in run)
            if pages.dictionary and any(page.uses_dictionary for page in run):
                work += pages.dictionary.raw_size
        if decoded > MAX_DECODED or work > 1.5 * total:
            return False
    return True

"""Decide which rows make a batch, before any of them is decoded.

A large row group is cut by its page headers, so that no batch fills the memory. Small row groups
are bundled, since each batch has a fixed cost.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.tables.parquet.footer import ColumnChunk, Footer, PageTooLarge, RowGroup, TopColumn
from scorer.tables.parquet.pages import Page, PageReader, rows_started
from scorer.tables.parquet.runs import longest_entry, longest_prefix
from scorer.tables.parquet.spec import Element, Encoding, PageType, Type
from scorer.tables.parquet.thrift import I32, Struct, get

MAX_DECODED = 2**26  # A batch is kept from growing far beyond this many bytes.
# A page is decompressed whole, so it is refused if it is over both of these limits.
MAX_PAGE_BYTES = 2**27
MAX_EXPANSION = 16  # Its decompressed size, divided by its size in the file.
LIST_VALUE_BYTES = 8  # Even a null in a list takes this, for its levels and its offset.
MAX_PAGE_PARTS = 2**16
RUN_OVERHEAD = 2**15  # Starting a run of pages takes about as long as decoding this many bytes.

VALUE_BYTES = 8  # This is the size of a number, or of a string's offset.


class Leaf(NamedTuple):
    """What the schema says of the column that a chunk belongs to."""

    flat_element: Struct | None  # It describes the column, unless that is nested.
    list_depth: int


class Spans(NamedTuple):
    """Ranges of rows, which may overlap, and the bytes that each takes once it is decoded."""

    starts: Array
    stops: Array
    sizes: Array


class ChunkPages:
    """The pages of one column chunk, and the most that they can take once they are decoded."""

    def __init__(self, source: pa.NativeFile, chunk: ColumnChunk, limit: int, leaf: Leaf) -> None:
        pages = list(PageReader(source, chunk, limit).pages())
        for page in pages:
            if page.raw_size > max(MAX_PAGE_BYTES, MAX_EXPANSION * (page.stop - page.body)):
                raise PageTooLarge(
                    f"expands more than {MAX_EXPANSION} times and is then over the limit of "
                    f"{MAX_PAGE_BYTES // 2**20} MiB"
                )
        self.chunk = chunk
        self.leaf = leaf
        self._source = source
        self.dictionary = next((page for page in pages if page.type == PageType.DICTIONARY), None)
        self.data = [page for page in pages if page.is_data and page.values]
        self.bounds = [0, *accumulate(page.values for page in self.data)]
        self._entry_bytes = self._bound_entries(source)
        # Prefix encoding lets each string repeat the one before it at no cost.
        self._prefix_bytes = {
            page.start: longest_prefix(source, chunk, page, leaf.flat_element)
            for page in self.data
            if leaf.flat_element
            and page.encoding == Encoding.DELTA_BYTE_ARRAY
            and page.raw_size * page.values > MAX_DECODED // 8
        }

    @property
    def repeats_long_texts(self) -> bool:
        """Tell whether the chunk is better left dictionary-encoded until it is cut up."""
        if not self.leaf.flat_element:
            return False
        coded = self.chunk.type == Type.BYTE_ARRAY and all(p.uses_dictionary for p in self.data)
        return coded and any(self.decoded_size(page) > MAX_DECODED // 8 for page in self.data)

    def decoded_size(self, page: Page) -> int:
        value_bytes = LIST_VALUE_BYTES if self.leaf.list_depth else 0
        if page.uses_dictionary:
            value_bytes += self._entry_bytes
        value_bytes += self._prefix_bytes.get(page.start, 0)
        return page.raw_size + page.values * value_bytes

    def spans(self, rows: int) -> Spans:
        """Estimate the decoded bytes in ranges of rows. A large list's levels are read for it."""
        sizes = np.array([self.decoded_size(page) for page in self.data], np.int64)
        is_large_list = self.leaf.list_depth and sizes.sum() > MAX_DECODED // 2
        if is_large_list and (spans := self._list_spans()):
            return spans
        bounds = np.array(self.bounds) * (rows / max(1, self.bounds[-1]))
        return Spans(bounds[:-1], bounds[1:], sizes)

    def _list_spans(self) -> Spans | None:
        """Cut the pages into small parts, since a few rows may hold most of the values."""
        bounds, sizes = [0], []
        for page in self.data:
            size = self.decoded_size(page)
            parts = min(size // (MAX_DECODED // 8) + 1, MAX_PAGE_PARTS)
            counts = np.arange(1, parts + 1) * page.values // parts
            rows = rows_started(self._source, self.chunk, page, self.leaf.list_depth, counts)
            if rows is None:
                return None
            bounds += (bounds[-1] + rows).tolist()
            sizes += [size / parts] * parts
        # A part may carry on the last row of the part before it.
        starts = np.maximum(np.array(bounds[:-1]) - 1, 0)
        return Spans(starts, np.maximum(bounds[1:], 1), np.array(sizes))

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
    """Tells how many rows can be decoded at once from any point of a row group.

    The bytes of each span are taken to be spread evenly over its rows.
    """

    def __init__(self, chunks: list[ChunkPages], rows: int) -> None:
        spans = [pages.spans(rows) for pages in chunks]
        starts, stops, sizes = map(np.concatenate, zip(*spans, strict=True))
        self._rows = np.sort(np.concatenate([[0, rows], starts, stops]))
        densities = sizes / (stops - starts)
        changes = np.zeros(len(self._rows))  # How the bytes for each row change at each bound.
        np.add.at(changes, self._rows.searchsorted(starts), densities)
        np.subtract.at(changes, self._rows.searchsorted(stops), densities)
        sizes = (changes.cumsum()[:-1].clip(0) + 1) * np.diff(self._rows)
        self._bytes = np.append(0, sizes.cumsum())

    def at(self, row: int) -> int:
        before = np.interp(row, self._rows, self._bytes)
        return max(1, int(np.interp(before + MAX_DECODED, self._bytes, self._rows)) - row)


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
    """Tell whether each range fits a batch, and pages that ranges share add little work."""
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


def bundles(
    footer: Footer, numbers: Iterable[int], columns: list[TopColumn], size: int, most_rows: int
) -> Iterator[list[int]]:
    """Yield lists of row group numbers: several groups that fit one batch, or a single group."""
    bundle: list[int] = []
    held_bytes, held_rows = 0.0, 0
    for number in numbers:
        group = footer.groups[number]
        decoded = _decoded_bytes(group, columns)
        if bundle and (held_bytes + decoded > size or held_rows + group.rows > most_rows):
            yield bundle
            bundle, held_bytes, held_rows = [], 0.0, 0
        bundle.append(number)
        held_bytes += decoded
        held_rows += group.rows
    if bundle:
        yield bundle


def _decoded_bytes(group: RowGroup, columns: list[TopColumn]) -> float:
    """Estimate a group's size from the footer. One that must be read alone is infinitely large."""
    if group.sorting:  # The order holds only within the group.
        return math.inf
    total = 0
    for column in columns:
        if not column.is_flat:
            return math.inf
        chunk = group.chunks[column.leaves.start]
        if chunk.values != group.rows:
            return math.inf
        values_size = 0
        if chunk.type == Type.BYTE_ARRAY:
            values_size = chunk.string_bytes or chunk.largest_decoded_size
        elif chunk.type == Type.FIXED_LEN_BYTE_ARRAY:
            values_size = get(column.elements[0], Element.LENGTH, I32, 0) * chunk.values
        total += max(chunk.raw_size, values_size + VALUE_BYTES * chunk.values)
    return total

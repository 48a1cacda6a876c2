"""Find where a CSV file's rows begin and end, and which of them are malformed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array, read_only
from scorer.compute.kernels import inlined, kernel
from scorer.tables.reader import MAX_BYTES

LF, CR, QUOTE = b'\n\r"'
NONE = 256  # in place of a delimiter or quote: no byte equals it
# In place of a row's number of cells.
BAD_QUOTE, OVERSIZE, UNFINISHED = -1, -2, -3


class Records(NamedTuple):
    data: bytes
    bounds: Array  # [rows, 2]: each row's start, and its stop before the line end
    widths: Array
    lines: Array  # where each row starts, counting from 1
    breaks: Array  # line ends inside each row
    progress: float


def scan(
    blocks: Iterator[tuple[bytes, float]], delimiter: int, quote: int, line: int, most: int
) -> Iterator[Records]:
    """Cut blocks into rows, `most` at a time. The last block is empty."""
    stoppers = np.isin(np.arange(256), [LF, CR, delimiter])
    data, wait = b"", 0
    for block, progress in blocks:
        data += block
        if block and len(data) < wait:
            continue
        at, count = 0, most
        while count == most:
            found = np.empty((most, 5), np.int64)
            count, at, line = _scan(
                read_only(data), at, not block, delimiter, quote, stoppers, line, found
            )
            if count:
                widths, lines, breaks = found[:count, 2:].T
                yield Records(data, found[:count, :2], widths, lines, breaks, progress)
        data = data[at:]
        wait = min(2 * len(data), MAX_BYTES)  # so that a long row is scanned in linear time


@inlined
def _read_row(
    data: Array, at: int, final: bool, delimiter: int, quote: int, stoppers: Array
) -> tuple[int, int, int]:
    """Return where a row stops, its width, and the line breaks inside it."""
    size, width, breaks = len(data), 1, 0
    while True:
        if at < size and data[at] == quote:
            while at < size and data[at] == quote:  # a doubled quote closes and opens again
                at += 1
                while at < size and data[np.uintp(at)] != quote:
                    breaks += data[np.uintp(at)] == LF
                    at += 1
                if at == size:
                    return at, BAD_QUOTE if final else UNFINISHED, 0
                at += 1
            if at < size and not stoppers[data[at]]:
                return at, BAD_QUOTE, 0
        while at < size and not stoppers[data[np.uintp(at)]]:
            at += 1
        if not final and (at == size or (at == size - 1 and data[at] == CR)):  # LF may follow
            return at, UNFINISHED, 0
        if at == size or data[at] != delimiter:
            return at, width, breaks
        at, width = at + 1, width + 1


@kernel
def _scan(
    data: Array,
    at: int,
    final: bool,
    delimiter: int,
    quote: int,
    stoppers: Array,
    line: int,
    found: Array,
) -> tuple[int, int, int]:
    count = 0
    while at < len(data) and count < len(found):
        stop, width, breaks = _read_row(data, at, final, delimiter, quote, stoppers)
        if stop - at > MAX_BYTES:
            width, breaks = BAD_QUOTE, 0  # unless its first line is too long by itself
        if width < 0:  # a malformed row is one line, so that it cannot swallow the next
            stop = at
            while stop < len(data) and data[stop] != LF and data[stop] != CR:
                stop += 1
            if stop - at > MAX_BYTES:
                width = OVERSIZE
            elif width == UNFINISHED or (stop + 1 >= len(data) and not final):
                break
        found[count, 0], found[count, 1], found[count, 2], found[count, 3] = at, stop, width, line
        found[count, 4] = breaks
        count, line = count + 1, line + 1 + breaks
        at = stop + 1 + (stop + 1 < len(data) and data[stop] == CR and data[stop + 1] == LF)
    return count, min(at, len(data)), line

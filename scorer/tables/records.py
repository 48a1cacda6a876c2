"""Find where a text file's rows begin and end, and which of them are malformed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array, read_only
from scorer.compute.kernels import inlined, kernel
from scorer.tables.reader import MAX_BYTES
from scorer.tables.search import find_any

LF, CR, QUOTE, BACKSLASH = b'\n\r"\\'
NONE = 256  # This stands in for a delimiter or quote that is not used: no byte equals it.
# These stand in for a row's number of cells.
BAD_QUOTE, OVERSIZE, UNFINISHED = -1, -2, -3


class Marks(NamedTuple):
    """The bytes that have a meaning within a row. With none, a row is a line."""

    delimiter: int = NONE
    quote: int = NONE
    escape: int = NONE  # Inside quotes, it takes the meaning from a quote or escape after it.


class Records(NamedTuple):
    """Some rows of a block. Each array has an entry for each row."""

    data: bytes
    bounds: Array  # Where the row starts, and where it stops before its line end.
    widths: Array  # How many cells it has.
    lines: Array  # The line on which it starts, counting from 1.
    breaks: Array  # How many line ends it has inside quotes.
    progress: float


def scan(
    blocks: Iterator[tuple[bytes, float]], marks: Marks, line: int, most: int
) -> Iterator[Records]:
    """Cut blocks into rows, `most` at a time, from line number `line`. The last block is empty."""
    pending: list[bytes] = []
    pending_size = 0
    enough = 0
    for block, progress in blocks:
        pending.append(block)
        pending_size += len(block)
        is_last = not block
        if pending_size < enough and not is_last:
            continue
        data = b"".join(pending)
        at = 0
        count = most
        doomed = 0
        while count == most:
            found = np.empty((most, 5), np.int64)
            count, at, line, doomed = _scan(
                read_only(data), at, is_last, *marks, line, doomed, found
            )
            if count:
                widths, lines, breaks = found[:count, 2:].T
                yield Records(data, found[:count, :2], widths, lines, breaks, progress)
        pending = [data[at:]]
        pending_size = len(data) - at
        # An unfinished row is scanned again only once it has doubled, which keeps the time linear.
        enough = min(2 * pending_size, MAX_BYTES)


@inlined
def _read_row(
    data: Array, at: int, is_last: bool, delimiter: int, quote: int, escape: int
) -> tuple[int, int, int]:
    """Return where a row stops, its width, and the line breaks inside it."""
    size = len(data)
    separator = LF if delimiter == NONE else delimiter
    in_quotes = LF if escape == NONE else escape
    width = 1
    breaks = 0
    while True:
        if at < size and data[at] == quote:
            # A doubled quote closes the cell and opens it again.
            while at < size and data[at] == quote:
                at = find_any(data, at + 1, quote, LF, in_quotes)
                while at < size and data[at] != quote:
                    if data[at] == LF:
                        breaks += 1
                    elif at + 1 < size and data[at + 1] in (quote, escape):
                        at += 1
                    at = find_any(data, at + 1, quote, LF, in_quotes)
                if at == size:
                    return at, BAD_QUOTE if is_last else UNFINISHED, 0
                at += 1
            if at < size and data[at] not in (separator, LF, CR):
                return at, BAD_QUOTE, 0
        else:
            at = find_any(data, at, separator, LF, CR)
        # The next block may carry on the cell, or have the LF of a CR LF.
        if not is_last and (at == size or (at == size - 1 and data[at] == CR)):
            return at, UNFINISHED, 0
        if at == size or data[at] != delimiter:
            return at, width, breaks
        at += 1
        width += 1


@kernel
def _scan(
    data: Array,
    at: int,
    is_last: bool,
    delimiter: int,
    quote: int,
    escape: int,
    line: int,
    doomed: int,
    found: Array,
) -> tuple[int, int, int, int]:
    """Fill `found` with rows. Return their count, the next position and line, and `doomed`.

    A row that is inside quotes at a line end before `doomed` is malformed: an earlier row was
    there too, and went on to fail at `doomed`. Following each again would take quadratic time.
    """
    count = 0
    while at < len(data) and count < len(found):
        line_end = find_any(data, at, LF, LF, CR) if at < doomed else doomed
        if line_end < doomed:
            stop, width, breaks = _read_row(data[:line_end], at, True, delimiter, quote, escape)
        else:
            stop, width, breaks = _read_row(data, at, is_last, delimiter, quote, escape)
        if stop - at > MAX_BYTES:
            # A quote was left open, unless the first line is too long by itself.
            width = BAD_QUOTE
            breaks = 0
        if width == BAD_QUOTE:
            doomed = max(doomed, stop)
        if width < 0:
            # A malformed row is one line, so that it cannot swallow the next.
            stop = find_any(data, at, LF, LF, CR)
            if stop - at > MAX_BYTES:
                width = OVERSIZE
            elif width == UNFINISHED or (stop + 1 >= len(data) and not is_last):
                break
        found[count, 0] = at
        found[count, 1] = stop
        found[count, 2] = width
        found[count, 3] = line
        found[count, 4] = breaks
        count += 1
        line += 1 + breaks
        ends_in_two_bytes = stop + 1 < len(data) and data[stop] == CR and data[stop + 1] == LF
        at = stop + 2 if ends_in_two_bytes else stop + 1
    return count, min(at, len(data)), line, doomed

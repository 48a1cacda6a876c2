"""Find where a text file's rows begin and end, and which of them are malformed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from scorer.compute.arrays import Array, read_only
from scorer.compute.kernels import inlined, kernel
from scorer.tables.reader import MAX_BYTES

LF, CR, QUOTE, BACKSLASH = b'\n\r"\\'
NONE = 256  # This stands in for a delimiter or quote that is not used: no byte equals it.
# These stand in for a row's number of cells.
BAD_QUOTE, OVERSIZE, UNFINISHED = -1, -2, -3

LANES = 32  # Vector instructions compare this many bytes at once.


class Marks(NamedTuple):
    """The bytes that have a meaning within a row. With none, a row is a line."""

    delimiter: int = NONE
    quote: int = NONE
    escape: int = NONE  # Inside quotes, it makes the next quote or escape an ordinary byte.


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
    next_scan_size = 0
    for block, progress in blocks:
        pending.append(block)
        pending_size += len(block)
        is_last = not block
        if pending_size < next_scan_size and not is_last:
            continue
        data = b"".join(pending)
        at = 0
        count = most
        bad_until = 0
        while count == most:
            found = np.empty((most, 5), np.int64)
            count, at, line, bad_until = _scan(
                read_only(data), at, is_last, *marks, line, bad_until, found
            )
            if count:
                widths, lines, breaks = found[:count, 2:].T
                yield Records(data, found[:count, :2], widths, lines, breaks, progress)
        pending = [data[at:]]
        pending_size = len(data) - at
        # An unfinished row is scanned again only once it has doubled, which keeps the time linear.
        next_scan_size = min(2 * pending_size, MAX_BYTES)


@inlined
def find_any(data: Array, at: int, first: int, second: int, third: int) -> int:
    """Return the next position of any of three bytes, as `memchr` does for one, or the end."""
    while at + LANES <= len(data):
        lane = _first_matching_lane(data, at, first, second, third)
        at += lane
        if lane < LANES:
            return at
    while at < len(data) and data[np.uintp(at)] not in (first, second, third):
        at += 1
    return at


@intrinsic  # type: ignore[untyped-decorator]
def _first_matching_lane(
    _typing: Any, data: Any, at: Any, first: Any, second: Any, third: Any
) -> Any:
    """Compare `LANES` bytes at once. Numba does not vectorize a loop that can stop early."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, position, *wanted_bytes = arguments
        byte_type = ir.IntType(8)
        vector_type = ir.VectorType(byte_type, LANES)
        array = context.make_array(signature.args[0])(context, builder, array_value)
        address = builder.bitcast(builder.gep(array.data, [position]), vector_type.as_pointer())
        loaded = builder.load(address, align=1)

        mask_type = ir.IntType(LANES)
        mask = mask_type(0)
        for wanted in wanted_bytes:
            repeated = vector_type(None)
            for lane in range(LANES):
                byte = builder.trunc(wanted, byte_type)
                repeated = builder.insert_element(repeated, byte, ir.IntType(32)(lane))
            equal = builder.icmp_unsigned("==", loaded, repeated)
            mask = builder.or_(mask, builder.bitcast(equal, mask_type))
        # The count of trailing zeros is `LANES` if nothing matched.
        return builder.zext(builder.cttz(mask, ir.IntType(1)(0)), ir.IntType(64))

    return numba.int64(data, numba.int64, numba.int64, numba.int64, numba.int64), generate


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
    bad_until: int,
    found: Array,
) -> tuple[int, int, int, int]:
    """Fill `found` with rows. Return their count, the next position and line, and `bad_until`.

    `bad_until` is where the last unclosed quote was found to be malformed. A later row that is
    inside quotes at a line end before there would fail in the same way, so it is not followed
    beyond its first line. That keeps the time linear.
    """
    count = 0
    while at < len(data) and count < len(found):
        line_end = find_any(data, at, LF, LF, CR) if at < bad_until else bad_until
        if line_end < bad_until:
            stop, width, breaks = _read_row(data[:line_end], at, True, delimiter, quote, escape)
        else:
            stop, width, breaks = _read_row(data, at, is_last, delimiter, quote, escape)
        if stop - at > MAX_BYTES:
            # A quote was left open, unless the first line is too long by itself.
            width = BAD_QUOTE
            breaks = 0
        if width == BAD_QUOTE:
            bad_until = max(bad_until, stop)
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
    return count, min(at, len(data)), line, bad_until

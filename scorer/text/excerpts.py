"""Shorten a long text to its start and its end, so that the rest need not be tokenized."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, string_array, to_arrow
from scorer.compute.kernels import inlined, kernel

SPACE = ord(" ")  # A byte of at most this value is white space or a control character.
LONGEST_WORD = 24  # A cut moves by fewer bytes than this, to fall between two words.


def excerpts(texts: pa.Array, size: int) -> pa.Array:
    """Replace each text of more than `size` bytes by about its first and last `size // 2`.

    A space joins the two.
    """
    data, starts, stops = byte_ranges(texts)
    sizes = stops - starts
    if sizes.max(initial=0) <= size:
        return texts
    kept = np.empty(np.minimum(sizes, size + 1).sum(), np.uint8)
    offsets = np.zeros(len(texts) + 1, np.int64)
    _copy_ends(data, starts, stops, size, kept, offsets)
    return string_array(kept, offsets)


def without_long(texts: pa.Array, size: int) -> pa.Array:
    """Replace each text of more than `size` bytes by a null."""
    _, starts, stops = byte_ranges(texts)
    is_short = stops - starts <= size
    return texts if is_short.all() else texts.take(to_arrow(np.arange(len(texts)), is_short))


@inlined
def _boundary(data: Array, cut: int, limit: int, step: int) -> int:
    """Move a cut toward `limit`: to white space if that is near, or else to a character's start."""
    for distance in range(min(LONGEST_WORD, abs(limit - cut))):
        if data[cut + step * distance] <= SPACE:
            return cut + step * distance
    while cut != limit and data[cut] & 0xC0 == 0x80:  # This byte continues a UTF-8 character.
        cut += step
    return cut


@inlined
def _append(data: Array, start: int, stop: int, kept: Array, used: int) -> int:
    for at in range(stop - start):
        kept[np.uintp(used + at)] = data[np.uintp(start + at)]
    return used + stop - start


@kernel
def _copy_ends(
    data: Array, starts: Array, stops: Array, size: int, kept: Array, offsets: Array
) -> None:
    used = 0
    for row in range(len(starts)):
        start, stop = starts[row], stops[row]
        if stop - start > size:
            used = _append(data, start, _boundary(data, start + size // 2, start, -1), kept, used)
            kept[used] = SPACE
            used += 1
            start = _boundary(data, stop - size // 2, stop, 1)
        used = _append(data, start, stop, kept, used)
        offsets[row + 1] = used

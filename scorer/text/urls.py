"""Take links out of texts."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, spanned, string_array
from scorer.compute.kernels import inlined, kernel

URL = r"(?i)(https?://|www\.)[^\t\n\f\r ]+"  # The kernel finds what this pattern does in bytes.
OPENINGS = np.frombuffer(b"http://\0https://\0www.\0", np.uint8)  # A zero ends each opening.
SPACE, TAB, LINE_FEED, FORM_FEED, RETURN = b" \t\n\f\r"
A, H, T, W = b"ahtw"
LOWER_CASE = 32  # Setting this bit turns an ASCII capital into a small letter.


def without_urls(texts: pa.Array) -> pa.Array:
    """Replace each link by a space."""
    data, starts, stops = byte_ranges(texts)
    kept, offsets = np.empty(spanned(starts, stops), np.uint8), np.zeros(len(texts) + 1, np.int64)
    _copy_without_urls(data, starts, stops, kept, offsets)
    return string_array(kept, offsets)


@inlined
def _ends_link(byte: int) -> bool:
    return byte in (SPACE, TAB, LINE_FEED, FORM_FEED, RETURN)


@inlined
def _link_end(data: Array, start: int, stop: int) -> int:
    """Return where the link at `start` ends, or `start` if there is none."""
    at, matches = start, True
    for wanted in OPENINGS:
        if wanted:
            ignored_bit = LOWER_CASE if wanted >= A else 0
            matches = matches and at < stop and data[at] | ignored_bit == wanted
            at += 1
        elif matches and at < stop and not _ends_link(data[at]):
            while at < stop and not _ends_link(data[at]):
                at += 1
            return at
        else:
            at, matches = start, True
    return start


@kernel
def _copy_without_urls(
    data: Array, starts: Array, stops: Array, kept: Array, offsets: Array
) -> None:
    used = 0
    for row in range(len(starts)):
        at, stop = starts[row], stops[row]
        while at < stop:
            kept[np.uintp(used)] = byte = data[np.uintp(at)]
            first = byte | LOWER_CASE
            second = data[np.uintp(min(at + 1, stop - 1))] | LOWER_CASE
            end = at
            if ((first == H) & (second == T)) | ((first == W) & (second == W)):
                end = _link_end(data, at, stop)
                kept[used] = SPACE if end > at else byte
            at = max(end, at + 1)
            used += 1
        offsets[row + 1] = used

"""Take links out of texts."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, spanned, string_array
from scorer.compute.kernels import inlined, kernel

URL = r"(?i)(https?://|www\.)[^\t\n\f\r ]+"  # what the kernel finds, as a pattern on bytes
OPENINGS = np.frombuffer(b"http://\0https://\0www.\0", np.uint8)


def without_urls(texts: pa.Array) -> pa.Array:
    """Replace each link by a space."""
    data, starts, stops = byte_ranges(texts)
    kept, offsets = np.empty(spanned(starts, stops), np.uint8), np.zeros(len(texts) + 1, np.int64)
    _copy_rest(data, starts, stops, kept, offsets)
    return string_array(kept, offsets)


@inlined
def _ends_link(byte: int) -> bool:
    return byte == 32 or byte == 9 or byte == 10 or byte == 12 or byte == 13


@inlined
def _link_end(data: Array, start: int, stop: int) -> int:
    """Return where the link at `start` ends, or `start` if there is none."""
    at, matches = start, True
    for wanted in OPENINGS:
        if wanted:
            matches = matches and at < stop and data[at] | 32 * (wanted >= 97) == wanted
            at += 1
        elif matches and at < stop and not _ends_link(data[at]):
            while at < stop and not _ends_link(data[at]):
                at += 1
            return at
        else:
            at, matches = start, True
    return start


@kernel
def _copy_rest(data: Array, starts: Array, stops: Array, kept: Array, offsets: Array) -> None:
    used = 0
    for row in range(len(starts)):
        at, stop = starts[row], stops[row]
        while at < stop:
            kept[np.uintp(used)] = byte = data[np.uintp(at)]
            second, end = data[np.uintp(min(at + 1, stop - 1))] | 32, at
            if ((byte | 32 == 104) & (second == 116)) | (
                (byte | 32 == 119) & (second == 119)
            ):  # ht, ww
                end = _link_end(data, at, stop)
                kept[used] = 32 if end > at else byte
            at, used = max(end, at + 1), used + 1
        offsets[row + 1] = used

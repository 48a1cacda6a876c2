"""Decode UTF-8 and fold it through the character table, straight from Arrow's buffers."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, ByteRanges
from scorer.compute.kernels import inlined, kernel
from scorer.text.characters import (
    CLASS_SHIFT,
    EXPANDS,
    KIND_SHIFT,
    LETTER,
    MARK,
    POINT_MASK,
    SPACE,
    Lookup,
)

BLANK = ord(" ")
MAX_BYTES = 2**20  # The most that is read of one text. Tokenizing takes 20 times that in memory.
GROUP = 8  # Bytes of ASCII are folded this many at a time.
MAX_REORDER = 30  # Unicode's stream-safe limit on a run of marks keeps the time linear.


def decoded(texts: pa.Array, keep_end: bool = False) -> list[str]:
    """Return as much of each text as a model reads, for a library that needs Python strings."""
    read = slice(-MAX_BYTES, None) if keep_end else slice(MAX_BYTES)
    values = texts.cast(pa.large_binary()).to_pylist()
    return [(value or b"")[read].decode(errors="replace") for value in values]


@inlined
def _decode(data: Array, at: int, stop: int) -> tuple[int, int]:
    """Return a multi-byte character and its size. An invalid byte reads as a space."""
    lead = np.int64(data[np.uintp(at)])
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if lead < 0xC2 or lead > 0xF4 or at + size > stop:
        return BLANK, 1
    point = lead & (0x7F >> size)
    for position in range(at + 1, at + size):
        byte = data[np.uintp(position)]
        if byte & 0xC0 != 0x80:
            return BLANK, 1
        point = point << 6 | byte & 0x3F
    if point > 0x10FFFF or (size > 2 and point < (0x800 if size == 3 else 0x10000)):
        return BLANK, 1
    return int(point), size


@inlined
def _append(folded: Array, used: int, entry: int) -> int:
    """Add a character. A combining mark goes in canonical order, and is dropped after a space."""
    at = used
    if entry >> KIND_SHIFT & 7 == MARK:
        before = folded[used - 1] >> KIND_SHIFT & 7
        if before == SPACE:
            return used
        if before & LETTER == LETTER:
            entry |= LETTER << KIND_SHIFT
        while used - at < MAX_REORDER and 0 < entry >> CLASS_SHIFT < folded[at - 1] >> CLASS_SHIFT:
            folded[at] = folded[at - 1]
            at -= 1
    folded[at] = entry
    return used + 1


@inlined
def _fold(
    data: Array,
    at: int,
    stop: int,
    entries: Array,
    expansions: Array,
    folded: Array,
    used: int,
    limit: int,
) -> int:
    """Fold one text onto `folded`. Return the new size, or -1 if it could pass `limit`."""
    while True:
        shift = used - at
        # ASCII folds one to one. A whole group is folded before it is checked, which spares a test
        # for each byte. If it was not all ASCII, the steps below write over it.
        while at + GROUP <= stop and data[np.uintp(at)] | data[np.uintp(at + GROUP - 1)] < 0x80:
            bits = 0
            for step in range(GROUP):
                byte = data[np.uintp(at + step)]
                folded[np.uintp(at + step + shift)] = entries[byte]
                bits |= byte
            if bits >= 0x80:
                break
            at += GROUP
        while at < stop and data[np.uintp(at)] < 0x80:
            folded[np.uintp(at + shift)] = entries[data[np.uintp(at)]]
            at += 1
        used = at + shift
        if at == stop:
            break
        point, size = _decode(data, at, stop)
        at += size
        entry = int(np.int64(entries[np.uintp(point)]))
        if not entry & EXPANDS << KIND_SHIFT:
            folded[np.uintp(used)] = entry
            used += 1
        elif entry >> KIND_SHIFT & 7 == MARK:
            used = _append(folded, used, entry)
        elif used + (entry >> CLASS_SHIFT) + stop - at > limit:
            return -1
        else:
            for step in range(entry >> CLASS_SHIFT):
                part = int(np.int64(expansions[(entry & POINT_MASK) + step]))
                used = _append(folded, used, part)
    return used


@kernel
def fold_texts(
    texts: ByteRanges, keep_end: bool, lookup: Lookup, folded: Array, offsets: Array, cut: Array
) -> int:
    """Fold as many texts as fit, and return how many that is.

    `folded` gets table entries, with a space before each text and two after the last, and `offsets`
    gets the places of those spaces. `cut` marks the texts that are longer than MAX_BYTES.
    """
    data, starts, stops = texts
    entries, expansions = lookup
    limit, done = len(folded) - 2, 0
    offsets[0] = 0
    for row in range(min(len(starts), len(offsets) - 1)):
        size, used = min(stops[row] - starts[row], MAX_BYTES), offsets[row]
        if used + 1 + size > limit:
            break
        start = stops[row] - size if keep_end else starts[row]
        folded[used] = SPACE
        used = _fold(data, start, start + size, entries, expansions, folded, used + 1, limit)
        if used < 0:
            break
        offsets[row + 1] = used
        cut[row] = stops[row] - starts[row] > size
        done = row + 1
    folded[offsets[done]] = folded[offsets[done] + 1] = SPACE
    return done

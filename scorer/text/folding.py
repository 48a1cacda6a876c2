"""Decode UTF-8 and fold it through the character table, straight from Arrow's buffers."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, byte_ranges
from scorer.kernels import inlined, kernel
from scorer.text.characters import (
    CLASS_SHIFT,
    EXPANDS,
    KIND_SHIFT,
    LETTER,
    MARK,
    POINT_MASK,
    SPACE,
    Characters,
)

BLANK = ord(" ")
MAX_BYTES = 2**20  # of one text; tokenizing takes 20 times that in memory
MAX_GROWTH = 6  # U+FDFA has 3 bytes and folds to 18 characters
MAX_REORDER = 30  # Unicode's stream-safe limit on a run of marks; it keeps the time linear


class Folded(NamedTuple):
    characters: Array  # table entries: a space before each text, and two after the last
    offsets: Array  # where the space before each text is, and the one after the last
    cut: Array  # per text: it is longer than MAX_BYTES


def fold_texts(texts: pa.Array, characters: Characters, keep_end: bool = False) -> Folded:
    data, starts, stops = byte_ranges(texts)
    cut = stops - starts > MAX_BYTES
    if keep_end:
        starts = np.maximum(starts, stops - MAX_BYTES)
    else:
        stops = np.minimum(stops, starts + MAX_BYTES)
    size = int((stops - starts).sum()) + len(starts) + 2
    offsets = np.zeros(len(starts) + 1, np.int64)
    for room in (size + 256, size * MAX_GROWTH):
        folded = np.empty(room, np.uint32)
        if _fold_all(data, starts, stops, *characters.lookup, room - size, folded, offsets):
            break
    return Folded(folded[: offsets[-1] + 2], offsets, cut)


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
    """Add a character. A mark needs a token to join, and goes in canonical order."""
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
        while at < stop and data[np.uintp(at)] < 0x80:  # ASCII folds one to one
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
def _fold_all(
    data: Array,
    starts: Array,
    stops: Array,
    entries: Array,
    expansions: Array,
    spare: int,
    folded: Array,
    offsets: Array,
) -> bool:
    used, limit = 0, spare
    for row in range(len(starts)):
        folded[used] = SPACE
        limit += 1 + stops[row] - starts[row]
        used = _fold(data, starts[row], stops[row], entries, expansions, folded, used + 1, limit)
        if used < 0:
            return False
        offsets[row + 1] = used
    folded[used] = folded[used + 1] = SPACE
    return True

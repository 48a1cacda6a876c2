"""Split texts into tokens and hash them, straight from Arrow's buffers."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, byte_ranges
from scorer.kernels import inlined, kernel
from scorer.text.characters import (
    APOSTROPHE,
    CLASS_SHIFT,
    EXPANDS,
    KIND_SHIFT,
    LETTER,
    MARK,
    POINT_MASK,
    SPACE,
    SYMBOL,
    Characters,
)

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
BLANK = 0x20  # the table's entry for a space
MAX_REORDER = 30  # Unicode's stream-safe limit on a run of marks; it keeps the time linear
MAX_BYTES = 2**20  # of one text; tokenizing takes 20 times that in memory
MAX_GROWTH = 6  # U+FDFA has 3 bytes and folds to 18 characters


class Tokens(NamedTuple):
    """The tokens of many texts, end to end."""

    characters: Array  # table entries of the folded texts, with a space after each text
    ends: Array  # where each token ends in `characters`
    keys: Array  # each token's 64-bit hash
    offsets: Array  # each text's first token, then the number of tokens
    cut: Array  # per text: it is longer than MAX_BYTES

    @property
    def blank(self) -> Array:
        blank: Array = self.offsets[1:] == self.offsets[:-1]
        return blank

    def spell(self, token: int) -> str:
        """Return a token's folded text."""
        entries = self.characters[self.ends[token - 1] if token else 0 : self.ends[token]]
        points = entries[entries >> KIND_SHIFT & 7 != SPACE] & POINT_MASK
        return points.astype("<u4").tobytes().decode("utf-32-le")


def split(texts: pa.Array, characters: Characters) -> Tokens:
    """Tokenize an Arrow array of strings. A null or blank text has no tokens."""
    data, starts, stops = byte_ranges(texts)
    cut = stops - starts > MAX_BYTES
    stops = np.minimum(stops, starts + MAX_BYTES)
    size = int((stops - starts).sum()) + len(starts) + 1
    offsets = np.zeros(len(starts) + 1, np.int64)
    for room in (size + 256, size * MAX_GROWTH):
        folded, ends = np.empty(room, np.uint32), np.empty(room, np.uint32)
        keys = np.empty(room, np.uint64)
        used = _split(
            data, starts, stops, *characters.lookup, room - size, folded, ends, keys, offsets
        )
        if used >= 0:
            break
    return Tokens(folded[:used], ends[: offsets[-1]], keys[: offsets[-1]], offsets, cut)


@inlined
def scramble(entry: int) -> np.uint64:
    """Return the pseudo-random number that stands for a character in every hash."""
    product = np.uint64(entry & POINT_MASK) * GOLDEN
    return product ^ (product >> np.uint64(32))


@inlined
def token_start(characters: Array, ends: Array, token: int) -> int:
    start = np.int64(ends[token - 1]) if token else 0
    while characters[start] >> KIND_SHIFT & 7 == SPACE:
        start += 1
    return int(start)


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
def _append(folded: Array, first: int, used: int, entry: int) -> int:
    """Add a character. A mark needs a token to join, and goes in canonical order."""
    at = used
    if entry >> KIND_SHIFT & 7 == MARK:
        before = folded[used - 1] >> KIND_SHIFT & 7 if used > first else SPACE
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
    first = used
    while at < stop:
        point = np.int64(data[np.uintp(at)])
        if point < 0x80:
            folded[np.uintp(used)] = entries[point]
            at, used = at + 1, used + 1
            continue
        point, size = _decode(data, at, stop)
        at += size
        entry = np.int64(entries[np.uintp(point)])
        if not entry & EXPANDS << KIND_SHIFT:
            folded[np.uintp(used)] = entry
            used += 1
        elif entry >> KIND_SHIFT & 7 == MARK:
            used = _append(folded, first, used, entry)
        elif used + (entry >> CLASS_SHIFT) + stop - at > limit:
            return -1
        else:
            for step in range(entry >> CLASS_SHIFT):
                part = np.int64(expansions[(entry & POINT_MASK) + step])
                used = _append(folded, first, used, part)
    folded[used] = BLANK
    return used + 1


@inlined
def _hash_tokens(folded: Array, first: int, used: int, ends: Array, keys: Array, count: int) -> int:
    """Append one folded text's tokens, and return the new count.

    Where a word ends cannot be predicted, so the loop does not branch on it: it always writes
    the current token, and moves to the next by arithmetic.
    """
    before, key = SPACE, np.uint64(0)
    for at in range(first, used):
        entry = folded[np.uintp(at)]
        kind = entry >> KIND_SHIFT & 7
        if kind == APOSTROPHE:
            inside = before & folded[at + 1] >> KIND_SHIFT & LETTER == LETTER
            kind = LETTER if inside else SYMBOL
        joined = ((kind & before) >> 1 | kind >> 2) & 1
        keys[np.uintp(count)], ends[np.uintp(count)] = key, at
        count += before & 1 & ~joined
        key = (key & np.uint64(-joined)) * np.uint64(9) + scramble(entry)
        before = kind
    return count


@kernel
def _split(
    data: Array,
    starts: Array,
    stops: Array,
    entries: Array,
    expansions: Array,
    spare: int,
    folded: Array,
    ends: Array,
    keys: Array,
    offsets: Array,
) -> int:
    used, count, limit = 0, 0, spare
    for row in range(len(starts)):
        first = used
        limit += stops[row] - starts[row]
        used = _fold(data, starts[row], stops[row], entries, expansions, folded, used, limit)
        if used < 0:
            break
        limit += 1
        count = _hash_tokens(folded, first, used, ends, keys, count)
        offsets[row + 1] = count
    return used

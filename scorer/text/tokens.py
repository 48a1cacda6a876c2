"""Split texts into tokens, and hash them."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, spanned
from scorer.compute.kernels import BLOCK, inlined, kernel
from scorer.text.characters import (
    CODE_POINTS,
    KIND_SHIFT,
    MARK,
    MAX_GROWTH,
    POINT_MASK,
    SPACE,
    SYMBOL,
    Characters,
)
from scorer.text.folding import MAX_BYTES, fold_texts

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
APOSTROPHE = ord("'") | SYMBOL << KIND_SHIFT  # a letter between letters, and otherwise a symbol


class Tokens(NamedTuple):
    """The tokens of many texts, end to end."""

    characters: Array  # table entries, with a space before each text
    ends: Array  # where each token ends in `characters`
    keys: Array  # each token's 64-bit hash
    offsets: Array  # each text's first token, then the number of tokens
    cut: Array  # per text: only its start was read

    @property
    def blank(self) -> Array:
        blank: Array = self.offsets[1:] == self.offsets[:-1]
        return blank

    def spell(self, token: int) -> str:
        """Return a token's folded text."""
        entries = self.characters[self.ends[token - 1] if token else 0 : self.ends[token]]
        points = entries[entries != SPACE] & POINT_MASK
        return str(points.astype("<u4").tobytes(), "utf-32-le")


def split(
    texts: pa.Array, characters: Characters, deleted: str = "", keep_end: bool = False
) -> Tokens:
    """Tokenize an Arrow array of strings. A null or blank text has no tokens."""
    ranges, rows = byte_ranges(texts), len(texts)
    offsets, cut = np.empty(rows + 1, np.int64), np.empty(rows, np.bool_)
    size = min(spanned(*ranges[1:]), rows * MAX_BYTES) + rows + 2
    for room in (size + 64, size * MAX_GROWTH):
        folded, ends, keys = (
            np.empty(room, np.uint32),
            np.empty(room, np.uint32),
            np.empty(room + 2 * BLOCK, np.uint64),
        )
        table = *characters.lookup, marked(deleted)
        if tokenize(*ranges, keep_end, *table, folded, ends, keys, offsets, cut) == rows:
            break
    count = offsets[-1]
    return Tokens(
        folded[: ends[count - 1] if count else 0], ends[:count], keys[:count], offsets, cut
    )


@cache
def marked(characters: str) -> Array:
    marks = np.zeros(CODE_POINTS if characters else 0, bool)
    marks[list(map(ord, characters))] = True
    return marks


def ranks(values: Array, limits: Array) -> Array:
    """Count the values below each limit. Both are sorted, so one pass does it."""
    counts = np.empty(len(limits), np.int64)
    count_below(values, limits, counts)
    return counts


@inlined
def scramble(entry: int) -> np.uint64:
    """Return the number that stands for a character in every hash: (point + 2^21) * GOLDEN."""
    return np.uint64(entry & (POINT_MASK | SYMBOL << KIND_SHIFT)) * GOLDEN


@inlined
def _rotate(value: np.uint64, bits: int) -> np.uint64:
    return value << np.uint64(bits & 63) | value >> np.uint64(-bits & 63)


@inlined
def token_start(characters: Array, ends: Array, token: int) -> int:
    start = np.int64(ends[token - 1]) if token else 0
    while characters[start] == SPACE:
        start += 1
    return int(start)


@inlined
def _kind(before: int, entry: int, after: int) -> int:
    return (entry | (entry == APOSTROPHE) * (before & after) & 2 << KIND_SHIFT) >> KIND_SHIFT


@kernel
def tokenize(
    data: Array,
    starts: Array,
    stops: Array,
    keep_end: bool,
    entries: Array,
    expansions: Array,
    deleted: Array,
    folded: Array,
    ends: Array,
    keys: Array,
    offsets: Array,
    cut: Array,
) -> int:
    """Fill the fields of `Tokens` for as many texts as fit `folded`, and return how many that is.

    `keys` needs room for 2 * BLOCK more than `folded`.
    """
    rows = fold_texts(data, starts, stops, keep_end, entries, expansions, folded, offsets, cut)
    bounds = offsets[: rows + 1]
    if len(deleted):
        _delete(deleted, folded, bounds)
    count = _hash_tokens(folded[: bounds[rows] + 2], ends, keys, keys[-2 * BLOCK :])
    for row in range(rows + 1):
        bounds[row] += 1
    count_below(ends[:count], bounds, bounds)
    return rows


@inlined
def _delete(deleted: Array, folded: Array, bounds: Array) -> None:
    """Take out the marked characters, each with its marks."""
    used, start, gone = 0, 0, False
    for row in range(1, len(bounds)):
        for at in range(start, bounds[row]):
            folded[np.uintp(used)] = entry = folded[np.uintp(at)]
            gone = gone if entry >> KIND_SHIFT & 7 == MARK else deleted[entry & POINT_MASK]
            used += not gone
        start, bounds[row] = bounds[row], used
    folded[used] = folded[used + 1] = SPACE


@kernel
def _hash_tokens(folded: Array, ends: Array, keys: Array, scratch: Array) -> int:
    """Write each token's end and key, and return the number of tokens.

    A key is the XOR of its scrambled characters, each rotated left by its distance from the end.
    So it follows from one running XOR, and no loop has to branch on where a word ends, which
    cannot be predicted. The first inner loop vectorizes; the second only accumulates.
    """
    terms, endings = scratch[:BLOCK], scratch[BLOCK:]
    count, running = 0, np.uint64(0)
    for start in range(1, len(folded) - 2, BLOCK):
        block = folded[start - 1 : start + BLOCK + 2]
        for at in range(len(block) - 3):
            this = _kind(block[at], block[at + 1], block[at + 2])
            following = _kind(block[at + 1], block[at + 2], block[at + 3])
            terms[at] = _rotate(scramble(block[at + 1]), -start - at)
            endings[at] = this & ~((this & following) >> 1 | following >> 2) & 1
        for at in range(len(block) - 3):
            running ^= terms[at]
            keys[np.uintp(count)], ends[np.uintp(count)] = running, start + at + 1
            count += int(np.int64(endings[at]))
    running = np.uint64(0)
    for token in range(count):
        keys[token], running = _rotate(keys[token] ^ running, ends[token] - 1), keys[token]
    return count


@kernel
def count_below(values: Array, limits: Array, counts: Array) -> None:
    count = 0
    for at in range(len(limits)):
        while count < len(values) and values[np.uintp(count)] < limits[at]:
            count += 1
        counts[at] = count

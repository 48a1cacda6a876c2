"""Split texts into tokens, and hash them."""

from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, ByteRanges, byte_ranges, pooled, spanned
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
    Lookup,
)
from scorer.text.folding import MAX_BYTES, fold_texts

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
APOSTROPHE = ord("'") | SYMBOL << KIND_SHIFT  # It counts as a letter between two letters.
SHARED_BYTES = 2**23  # The most text whose tokens are kept for other models.

# Kernels take the fields of `Tokens` as a plain tuple. Numba takes several times as long to
# dispatch on a named tuple, which is measurable when a single row is scored.
TokenArrays: TypeAlias = tuple[Array, Array, Array, Array, Array]


class Tokens(NamedTuple):
    """The tokens of many texts, end to end."""

    characters: Array  # Entries of the character table, with a space before each text.
    ends: Array  # Where each token ends in `characters`.
    keys: Array  # Each token's 64-bit hash.
    offsets: Array  # Each text's first token, and then the number of tokens.
    cut: Array  # Whether only part of each text was read.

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
        folded, ends = pooled(2 * room, np.uint32).reshape(2, room)
        keys = pooled(room + 2 * BLOCK, np.uint64)
        tokens = folded, ends, keys, offsets, cut
        if tokenize(ranges, keep_end, characters.lookup, character_mask(deleted), tokens) == rows:
            break
    count = offsets[-1]
    last_end = ends[count - 1] if count else 0
    return Tokens(folded[:last_end], ends[:count], keys[:count], offsets, cut)


class SharedTokens:
    """The tokens of one batch's texts, which are split once for all the models that read them."""

    def __init__(self) -> None:
        self._kept: list[tuple[pa.Array, Characters, Tokens]] = []

    def of(self, texts: pa.Array, characters: Characters) -> Tokens | None:
        """Return the texts' tokens, or None if they are too many to keep."""
        for kept_texts, kept_characters, tokens in self._kept:
            if kept_characters is characters and kept_texts.equals(texts):
                return tokens
        if texts.nbytes + sum(kept.nbytes for kept, _, _ in self._kept) > SHARED_BYTES:
            return None
        tokens = split(texts, characters)
        self._kept.append((texts, characters, tokens))
        return tokens


@cache
def character_mask(characters: str) -> Array:
    """Return a mask of these characters over all code points. It is empty if there are none."""
    marks = np.zeros(CODE_POINTS if characters else 0, bool)
    marks[list(map(ord, characters))] = True
    return marks


def counts_below(values: Array, limits: Array) -> Array:
    """Count the values below each limit. Both are sorted, so one pass does it."""
    counts = np.empty(len(limits), np.int64)
    _write_counts_below(values, limits, counts)
    return counts


@inlined
def character_hash(entry: int) -> np.uint64:
    """Return (code point + 2^21) * GOLDEN for an entry of the character table."""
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
    """Return a character's kind. An apostrophe continues a word if both its neighbours do."""
    continues = (entry == APOSTROPHE) * (before & after) & 2 << KIND_SHIFT
    return (entry | continues) >> KIND_SHIFT


@kernel
def tokenize(
    texts: ByteRanges, keep_end: bool, lookup: Lookup, deleted: Array, tokens: TokenArrays
) -> int:
    """Fill `tokens` with as many texts as fit its characters, and return how many that is.

    Its keys need room for 2 * BLOCK more items than its characters.
    """
    folded, ends, keys, offsets, cut = tokens
    rows = fold_texts(texts, keep_end, lookup, folded, offsets, cut)
    bounds = offsets[: rows + 1]
    if len(deleted):
        _delete(deleted, folded, bounds)
    count = _hash_tokens(folded[: bounds[rows] + 2], ends, keys, keys[-2 * BLOCK :])
    for row in range(rows + 1):
        bounds[row] += 1
    _write_counts_below(ends[:count], bounds, bounds)
    return rows


@kernel
def copy_keys(source: TokenArrays, first: int, target: TokenArrays) -> int:
    """Copy the keys of as many texts as `tokenize` could fit in `target`, and return how many.

    It starts at the row `first`. The characters, which are seldom needed, are not copied.
    """
    all_folded, all_ends, all_keys, all_offsets, all_cut = source
    folded, _, keys, offsets, cut = target
    first_token = all_offsets[first]
    origin = token_start(all_folded, all_ends, first_token) if first_token < len(all_keys) else 0
    rows = offsets[0] = 0
    for row in range(first, len(all_cut)):
        stop = all_offsets[row + 1]
        end = int(np.int64(all_ends[stop - 1])) - origin if stop > first_token else 0
        if end + rows + 3 > len(folded):
            break
        cut[rows] = all_cut[row]
        rows += 1
        offsets[rows] = stop - first_token
    for at in range(offsets[rows]):
        keys[np.uintp(at)] = all_keys[np.uintp(first_token + at)]
    return rows


@inlined
def _delete(deleted: Array, folded: Array, bounds: Array) -> None:
    """Remove the characters that `deleted` masks, along with their combining marks."""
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

    A key is the XOR of its characters' hashes, each rotated left by its distance from the end.
    This is a rolling hash (Buzhash), so every key follows from one running XOR, and no loop needs
    an unpredictable branch at a word's end. The first inner loop vectorizes.
    """
    terms, endings = scratch[:BLOCK], scratch[BLOCK:]
    count, running = 0, np.uint64(0)
    for start in range(1, len(folded) - 2, BLOCK):
        block = folded[start - 1 : start + BLOCK + 2]
        for at in range(len(block) - 3):
            this = _kind(block[at], block[at + 1], block[at + 2])
            following = _kind(block[at + 1], block[at + 2], block[at + 3])
            terms[at] = _rotate(character_hash(block[at + 1]), -start - at)
            # A token goes on if both characters continue a word, or if the next is a mark.
            goes_on = (this & following) >> 1 | following >> 2
            endings[at] = this & ~goes_on & 1
        for at in range(len(block) - 3):
            running ^= terms[at]
            keys[np.uintp(count)], ends[np.uintp(count)] = running, start + at + 1
            count += int(np.int64(endings[at]))
    running = np.uint64(0)
    for token in range(count):
        own = keys[token] ^ running
        running = keys[token]
        keys[token] = _rotate(own, ends[token] - 1)
    return count


@kernel
def _write_counts_below(values: Array, limits: Array, counts: Array) -> None:
    count = 0
    for at in range(len(limits)):
        while count < len(values) and values[np.uintp(count)] < limits[at]:
            count += 1
        counts[at] = count

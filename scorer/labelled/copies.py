"""Recognize texts that are copies of each other.

Texts are compared by their tokens, so case, spacing, invisible characters and the other things
that the tokenizer folds away never tell two of them apart.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, offsets_of
from scorer.compute.kernels import kernel
from scorer.text.characters import CODE_POINTS, POINT_MASK, current_characters
from scorer.text.columns import SLICE_BYTES, joined_slices
from scorer.text.tokens import GOLDEN, Tokens, split

BLANK = 0  # The hash of a text without tokens.
PUNCTUATION, NUMBERS = "P", "N"  # These are Unicode's general categories.


def copy_hashes(
    columns: Sequence[pa.Array], ignored: str = PUNCTUATION, ordered: bool = False
) -> Array:
    """Hash each row's tokens, except those whose Unicode category is among `ignored`.

    The order of the tokens counts only with `ordered`.
    """
    hashes = []
    for texts in joined_slices(columns, SLICE_BYTES):
        keys, offsets = _keys_without(split(texts, current_characters()), ignored)
        if ordered:
            positions = np.arange(len(keys)) - np.repeat(offsets[:-1], np.diff(offsets))
            keys = keys + positions.astype(np.uint64) * GOLDEN
        hashes.append(sum_by_text(mix_bits(keys), offsets))
    return np.concatenate(hashes)


def count_conflicts(columns: Sequence[pa.Array], targets: Array) -> int:
    """Count the texts whose copies do not all have the same target.

    Punctuation and word order can change a text's meaning, so here they tell texts apart.
    """
    hashes = copy_hashes(columns, ignored="", ordered=True)
    order = hashes.argsort()
    repeats = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]])
    earlier, later = order[repeats], order[repeats + 1]
    targets = targets.reshape(len(targets), -1)
    differs = (targets[earlier] != targets[later]).any(axis=1)
    return len(np.unique(hashes[later[differs]]))


def numbered(hashes: Array) -> Array:
    """Number the different hashes in the order of their first use."""
    # Arrow's `dictionary_encode` would take five times the memory.
    slots = np.zeros(2 ** (2 * len(hashes)).bit_length(), np.uint32)
    numbers = np.empty(len(hashes), np.int64)
    _number(hashes, slots, numbers)
    return numbers


@kernel
def _number(hashes: Array, slots: Array, numbers: Array) -> None:
    """`slots` is a hash table with linear probing. It holds each key's first row + 1, or 0."""
    mask, count = np.uint64(len(slots) - 1), 0
    for row, key in enumerate(hashes):
        slot = key & mask
        while slots[slot] and hashes[slots[slot] - 1] != key:
            slot = (slot + np.uint64(1)) & mask
        if slots[slot]:
            numbers[row] = numbers[slots[slot] - 1]
        else:
            slots[slot], numbers[row] = row + 1, count
            count += 1


def sum_by_text(keys: Array, offsets: Array) -> Array:
    """Add up the keys of each text's tokens, modulo 2^64."""
    sums = np.zeros(len(keys) + 1, np.uint64)
    np.cumsum(keys, out=sums[1:])
    return np.diff(sums[offsets])


def mix_bits(values: Array) -> Array:
    """Apply SplitMix64's finalizer, which turns similar numbers into unrelated ones."""
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    mixed: Array = values ^ values >> 31
    return mixed


def _keys_without(tokens: Tokens, categories: str) -> tuple[Array, Array]:
    """Drop the tokens of some Unicode categories, and return the keys and offsets of the rest.

    A text that consists only of such tokens keeps them all.
    """
    if not categories:
        return tokens.keys, tokens.offsets
    last_characters = tokens.characters[tokens.ends - 1] & POINT_MASK
    is_kept = ~_code_points_in(categories)[last_characters]
    has_none = np.diff(offsets_of(is_kept)[tokens.offsets]) == 0
    is_kept |= np.repeat(has_none, np.diff(tokens.offsets))
    return tokens.keys[is_kept], offsets_of(is_kept)[tokens.offsets]


@cache
def _code_points_in(categories: str) -> Array:
    """Flag the code points of some categories. Those past the second plane are never flagged."""
    points = range(0x20000)
    flags = np.zeros(CODE_POINTS, bool)
    flags[: len(points)] = [unicodedata.category(chr(point))[0] in categories for point in points]
    return flags

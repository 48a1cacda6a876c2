"""Polynomial hashes of the word n-grams of a text, and of the character n-grams of a word."""

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.kernels import inlined, kernel
from scorer.text.tokens import character_hash, token_start

EDGE = np.uint64(0xD6E8FEB86659FD93)  # It stands for the start and the end of a text or a word.
WORD_FACTOR = np.uint64(0xFF51AFD7ED558CCD)
CHARACTER_FACTOR = np.uint64(0xC4CEB9FE1A85EC53)
MAX_WORD = 40  # A longer token is a link, a code or noise, and has no character n-grams.


@inlined
def _write_ngrams(
    items: Array,
    start: int,
    count: int,
    factor: np.uint64,
    longest: int,
    out: Array,
    used: int,
) -> int:
    """Write the hash of every n-gram of 2 to `longest` items, and return the new size of `out`.

    EDGE counts as an item before the first and after the last. Each n-gram's hash is made from
    that of the n-gram which is one item shorter.
    """
    out[used] = EDGE * factor + items[start]
    for at in range(1, count):
        out[np.uintp(used + at)] = (
            items[np.uintp(start + at - 1)] * factor + items[np.uintp(start + at)]
        )
    out[used + count] = items[start + count - 1] * factor + EDGE
    shorter, used = used, used + count + 1
    for size in range(3, min(longest, count + 2) + 1):
        inner = count + 2 - size
        for at in range(inner):
            out[np.uintp(used + at)] = (
                out[np.uintp(shorter + at)] * factor + items[np.uintp(start + at + size - 2)]
            )
        out[used + inner] = out[shorter + inner] * factor + EDGE
        shorter, used = used, used + inner + 1
    return used


@kernel
def hash_word_ngrams(
    words: Array, bounds: Array, longest: int, keys: Array, offsets: Array
) -> None:
    """Write each text's hashes to `keys`, from `offsets[0]` on, and their end to `offsets`."""
    used = offsets[0]
    for row in range(len(bounds) - 1):
        start, count = bounds[row], bounds[row + 1] - bounds[row]
        if count and longest > 1:
            used = _write_ngrams(words, start, count, WORD_FACTOR, longest, keys, used)
        offsets[row + 1] = used


@kernel
def hash_character_ngrams(
    characters: Array,
    ends: Array,
    chosen: Array,
    longest: int,
    keys: Array,
    offsets: Array,
    word: Array,
) -> None:
    """Write each chosen token's hashes to `keys`, and their end to `offsets`.

    `word` is working memory for the hashes of one token's characters.
    """
    used = offsets[0]
    for at in range(len(chosen)):
        start = token_start(characters, ends, chosen[at])
        count = int(np.int64(ends[chosen[at]])) - start
        if 1 < count <= MAX_WORD and longest > 1:
            for step in range(count):
                word[step] = character_hash(characters[start + step])
            used = _write_ngrams(word, 0, count, CHARACTER_FACTOR, longest, keys, used)
        offsets[at + 1] = used

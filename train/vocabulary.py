"""Choose what a model knows, from its training rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scorer.train.recipe import Recipe

from scorer.arrays import Array, to_arrow
from scorer.text.characters import current_characters
from scorer.text.ngrams import NgramEncoder, phrase_keys, piece_keys
from scorer.text.tokens import Tokens, split

SAMPLE_BYTES = 2**27  # counting in more text than this costs memory and changes little
MAX_SPELLED = 200  # characters of a word; a longer one is not a word, and could be a whole text


class WordCounts(NamedTuple):
    tokens: Tokens
    examples: Array  # one token of each distinct word
    counts: Array


def count_words(texts: pa.Array) -> WordCounts:
    if texts.nbytes > SAMPLE_BYTES:
        kept = max(1, len(texts) * SAMPLE_BYTES // texts.nbytes)
        texts = texts.take(to_arrow(np.random.default_rng(0).permutation(len(texts))[:kept]))
    tokens = split(texts, current_characters())
    words = np.from_dlpack(to_arrow(tokens.keys).dictionary_encode().indices)
    counts = np.bincount(words)
    examples = np.empty(len(counts), np.int64)
    examples[words] = np.arange(len(words))
    # In order of key, not of appearance, so that a vocabulary never spells out a training text.
    order = np.argsort(tokens.keys[examples])
    return WordCounts(tokens, examples[order], counts[order])


def commonest(counts: Array, min_count: int, most: int) -> Array:
    """Return the positions of the largest counts, largest first."""
    enough = np.flatnonzero(counts >= min_count)
    return enough[np.argsort(-counts[enough], kind="stable")[:most]]


def build_ngrams(texts: pa.Array, recipe: Recipe, size: int) -> NgramEncoder:
    """Keep the commonest entries: words up to half of `size`, pieces a quarter, then phrases."""
    tokens, examples, counts = count_words(texts)
    spelled = map(tokens.spell, examples[commonest(counts, recipe.min_count, size // 2)])
    words = [word for word in spelled if len(word) <= MAX_SPELLED]

    keys, offsets = piece_keys(tokens, examples, recipe.max_piece)
    pieces, places = np.unique(keys, return_inverse=True)
    piece_counts = np.bincount(places, np.repeat(counts, np.diff(offsets)))
    pieces = pieces[commonest(piece_counts, recipe.min_count, size // 4)]

    phrases, counts = _count_repeats(phrase_keys(tokens, recipe.max_phrase)[0], recipe.min_count)
    phrases = phrases[commonest(counts, recipe.min_count, size - 1 - len(words) - len(pieces))]
    return NgramEncoder(
        current_characters(),
        words,
        phrases,
        pieces,
        recipe.max_phrase,
        recipe.max_piece,
    )


def _count_repeats(keys: Array, min_count: int) -> tuple[Array, Array]:
    """Count keys in place. Most phrases occur once, and are dropped before they take memory."""
    keys.sort()
    extra = min_count - 1
    later = keys[extra:]
    repeats, counts = np.unique(later[later == keys[: len(later)]], return_counts=True)
    return repeats, counts + extra

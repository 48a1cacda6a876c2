"""Pretrained word vectors, which tell a linear student or a small network which words are alike."""

import string
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings
from scorer.text.characters import current_characters
from scorer.text.ngrams import NgramEncoder
from scorer.text.tokens import split
from scorer.text.words import Rules, WordEncoder
from scorer.train.data.vocabulary import Corpus, commonest_words
from scorer.train.recipes.recipe import Recipe

MOST_WORDS = 20_000  # This many come from the texts, and as many from the encoder's vocabulary.
MIN_USES = 2
WIDTH = 128  # A word's vector has this many principal components of its embedding.
LENGTH = 2.0  # This is the vectors' mean length, where a word's own weight counts as 1.
NETWORK_SPREAD = 0.3  # The standard deviation of the entries of a network's vectors.
TINY = 1e-6
EMOJI = [*range(0x2600, 0x27C0), *range(0x2B50, 0x2B56), *range(0x1F300, 0x1FB00)]
# Our tokenizer reads each of these as one word, but an encoder's vocabulary has only their parts.
CONTRACTIONS = (
    "ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't shouldn't wasn't "
    "weren't won't wouldn't i'd i'll i'm i've it's let's that's there's they're we're what's you're"
)

Embed = Callable[[pa.Array], Array]  # It gives a vector for each of some words.


@dataclass(frozen=True)
class Lexicon:
    rows: dict[str, int]  # The row of each word in `vectors`. Row 0 is all zeros.
    vectors: Array
    public_words: list[str]  # These come from the encoder, so they reveal nothing of the texts.

    def extended(self, encoder: NgramEncoder, size: int) -> NgramEncoder:
        """Add the public words that a vocabulary lacks, until it has `size` entries."""
        known = set(encoder.words)
        missing = [word for word in self.public_words if word not in known]
        return replace(encoder, words=encoder.words + missing[: max(0, size - encoder.size)])

    def table(self, encoder: NgramEncoder) -> Array:
        """Return the vector of the padding id, and of each word's id."""
        return self.vectors[[0, *(self.rows.get(word, 0) for word in encoder.words)]]


def build_lexicon(corpus: Corpus, entries: list[str], embed: Embed) -> Lexicon | None:
    """Embed a corpus's commonest words, and the words among an encoder's vocabulary `entries`."""
    used = commonest_words(corpus.word_counts, MIN_USES, MOST_WORDS)
    if not used:
        return None
    public = list(islice(_words_among(entries, set("".join(used))), MOST_WORDS))
    words = list(dict.fromkeys(used + public))
    components = _principal_components(embed(from_strings(words)), WIDTH)
    vectors = components * LENGTH / np.linalg.norm(components, axis=1).mean().clip(TINY)
    rows = {word: row for row, word in enumerate(words, 1)}
    return Lexicon(rows, np.pad(vectors, [(1, 0), (0, 0)]), public)


def network_vocabulary(
    used: list[str], entries: list[str], embed: Embed, recipe: Recipe
) -> tuple[WordEncoder, Array]:
    """Return an encoder of the `used` words and of common `entries`, and a vector for each id.

    The vectors of the padding and of the unknown word are zeros.
    """
    alphabet = set("".join(used) + string.ascii_lowercase)
    public = list(islice(_words_among(entries, alphabet), recipe.network_words))
    words = list(dict.fromkeys(used + public + _emoji_and_contractions(entries)))
    components = _principal_components(embed(from_strings(words)), recipe.embedding)
    # Divide by the root of each deviation. Full whitening would magnify the small components'
    # noise, and none would let the large components drown them.
    halfway = components / np.sqrt(components.std(0) + TINY)
    vectors = halfway * NETWORK_SPREAD / (halfway.std() + TINY)
    rules = Rules(
        remove_urls=False,
        deleted="",
        dropped="",
        letters_only=False,
        stem=False,
        keep_unknown=True,
        keep_end=False,
        distinct=False,
        windows=None,
        excerpt=recipe.excerpt,
        skip_above=recipe.skip_above,
    )
    ids = np.arange(1, len(words) + 1, dtype=np.int32)
    encoder = WordEncoder(current_characters(), rules, words, words, ids)
    return encoder, np.pad(vectors, [(1, 1), (0, 0)]).astype(np.float32)


def public_entries(entries: list[str]) -> list[str]:
    """Add to an encoder's vocabulary the common tokens that it lacks, but can embed."""
    symbols = [chr(point) for point in EMOJI if is_pictograph(chr(point))]
    return entries + symbols + CONTRACTIONS.split()


def is_pictograph(word: str) -> bool:
    return unicodedata.category(word[0]) == "So"


def _emoji_and_contractions(entries: list[str]) -> list[str]:
    contractions = set(CONTRACTIONS.split())
    return [word for word in _single_tokens(entries) if is_pictograph(word) or word in contractions]


def _single_tokens(entries: list[str]) -> Iterator[str]:
    """Yield the different entries that are one token, as the tokenizer spells them."""
    tokens = split(from_strings(entries), current_characters())
    singles = tokens.offsets[:-1][np.diff(tokens.offsets) == 1]
    return iter(dict.fromkeys(map(tokens.spell, singles)))


def _words_among(entries: list[str], alphabet: set[str]) -> Iterator[str]:
    """Yield the different entries that are one token of letters from the alphabet."""
    words = _single_tokens(entries)
    return (word for word in words if word.isalpha() and alphabet.issuperset(word))


def _principal_components(embeddings: Array, count: int) -> Array:
    centered = embeddings - embeddings.mean(0)
    _, directions = np.linalg.eigh(centered.T @ centered)  # The largest variances come last.
    components: Array = centered @ directions[:, -count:]
    return components

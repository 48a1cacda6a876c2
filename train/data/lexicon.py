"""Word vectors from a sentence encoder, which tell a linear student which words are alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings
from scorer.text.characters import current_characters
from scorer.text.ngrams import NgramEncoder
from scorer.text.tokens import split
from scorer.train.data.vocabulary import Corpus, commonest_words

MOST_WORDS = 20_000  # This many come from the texts, and as many from the encoder's vocabulary.
MIN_USES = 2
WIDTH = 128  # A word's vector has this many principal components of its embedding.
LENGTH = 2.0  # This is the vectors' mean length, where a word's own weight counts as 1.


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


def build_lexicon(
    corpus: Corpus, entries: list[str], embed: Callable[[pa.Array], Array]
) -> Lexicon | None:
    """Embed a corpus's commonest words, and the words among an encoder's vocabulary `entries`."""
    used = commonest_words(corpus.word_counts, MIN_USES, MOST_WORDS)
    if not used:
        return None
    public = list(islice(_words_among(entries, set("".join(used))), MOST_WORDS))
    words = list(dict.fromkeys(used + public))
    vectors = _principal_components(embed(from_strings(words)))
    rows = {word: row for row, word in enumerate(words, 1)}
    return Lexicon(rows, np.pad(vectors, [(1, 0), (0, 0)]), public)


def _words_among(entries: list[str], alphabet: set[str]) -> Iterator[str]:
    """Yield the different entries that are one token of letters from the alphabet."""
    tokens = split(from_strings(entries), current_characters())
    seen = set()
    for token in tokens.offsets[:-1][np.diff(tokens.offsets) == 1]:
        word = tokens.spell(token)
        if word.isalpha() and alphabet.issuperset(word) and word not in seen:
            seen.add(word)
            yield word


def _principal_components(embeddings: Array) -> Array:
    centered = embeddings - embeddings.mean(0)
    _, directions = np.linalg.eigh(centered.T @ centered)  # The largest variances come last.
    components = centered @ directions[:, -WIDTH:]
    scaled: Array = components * LENGTH / np.linalg.norm(components, axis=1).mean().clip(1e-6)
    return scaled

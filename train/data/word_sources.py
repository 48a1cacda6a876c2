"""Where a lexicon's vectors come from: a sentence encoder, or files of word vectors."""

import unicodedata
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from scorer.compute.arrays import Array, from_strings
from scorer.labelled.splitting import Rows
from scorer.text.inputs import Inputs
from scorer.text.subwords import SubwordEncoder
from scorer.text.tokenizer import Tokenizer
from scorer.train.data.lexicon import (
    Embed,
    Lexicon,
    build_lexicon,
    is_pictograph,
    public_entries,
)
from scorer.train.data.preparation import Base
from scorer.train.data.vectors import log_coverage, mean_vectors, read_words
from scorer.train.data.vocabulary import Corpora


def lexicon_of(encoder: Base, rows: Rows, device: torch.device) -> Lexicon | None:
    """Have a sentence encoder embed the words of some rows, and those of its own vocabulary."""
    corpora = Corpora(rows)
    embed = partial(embed_texts, encoder, device=device)
    return build_lexicon(corpora.together(corpora.columns), _entries(encoder), embed)


def from_encoder(encoder: Base, device: torch.device) -> tuple[list[str], Embed]:
    """Return the entries of a sentence encoder's vocabulary, and a function that embeds words.

    Most encoders know no emoji, so one is embedded by its Unicode name.
    """

    def embed(words: pa.Array) -> Array:
        named = [
            unicodedata.name(word[0], word).lower() if is_pictograph(word) else word
            for word in words.to_pylist()
        ]
        return embed_texts(encoder, from_strings(named), device)

    return public_entries(_entries(encoder)), embed


def from_files(
    names: Sequence[str], used: list[str], common: int, seed: int
) -> tuple[list[str], Embed]:
    """Read files of word vectors: the `used` words, and the first `common` words of each file.

    Return the words that were found, and a function that embeds words.
    """
    files = read_words(names, set(used), common)
    entries = dict.fromkeys(word for file in files for word in file.found)
    log_coverage(sum(word in entries for word in used), len(used))
    return list(entries), lambda words: mean_vectors(files, words.to_pylist(), seed)


def embed_texts(encoder: Base, texts: pa.Array, device: torch.device) -> Array:
    assert encoder.tokenizer.of_embedded
    inputs = Inputs(Tokenizer(encoder.tokenizer.of_embedded.streams[:1]), [texts])
    [vectors] = encoder.embedder.embed(inputs, np.arange(len(texts)), device)
    return np.asarray(vectors)


def _entries(encoder: Base) -> list[str]:
    stream = encoder.tokenizer.embedded
    assert stream and isinstance(stream.encoder, SubwordEncoder)
    return stream.encoder.entries

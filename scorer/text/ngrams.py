"""A text as the set of its known words, phrases and word pieces.

A phrase is two or more tokens in a row; the start and the end of the text count as tokens. A
piece is a few characters in a row, from a word with a space on each side. Only unknown words give
pieces: export adds the weights of a known word's pieces to its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, from_strings
from scorer.kernels import inlined, kernel
from scorer.packing import pack, unpack, unpack_words
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded, merge_distinct
from scorer.text.index import Index
from scorer.text.tokens import Tokens, ranks, scramble, split, token_start

EDGE = np.uint64(0xD6E8FEB86659FD93)
PHRASE_FACTOR = np.uint64(0xFF51AFD7ED558CCD)
PIECE_FACTOR = np.uint64(0xC4CEB9FE1A85EC53)
MAX_WORD = 40  # a longer token is a link, a code or noise, and gives no pieces


@dataclass(frozen=True, eq=False)
class NgramEncoder:
    """Ids count from 1, through `words`, `phrases` and `pieces`."""

    characters: Characters
    words: list[str]
    phrases: Array  # keys
    pieces: Array
    max_phrase: int  # in tokens
    max_piece: int  # in characters
    lead: int = 0  # if not 0, only so many tokens are read, and they give no pieces

    @property
    def size(self) -> int:
        return 1 + len(self.words) + len(self.phrases) + len(self.pieces)

    @cached_property
    def word_tokens(self) -> Tokens:
        return split(from_strings(self.words), self.characters)

    @cached_property
    def index(self) -> Index:
        return Index(np.concatenate([self.word_tokens.keys, self.phrases, self.pieces]))

    def encode(self, texts: pa.Array, max_length: int) -> Encoded:
        """Give each text's distinct ids: words, then pieces, then phrases."""
        tokens = split(texts, self.characters)
        if self.lead:
            tokens = tokens.leading(self.lead)
        words = self.index.find(tokens.keys)
        unknown = np.flatnonzero(words == 0)
        pieces, piece_offsets = piece_keys(tokens, unknown, 1 if self.lead else self.max_piece)
        phrases, phrase_offsets = phrase_keys(tokens, self.max_phrase)

        unknown_offsets = ranks(unknown, tokens.offsets)
        parts = [
            (words, tokens.offsets),
            (self.index.find(pieces), piece_offsets[unknown_offsets]),
            (self.index.find(phrases), phrase_offsets),
        ]
        ids, offsets = merge_distinct(parts, self.size, max_length, tokens.cut)
        counts = (bounds[1:] - bounds[:-1] for bounds in (tokens.offsets, unknown_offsets))
        return Encoded(ids, offsets, tokens.blank, tokens.cut, *counts)

    def to_json(self) -> dict[str, Any]:
        return {
            "type": "ngrams",
            "max_phrase": self.max_phrase,
            "max_piece": self.max_piece,
            "lead": self.lead,
            "words": " ".join(self.words),
            "phrases": pack(self.phrases, "<u8"),
            "pieces": pack(self.pieces, "<u8"),
            "characters": self.characters.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            Characters.from_json(stored["characters"]),
            unpack_words(stored["words"]),
            unpack(stored["phrases"], "<u8"),
            unpack(stored["pieces"], "<u8"),
            stored["max_phrase"],
            stored["max_piece"],
            stored["lead"],
        )


def phrase_keys(tokens: Tokens, longest: int) -> tuple[Array, Array]:
    """Return the keys of all phrases, and where each text's begin."""
    keys = np.empty((len(tokens.keys) + len(tokens.offsets)) * (longest - 1), np.uint64)
    offsets = np.zeros(len(tokens.offsets), np.int64)
    if longest > 1:
        _phrase_keys(tokens.keys, tokens.offsets, longest, keys, offsets)
    return keys[: offsets[-1]], offsets


def piece_keys(tokens: Tokens, chosen: Array, longest: int) -> tuple[Array, Array]:
    """Return the keys of the chosen tokens' pieces, and where each token's begin."""
    keys = np.empty((len(tokens.characters) + len(chosen)) * (longest - 1), np.uint64)
    offsets = np.zeros(len(chosen) + 1, np.int64)
    if longest > 1:
        _piece_keys(
            tokens.characters,
            tokens.ends,
            chosen,
            longest,
            keys,
            offsets,
            np.empty(MAX_WORD, np.uint64),
        )
    return keys[: offsets[-1]], offsets


@inlined
def _write_runs(
    items: Array,
    start: int,
    count: int,
    edge: np.uint64,
    factor: np.uint64,
    longest: int,
    out: Array,
    used: int,
) -> int:
    """Hash every run of 2 to `longest` items, with `edge` before and after them all."""
    out[used] = edge * factor + items[start]
    for at in range(1, count):
        out[np.uintp(used + at)] = (
            items[np.uintp(start + at - 1)] * factor + items[np.uintp(start + at)]
        )
    out[used + count] = items[start + count - 1] * factor + edge
    shorter, used = used, used + count + 1
    for size in range(3, min(longest, count + 2) + 1):
        inner = count + 2 - size
        for at in range(inner):
            out[np.uintp(used + at)] = (
                out[np.uintp(shorter + at)] * factor + items[np.uintp(start + at + size - 2)]
            )
        out[used + inner] = out[shorter + inner] * factor + edge
        shorter, used = used, used + inner + 1
    return used


@kernel
def _phrase_keys(words: Array, bounds: Array, longest: int, keys: Array, offsets: Array) -> None:
    used = 0
    for row in range(len(bounds) - 1):
        start, count = bounds[row], bounds[row + 1] - bounds[row]
        if count:
            used = _write_runs(words, start, count, EDGE, PHRASE_FACTOR, longest, keys, used)
        offsets[row + 1] = used


@kernel
def _piece_keys(
    characters: Array,
    ends: Array,
    chosen: Array,
    longest: int,
    keys: Array,
    offsets: Array,
    word: Array,
) -> None:
    used = 0
    for at in range(len(chosen)):
        start = token_start(characters, ends, chosen[at])
        count = int(np.int64(ends[chosen[at]])) - start
        if 1 < count <= MAX_WORD:
            for step in range(count):
                word[step] = scramble(characters[start + step])
            used = _write_runs(word, 0, count, EDGE, PIECE_FACTOR, longest, keys, used)
        offsets[at + 1] = used

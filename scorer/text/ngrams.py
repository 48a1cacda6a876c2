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
from scorer.packing import pack, unpack
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded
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
        words = self.index.find(tokens.keys)
        unknown = np.flatnonzero(words == 0)
        pieces, piece_offsets = piece_keys(tokens, unknown, self.max_piece)
        phrases, phrase_offsets = phrase_keys(tokens, self.max_phrase)

        ids = np.empty(len(words) + len(pieces) + len(phrases) + 1, np.int32)
        offsets, cut = np.zeros(len(texts) + 1, np.int64), tokens.cut
        _merge_distinct(
            (words, self.index.find(pieces), self.index.find(phrases)),
            (tokens.offsets, piece_offsets[ranks(unknown, tokens.offsets)], phrase_offsets),
            max_length,
            np.zeros(self.size, np.uint8),
            ids,
            offsets,
            cut,
        )
        return Encoded(ids[: offsets[-1]], offsets, tokens.blank, cut)

    def to_json(self) -> dict[str, Any]:
        return {
            "type": "ngrams",
            "max_phrase": self.max_phrase,
            "max_piece": self.max_piece,
            "words": " ".join(self.words),
            "phrases": pack(self.phrases, "<u8"),
            "pieces": pack(self.pieces, "<u8"),
            "characters": self.characters.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            Characters.from_json(stored["characters"]),
            stored["words"].split(" ") if stored["words"] else [],
            unpack(stored["phrases"], "<u8"),
            unpack(stored["pieces"], "<u8"),
            stored["max_phrase"],
            stored["max_piece"],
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
        count = np.int64(ends[chosen[at]]) - start
        if 1 < count <= MAX_WORD:
            for step in range(count):
                word[step] = scramble(characters[start + step])
            used = _write_runs(word, 0, count, EDGE, PIECE_FACTOR, longest, keys, used)
        offsets[at + 1] = used


@kernel
def _merge_distinct(
    parts: tuple[Array, ...],
    bounds: tuple[Array, ...],
    max_length: int,
    seen: Array,
    ids: Array,
    offsets: Array,
    cut: Array,
) -> None:
    used = 0
    for row in range(len(cut)):
        start, stamp = used, row % 255 + 1
        if row and stamp == 1:
            for entry in range(len(seen)):
                seen[entry] = 0
        seen[0] = stamp
        for part in range(len(parts)):
            found = parts[part]
            for at in range(bounds[part][row], bounds[part][row + 1]):
                ids[np.uintp(used)] = entry = found[np.uintp(at)]
                used += seen[np.uint32(entry)] != stamp
                seen[np.uint32(entry)] = stamp
        if used > start + max_length:
            used, cut[row] = start + max_length, True
        offsets[row + 1] = used

"""A text as the set of its known words, phrases and word pieces.

A phrase is two or more tokens in a row; the start and the end of the text count as tokens. A
piece is a few characters in a row, from a word with a space on each side. Only unknown words give
pieces: export adds the weights of a known word's pieces to its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, from_strings, spanned
from scorer.compute.kernels import BLOCK, inlined, kernel
from scorer.compute.packing import pack, unpack, unpack_words
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded
from scorer.text.folding import MAX_BYTES, MAX_GROWTH
from scorer.text.index import Index, find_ids
from scorer.text.tokens import Tokens, marked, scramble, split, token_start, tokenize

EDGE = np.uint64(0xD6E8FEB86659FD93)
PHRASE_FACTOR = np.uint64(0xFF51AFD7ED558CCD)
PIECE_FACTOR = np.uint64(0xC4CEB9FE1A85EC53)
BLOCK_CHARACTERS = 2**16  # texts are encoded so many at a time, within the cache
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
    slice_bytes: ClassVar[int] = 2**22  # the index then stays in the cache for long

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
        (data, starts, stops), rows = byte_ranges(texts), len(texts)
        size = spanned(starts, stops) + rows + 64
        ids, seen = np.empty(2 * size, np.int32), np.zeros(self.size, np.uint8)
        counts, flags = np.zeros((3, rows + 1), np.int64), np.empty((2, rows), np.bool_)
        done, room = 0, min(size, BLOCK_CHARACTERS)
        while True:
            most = room * (self.max_phrase + 2 * self.max_piece)  # keys that a block can have
            done = _encode(
                data, starts, stops, *self._tables, max_length, done, seen, ids, counts, flags,
                np.empty((2, room), np.uint32),
                np.empty((5, room), np.int64),
                np.empty(most + 2 * BLOCK, np.uint64),
                np.empty(most, np.int32),
            )  # fmt: skip
            found = ids[: counts[0, done]]
            if done == rows:
                return Encoded(found, counts[0], flags[0], flags[1], counts[1, :-1], counts[2, :-1])
            room = min(4 * room, MAX_GROWTH * MAX_BYTES + 64)
            ids = np.empty(2 * len(found) + 4 * most + 1, np.int32)
            ids[: len(found)] = found

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array, Array, Array, int, int, int]:
        settings = self.max_phrase, 1 if self.lead else self.max_piece, self.lead
        return *self.characters.lookup, marked(""), self.index.pilots, self.index.slots, *settings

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
    _phrase_keys(tokens.keys, tokens.offsets, longest, keys, offsets)
    return keys[: offsets[-1]], offsets


def piece_keys(tokens: Tokens, chosen: Array, longest: int) -> tuple[Array, Array]:
    """Return the keys of the chosen tokens' pieces, and where each token's begin."""
    keys = np.empty((len(tokens.characters) + len(chosen)) * (longest - 1), np.uint64)
    offsets = np.zeros(len(chosen) + 1, np.int64)
    word = np.empty(MAX_WORD, np.uint64)
    _piece_keys(tokens.characters, tokens.ends, chosen, longest, keys, offsets, word)
    return keys[: offsets[-1]], offsets


@kernel
def _encode(
    data: Array,
    starts: Array,
    stops: Array,
    entries: Array,
    expansions: Array,
    deleted: Array,
    pilots: Array,
    slots: Array,
    max_phrase: int,
    max_piece: int,
    lead: int,
    max_length: int,
    done: int,
    seen: Array,
    ids: Array,
    counts: Array,
    flags: Array,
    characters: Array,
    places: Array,
    keys: Array,
    found: Array,
) -> int:
    """Encode block after block from the row `done`, and return the row at which room ran out.

    `counts` gets the offsets, words and unknown words of `Encoded`, and `flags` its blank and cut.
    The arguments after those are working memory.
    """
    folded, ends, scratch = characters[0], characters[1], keys[-BLOCK:]
    runs, unknown, piece_bounds = places[:3], places[3], places[4]
    words, pieces, phrases = runs[0], runs[1], runs[2]  # each text's first key of each kind
    while done < len(starts):
        cut = flags[1][done:]
        rows = tokenize(
            data,
            starts[done:],
            stops[done:],
            False,
            entries,
            expansions,
            deleted,
            folded,
            ends,
            keys,
            words,
            cut,
        )
        if lead:
            keep_leading(keys, words[: rows + 1], lead)
        tokens, missing = words[rows], 0
        find_ids(keys[:tokens], pilots, slots, found, scratch)
        for row in range(rows):
            pieces[row] = missing
            for token in range(words[row], words[row + 1]):
                unknown[np.uintp(missing)] = token
                missing += found[np.uintp(token)] == 0
            counts[1, done + row] = words[row + 1] - words[row]
            counts[2, done + row] = missing - pieces[row]
            flags[0, done + row] = words[row + 1] == words[row]
        pieces[rows], piece_bounds[0] = missing, tokens
        _piece_keys(folded, ends, unknown[:missing], max_piece, keys, piece_bounds, scratch)
        for row in range(rows + 1):
            pieces[row] = piece_bounds[pieces[row]]
        phrases[0] = pieces[rows]
        _phrase_keys(keys, words[: rows + 1], max_phrase, keys, phrases)
        if not rows or counts[0, done] + phrases[rows] >= len(ids):
            break
        find_ids(keys[tokens : phrases[rows]], pilots, slots, found[tokens:], scratch)
        _merge_distinct(found, runs, max_length, seen, ids, counts[0][done:], cut[:rows])
        done += rows
    return done


@kernel
def _merge_distinct(
    found: Array,
    bounds: Array,
    max_length: int,
    seen: Array,
    ids: Array,
    offsets: Array,
    cut: Array,
) -> None:
    """Append each text's ids from several runs of `found`, leaving out 0 and repeats.

    `bounds` [runs, texts + 1] gives the runs. `seen` has a byte for each id, and starts as zeros.
    """
    used = offsets[0]
    for row in range(len(cut)):
        start = used
        if seen[0] == 255:
            for entry in range(len(seen)):
                seen[entry] = 0
        seen[0] = stamp = seen[0] + 1
        for run in range(len(bounds)):
            for at in range(bounds[run, row], bounds[run, row + 1]):
                ids[np.uintp(used)] = entry = found[np.uintp(at)]
                used += seen[np.uint32(entry)] != stamp
                seen[np.uint32(entry)] = stamp
        if used > start + max_length:
            used, cut[row] = start + max_length, True
        offsets[row + 1] = used


@kernel
def keep_leading(keys: Array, bounds: Array, most: int) -> None:
    """Keep the keys of each text's first tokens, in place."""
    used = start = 0
    for row in range(1, len(bounds)):
        for at in range(start, min(start + most, bounds[row])):
            keys[used] = keys[at]
            used += 1
        start, bounds[row] = bounds[row], used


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
    used = offsets[0]
    for row in range(len(bounds) - 1):
        start, count = bounds[row], bounds[row + 1] - bounds[row]
        if count and longest > 1:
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
    used = offsets[0]
    for at in range(len(chosen)):
        start = token_start(characters, ends, chosen[at])
        count = int(np.int64(ends[chosen[at]])) - start
        if 1 < count <= MAX_WORD and longest > 1:
            for step in range(count):
                word[step] = scramble(characters[start + step])
            used = _write_runs(word, 0, count, EDGE, PIECE_FACTOR, longest, keys, used)
        offsets[at + 1] = used

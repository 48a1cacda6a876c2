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
from scorer.compute.packing import pack, unpack_keys, unpack_words
from scorer.errors import require
from scorer.text.characters import MAX_GROWTH, Characters
from scorer.text.counting import NO_COUNTING, Counting, Tally, merge_counted, merge_distinct
from scorer.text.encoded import Encoded
from scorer.text.folding import MAX_BYTES
from scorer.text.index import Index, find_ids
from scorer.text.language import Language, mark_unreadable
from scorer.text.tokens import Tokens, marked, scramble, split, token_start, tokenize

EDGE = np.uint64(0xD6E8FEB86659FD93)
PHRASE_FACTOR = np.uint64(0xFF51AFD7ED558CCD)
PIECE_FACTOR = np.uint64(0xC4CEB9FE1A85EC53)
BLOCK_CHARACTERS = 2**16  # So many characters are encoded at a time, which fit the cache.
MAX_WORD = 40  # A longer token is a link, a code or noise, and gives no pieces.


# The kernel's arguments travel in the groups below. They are plain tuples, because Numba takes
# several times as long to recognise a named one, and that shows in the time for a single row.
Texts = tuple[Array, Array, Array]  # The bytes, and where each text starts and stops.
Folding = tuple[Array, Array, Array]  # `Characters.lookup`, and the characters to delete.
Vocabulary = tuple[Array, Array]  # The pilots and the slots of the `Index`.
Limits = tuple[int, int, int, int]  # `max_phrase`, `max_piece`, `lead` and `max_length`.
Results = tuple[Array, Array, Array, Array]  # The ids, counts, totals and flags of `Encoded`.
Workspace = tuple[Array, Array, Array, Array, Array]  # See `_workspace`.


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
    language: Language | None = None  # With one, texts outside it are marked as unreadable.
    counting: Counting | None = None  # With one, each id comes with a value for its uses.
    slice_bytes: ClassVar[int] = 2**22  # the index then stays in the cache for long

    @property
    def size(self) -> int:
        return 1 + len(self.words) + len(self.phrases) + len(self.pieces)

    @cached_property
    def word_tokens(self) -> Tokens:
        return split(from_strings(self.words), self.characters)

    @cached_property
    def index(self) -> Index:
        keys = self.word_tokens.keys
        require(len(keys) == len(self.words), "an entry of words is not one token")
        return Index(np.concatenate([keys, self.phrases, self.pieces]))

    def encode(self, texts: pa.Array, max_length: int) -> Encoded:
        """Give each text's distinct ids: words, then pieces, then phrases."""
        ranges, rows = byte_ranges(texts), len(texts)
        size = spanned(ranges[1], ranges[2]) + rows + 64
        ids = np.empty(2 * size, np.int32)
        counts = np.empty(len(ids) if self.counting else 0, np.uint8)
        totals, flags = np.zeros((3, rows + 1), np.int64), np.zeros((3, rows), np.bool_)
        limits = self.max_phrase, 1 if self.lead else self.max_piece, self.lead, max_length
        folding, vocabulary, tally = self._tables
        done, room = 0, min(size, BLOCK_CHARACTERS)
        while True:
            most_keys = room * (self.max_phrase + 2 * self.max_piece)
            workspace = _workspace(room, most_keys, self.size)
            results = ids, counts, totals, flags
            done = _encode(ranges, folding, vocabulary, tally, limits, results, workspace, done)
            used = totals[0, done]
            if done == rows:
                break
            room = min(4 * room, MAX_GROWTH * MAX_BYTES + 64)
            capacity = 2 * used + 4 * most_keys + 1
            ids = _enlarged(ids[:used], capacity)
            if self.counting:
                counts = _enlarged(counts[:used], capacity)
        ids, offsets, words, unknown = ids[:used], totals[0], totals[1, :-1], totals[2, :-1]
        blank, cut, unreadable = flags[0], flags[1], flags[2]
        if self.language:
            evidence = self.language.evidence
            mark_unreadable(evidence, *ranges, ids, offsets, words, unknown, unreadable)
        given_counts = counts[:used] if self.counting else None
        return Encoded(ids, offsets, blank, cut, words, unknown, unreadable, given_counts)

    @cached_property
    def _tables(self) -> tuple[Folding, Vocabulary, Tally]:
        folding = *self.characters.lookup, marked("")
        tally = self.counting.tally if self.counting else NO_COUNTING
        return folding, (self.index.pilots, self.index.slots), tally

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            "type": "ngrams",
            "max_phrase": self.max_phrase,
            "max_piece": self.max_piece,
            "lead": self.lead,
            "words": " ".join(self.words),
            "phrases": pack(self.phrases, "<u8"),
            "pieces": pack(self.pieces, "<u8"),
            "characters": self.characters.to_json(),
        }
        if self.language:
            stored["language"] = self.language.to_json()
        if self.counting:
            stored["counting"] = self.counting.to_json()
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        words, language = unpack_words(stored["words"]), stored.get("language")
        return cls(
            Characters.from_json(stored["characters"]),
            words,
            unpack_keys(stored["phrases"]),
            unpack_keys(stored["pieces"]),
            stored["max_phrase"],
            stored["max_piece"],
            stored["lead"],
            Language.from_json(language, len(words)) if language else None,
            Counting(**stored["counting"]) if stored.get("counting") else None,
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


def _enlarged(values: Array, capacity: int) -> Array:
    larger = np.empty(capacity, values.dtype)
    larger[: len(values)] = values
    return larger


def _workspace(room: int, most_keys: int, vocabulary_size: int) -> Workspace:
    """Allocate the working memory for a block of `room` characters."""
    seen = np.zeros(vocabulary_size, np.uint8)
    characters, places = np.empty((2, room), np.uint32), np.empty((5, room), np.int64)
    keys, found = np.empty(most_keys + 2 * BLOCK, np.uint64), np.empty(most_keys, np.int32)
    return seen, characters, places, keys, found


@kernel
def _encode(
    texts: Texts,
    folding: Folding,
    vocabulary: Vocabulary,
    tally: Tally,
    limits: Limits,
    results: Results,
    workspace: Workspace,
    done: int,
) -> int:
    """Encode block after block from the row `done`, and return the row at which room ran out.

    `totals` gets the offsets, words and unknown words of `Encoded`, and `flags` its blank and cut.
    """
    data, starts, stops = texts
    entries, expansions, deleted = folding
    pilots, slots = vocabulary
    max_phrase, max_piece, lead, max_length = limits
    ids, counts, totals, flags = results
    seen, characters, places, keys, found = workspace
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
            totals[1, done + row] = words[row + 1] - words[row]
            totals[2, done + row] = missing - pieces[row]
            flags[0, done + row] = words[row + 1] == words[row]
        pieces[rows], piece_bounds[0] = missing, tokens
        _piece_keys(folded, ends, unknown[:missing], max_piece, keys, piece_bounds, scratch)
        for row in range(rows + 1):
            pieces[row] = piece_bounds[pieces[row]]
        phrases[0] = pieces[rows]
        _phrase_keys(keys, words[: rows + 1], max_phrase, keys, phrases)
        if not rows or totals[0, done] + phrases[rows] >= len(ids):
            break
        find_ids(keys[tokens : phrases[rows]], pilots, slots, found[tokens:], scratch)
        offsets = totals[0][done:]
        if len(counts):
            merge_counted(found, runs, max_length, tally, seen, ids, counts, offsets, cut[:rows])
        else:
            merge_distinct(found, runs, max_length, seen, ids, offsets, cut[:rows])
        done += rows
    return done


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

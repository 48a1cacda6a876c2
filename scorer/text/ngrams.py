"""A text as the set of its known words, word n-grams and character n-grams.

The model file and the settings call a word n-gram a `phrase`, and a character n-gram a `piece`.
The start and the end of a text count as tokens in a word n-gram, and those of a word count as
characters in a character n-gram. Only unknown words give character n-grams, because export adds
the weights of a known word's character n-grams to the word's own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from msgspec import Meta

from scorer.compute.arrays import Array, ByteRanges, byte_ranges, from_strings, spanned
from scorer.compute.kernels import BLOCK, kernel
from scorer.compute.packing import pack, unpack_keys, unpack_words
from scorer.compute.stored import Count, read_record
from scorer.errors import require
from scorer.text.characters import MAX_GROWTH, Characters, Lookup
from scorer.text.counting import NO_COUNTING, Counting, CountRule, merge_counted, merge_distinct
from scorer.text.encoded import Encoded
from scorer.text.folding import MAX_BYTES
from scorer.text.index import Index, find_ids
from scorer.text.language import Language, mark_unreadable
from scorer.text.ngram_hashes import MAX_WORD, hash_character_ngrams, hash_word_ngrams
from scorer.text.tokens import TokenArrays, Tokens, character_mask, copy_keys, split, tokenize

BLOCK_CHARACTERS = 2**16  # The characters that are encoded at a time. They fit the CPU's cache.
MAX_CHARACTERS = MAX_GROWTH * MAX_BYTES + 64  # A block of this size holds any text.

# The kernel's arguments travel in these groups, which are plain tuples as `TokenArrays` is.
Folding = tuple[Lookup, Array]  # `Characters.lookup`, and the characters to delete.
Vocabulary = tuple[Array, Array]  # The pilots and the slots of the `Index`.
Tables = tuple[Folding, Vocabulary, CountRule]
Limits = tuple[int, int, int, int]  # `max_phrase`, `max_piece`, `lead` and `max_length`.
Results = tuple[Array, Array, Array, Array]  # The ids, counts, totals and flags of `Encoded`.
Workspace = tuple[Array, Array, Array, Array, Array]  # See `NgramEncoder._workspace`.

Order = Annotated[int, Meta(ge=1, le=8)]  # The n of an n-gram.


@dataclass(frozen=True, eq=False)
class NgramEncoder:
    """Ids count from 1, through `words`, `phrases` and `pieces`."""

    characters: Characters
    words: list[str]
    phrases: Array  # The 64-bit hashes of the known word n-grams.
    pieces: Array  # The 64-bit hashes of the known character n-grams.
    max_phrase: Order  # The most tokens in a word n-gram.
    max_piece: Order  # The most characters in a character n-gram.
    lead: Count = 0  # If not 0, only this many tokens are read, with no character n-grams.
    language: Language | None = None  # If given, a text in another language is unreadable.
    counting: Counting | None = None  # If given, each id comes with its term frequency.
    slice_bytes: ClassVar[int] = 2**22  # A large slice makes good use of the cached index.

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

    def encode(self, texts: pa.Array, max_length: int, tokens: Tokens | None = None) -> Encoded:
        """Give each text's distinct ids: words, then character n-grams, then word n-grams.

        Given the texts' `tokens`, it does not split them again.
        """
        ranges = byte_ranges(texts)
        ids, counts, totals, flags = self._results(ranges, max_length, tokens)
        offsets, words, unknown = totals[0], totals[1, :-1], totals[2, :-1]
        blank, cut, unreadable = flags[0], flags[1], flags[2]
        ids = ids[: offsets[-1]]
        if self.language:
            language = self.language.evidence, self.language.verdict_keys
            mark_unreadable(*language, *ranges, ids, offsets, words, unknown, unreadable)
        given_counts = counts[: len(ids)] if self.counting else None
        return Encoded(ids, offsets, blank, cut, words, unknown, unreadable, given_counts)

    def _results(self, texts: ByteRanges, max_length: int, tokens: Tokens | None) -> Results:
        """Run the kernel. Whenever it runs out of room, enlarge its arrays and continue."""
        _, starts, stops = texts
        rows = len(starts)
        ids = np.empty(2 * (spanned(starts, stops) + rows) + 128, np.int32)
        counts = np.empty(len(ids) if self.counting else 0, np.uint8)
        totals, flags = np.zeros((3, rows + 1), np.int64), np.zeros((3, rows), np.bool_)
        limits = self.max_phrase, 1 if self.lead else self.max_piece, self.lead, max_length
        given = None if tokens is None else tokens[:]  # A slice is a plain tuple.
        done, room = 0, BLOCK_CHARACTERS
        try:
            workspace = reusable = self._idle_workspaces.pop()
        except IndexError:
            workspace = reusable = self._workspace(room)
        while True:
            results = ids, counts, totals, flags
            done, wanted_ids = _encode(texts, given, self._tables, limits, results, workspace, done)
            if done == rows:
                self._idle_workspaces.append(reusable)
                return results
            if wanted_ids:
                used = totals[0, done]
                ids = _enlarged(ids[:used], 2 * wanted_ids)
                if self.counting:
                    counts = _enlarged(counts[:used], len(ids))
            else:
                room = min(4 * room, MAX_CHARACTERS)
                workspace = self._workspace(room)

    @cached_property
    def _tables(self) -> Tables:
        folding = self.characters.lookup, character_mask("")
        rule = self.counting.rule if self.counting else NO_COUNTING
        return folding, (self.index.pilots, self.index.slots), rule

    @cached_property
    def _idle_workspaces(self) -> list[Workspace]:
        """Workspaces are reused, because allocating one takes longer than encoding a short text."""
        return []

    def _workspace(self, room: int) -> Workspace:
        """Allocate the working memory for a block of `room` characters."""
        most_keys = room * (self.max_phrase + 2 * self.max_piece)
        seen = np.zeros(self.size, np.uint8)
        characters, positions = np.empty((2, room), np.uint32), np.empty((5, room), np.int64)
        keys, found = np.empty(most_keys + 2 * BLOCK, np.uint64), np.empty(most_keys, np.int32)
        return seen, characters, positions, keys, found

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
        def read_language(part: Any) -> Language:
            words = stored["words"]  # Splitting them again just to count them would slow a start.
            return Language.from_json(part, words.count(" ") + bool(words))

        return read_record(
            cls,
            stored,
            characters=Characters.from_json,
            words=unpack_words,
            phrases=unpack_keys,
            pieces=unpack_keys,
            language=read_language,
        )


def word_ngram_keys(tokens: Tokens, longest: int) -> tuple[Array, Array]:
    """Return the hashes of all word n-grams, and the offset of each text's first."""
    keys = np.empty((len(tokens.keys) + len(tokens.offsets)) * (longest - 1), np.uint64)
    offsets = np.zeros(len(tokens.offsets), np.int64)
    hash_word_ngrams(tokens.keys, tokens.offsets, longest, keys, offsets)
    return keys[: offsets[-1]], offsets


def character_ngram_keys(tokens: Tokens, chosen: Array, longest: int) -> tuple[Array, Array]:
    """Return the hashes of the chosen tokens' character n-grams, and each token's offset."""
    keys = np.empty((len(tokens.characters) + len(chosen)) * (longest - 1), np.uint64)
    offsets = np.zeros(len(chosen) + 1, np.int64)
    word = np.empty(MAX_WORD, np.uint64)
    hash_character_ngrams(tokens.characters, tokens.ends, chosen, longest, keys, offsets, word)
    return keys[: offsets[-1]], offsets


def _enlarged(values: Array, capacity: int) -> Array:
    larger = np.empty(capacity, values.dtype)
    larger[: len(values)] = values
    return larger


@kernel
def _encode(
    texts: ByteRanges,
    given: TokenArrays | None,
    tables: Tables,
    limits: Limits,
    results: Results,
    workspace: Workspace,
    done: int,
) -> tuple[int, int]:
    """Encode the texts from the row `done` on, until all are encoded or an array is too small.

    Return the number of rows that are then done, and the size that `ids` needs if it is too small,
    or else 0. `totals` gets the `offsets`, `words` and `unknown` of `Encoded`, and `flags` gets its
    `blank` and `cut`.
    """
    data, starts, stops = texts
    (lookup, deleted), (pilots, slots), rule = tables
    max_phrase, max_piece, lead, max_length = limits
    ids, counts, totals, flags = results
    seen, characters, positions, keys, found = workspace
    scratch = keys[-BLOCK:]
    runs, unknown, token_bounds = positions[:3], positions[3], positions[4]
    # `keys` holds a block's words, then its character n-grams, and then its word n-grams. These
    # three arrays have the index at which each text's keys of that kind start.
    words, character_ngrams, word_ngrams = runs[0], runs[1], runs[2]
    while done < len(starts):
        cut = flags[1][done:]
        block = characters[0], characters[1], keys, words, cut
        if given is None:  # Numba compiles only the branch that the argument's type calls for.
            rows = tokenize((data, starts[done:], stops[done:]), False, lookup, deleted, block)
            folded, ends, first_token = characters[0], characters[1], 0
        else:
            rows = copy_keys(given, done, block)
            folded, ends, first_token = given[0], given[1], given[3][done]
        if not rows:
            break
        if lead:
            keep_leading(keys, words[: rows + 1], lead)
        tokens, missing = words[rows], 0
        find_ids(keys[:tokens], pilots, slots, found, scratch)
        # List the unknown words. For now, `character_ngrams` has each text's start in that list.
        for row in range(rows):
            character_ngrams[row] = missing
            for token in range(words[row], words[row + 1]):
                unknown[np.uintp(missing)] = first_token + token
                missing += found[np.uintp(token)] == 0
            totals[1, done + row] = words[row + 1] - words[row]
            totals[2, done + row] = missing - character_ngrams[row]
            flags[0, done + row] = words[row + 1] == words[row]
        character_ngrams[rows], token_bounds[0] = missing, tokens
        hash_character_ngrams(
            folded, ends, unknown[:missing], max_piece, keys, token_bounds, scratch
        )
        for row in range(rows + 1):
            character_ngrams[row] = token_bounds[character_ngrams[row]]
        word_ngrams[0] = character_ngrams[rows]
        hash_word_ngrams(keys, words[: rows + 1], max_phrase, keys, word_ngrams)
        wanted_ids = totals[0, done] + word_ngrams[rows] + 1
        if wanted_ids > len(ids):
            return done, wanted_ids
        find_ids(keys[tokens : word_ngrams[rows]], pilots, slots, found[tokens:], scratch)
        offsets = totals[0][done:]
        if len(counts):
            merge_counted(found, runs, max_length, rule, seen, ids, counts, offsets, cut[:rows])
        else:
            merge_distinct(found, runs, max_length, seen, ids, offsets, cut[:rows])
        done += rows
    return done, 0


@kernel
def keep_leading(keys: Array, bounds: Array, most: int) -> None:
    """Keep the keys of each text's first tokens, in place."""
    used = start = 0
    for row in range(1, len(bounds)):
        for at in range(start, min(start + most, bounds[row])):
            keys[used] = keys[at]
            used += 1
        start, bounds[row] = bounds[row], used

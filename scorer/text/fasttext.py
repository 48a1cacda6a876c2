"""Find the rows of an imported fastText model's input matrix that it averages for a text.

fastText splits a text at ASCII white space, and ends it with the token `</s>`. Each known word has
a row. Each word's character n-grams, and the text's word n-grams, are hashed into buckets that
have a row each. Export adds the rows of a known word's character n-grams to the word's own, so
only unknown words are cut up here.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, ByteRanges, byte_ranges, pooled, spanned
from scorer.compute.kernels import BLOCK, inlined, kernel
from scorer.compute.packing import pack, unpack, unpack_keys, unpack_words
from scorer.compute.stored import read_record
from scorer.errors import require
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded
from scorer.text.index import MAX_KEYS, Index, find_ids

# The low 32 bits of a token's hash are fastText's FNV-1a hash. With the high bits, it also
# identifies the token, so one pass over the bytes serves for both.
FNV_BASIS = np.uint64(0x9E3779B9_811C9DC5)
FNV_PRIME = np.uint64(0xD6E8FEB8_01000193)
LOW_BITS, HASH_BITS = np.uint64(0xFFFFFFFF), np.uint64(32)
WORD_FACTOR = np.uint64(116049371)
SEPARATORS = np.isin(np.arange(256), list(b" \t\n\v\f\r\0"))
END_OF_TEXT = np.frombuffer(b"</s>", np.uint8)
LABEL_PREFIX = np.frombuffer(b"__label__", np.uint8)
OPENING, CLOSING = b"<>"  # These brackets go round a word before it is cut into n-grams.
MAX_BUCKETS = 2**29  # A table with more rows could not fit in an ONNX file.
MAX_NGRAM = 32
# Repeated ids are merged in a text with more ids than this, to bound the graph's memory.
MERGED_ABOVE = 2**14

# The kernels' arguments travel in these groups.
Vocabulary = tuple[Array, Array, Array]  # The index's pilots and slots, and `_rows_of_word`.
# The number of buckets and the first one's id. A pruned model also has a bitmap of the buckets that
# it kept, and the id of each bucket.
Buckets = tuple[int, int, Array, Array]
Sizes = tuple[int, int, int]  # `min_characters`, `max_characters` and `max_words`.
Results = tuple[Array, Array, Array]  # The ids, their weights, and four totals for each text.
Workspace = tuple[Array, Array, Array, Array, Array]  # See `FastTextEncoder.encode`.


@dataclass(frozen=True, eq=False)
class FastTextEncoder:
    """Ids count from 1 through `word_keys`, and then through the buckets that have a row."""

    characters: Characters  # It is for explanations and sampling. Encoding does not fold text.
    words: list[str]  # The commonest words, from which the probe texts are generated.
    word_keys: Array  # The 64-bit hash of each word of the dictionary.
    label_keys: Array  # The hashes of the dictionary's labels, which are skipped in a text.
    word_rows: Array  # How many of fastText's rows were added up into each word's row.
    buckets: int
    kept_buckets: Array | None  # The buckets that have a row, if the model was pruned.
    min_characters: int
    max_characters: int  # It is 0 if there are no character n-grams.
    max_words: int  # It is 1 if there are no word n-grams.
    slice_bytes: ClassVar[int] = 2**19

    @property
    def size(self) -> int:
        rows = self.buckets if self.kept_buckets is None else len(self.kept_buckets)
        return 1 + len(self.word_keys) + rows

    @property
    def has_ngrams(self) -> bool:
        return self.max_characters > 0 or self.max_words > 1

    @cached_property
    def index(self) -> Index:
        return Index(np.concatenate([self.word_keys, self.label_keys]))

    @cached_property
    def _rows_of_word(self) -> Array:
        return np.append(0, self.word_rows).astype(np.int32)

    @cached_property
    def _buckets(self) -> Buckets:
        first_id = 1 + len(self.word_keys)
        ids = np.zeros(0 if self.kept_buckets is None else self.buckets, np.int32)
        if self.kept_buckets is not None:
            ids[self.kept_buckets] = np.arange(first_id, self.size)
        return self.buckets, first_id, np.packbits(ids != 0, bitorder="little"), ids

    @property
    def _sizes(self) -> Sizes:
        return self.min_characters, self.max_characters, self.max_words

    def _most_ngrams(self, characters: int) -> int:
        """Return an upper bound on the character n-grams of words with this total length."""
        return characters * max(0, self.max_characters - self.min_characters + 1)

    def encode(self, texts: pa.Array, max_length: int) -> Encoded:
        """Give each id with its weight in the mean. No text is cut, as fastText cuts none."""
        ranges = _, starts, stops = byte_ranges(texts)
        rows, size = len(starts), spanned(starts, stops)
        # A token has at least one byte and one separator, and each text gains `</s>`.
        most_tokens = size // 2 + 2 * rows
        most_ids = most_tokens * self.max_words + self._most_ngrams(size + 2 * most_tokens)
        ids, weights = pooled(most_ids, np.int32), pooled(most_ids, np.float32)
        totals = np.zeros((4, rows + 1), np.int64)
        longest = int((stops - starts).max(initial=0))
        room = longest // 2 + 3  # No text has more tokens than this.
        workspace = (
            np.empty(room, np.uint64),  # The hash of each token of one text.
            np.empty(room, np.int64),  # Where each token ends.
            np.empty(room, np.int32),  # Each token's id in the index.
            np.empty((3, longest + 3 * room), np.uint32),  # The unknown words' characters.
            np.empty(BLOCK, np.uint64),  # Scratch space for `find_ids`.
        )
        vocabulary = self.index.pilots, self.index.slots, self._rows_of_word
        _encode(ranges, vocabulary, self._buckets, self._sizes, (ids, weights, totals), workspace)
        offsets, tokens, words, unknown = totals[0], totals[1, :-1], totals[2, :-1], totals[3, :-1]
        lengths = offsets[1:] - offsets[:-1]
        blank = tokens == 0
        unreadable = (lengths == 0) & ~blank  # fastText gives no label for these either.
        if lengths.max(initial=0) > MERGED_ABOVE:
            _merge_repeats(ids, weights, offsets, np.zeros(self.size, np.float64))
        used, cut = offsets[-1], np.zeros(rows, bool)
        return Encoded(ids[:used], offsets, blank, cut, words, unknown, unreadable, weights[:used])

    def add_ngrams_to_words(self, words: ByteRanges, table: Array) -> None:
        """Add the rows of each word's character n-grams to its own, and count them in `word_rows`.

        `words` spells the dictionary's words, and `table` has a row for each id.
        """
        _, starts, stops = words
        room = (stops - starts).max(initial=0) + 3
        word, ids = np.empty((3, room), np.uint32), np.empty(self._most_ngrams(room) + 1, np.int32)
        _add_ngrams(words, self._buckets, self._sizes, word, ids, table, self.word_rows)

    def to_json(self) -> dict[str, Any]:
        kept = self.kept_buckets
        return {
            "type": "fasttext",
            "words": " ".join(self.words),
            "word_keys": pack(self.word_keys, "<u8"),
            "label_keys": pack(self.label_keys, "<u8"),
            "word_rows": pack(self.word_rows, "<i4"),
            "buckets": self.buckets,
            "kept_buckets": None if kept is None else pack(kept, "<i4"),
            "min_characters": self.min_characters,
            "max_characters": self.max_characters,
            "max_words": self.max_words,
            "characters": self.characters.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        encoder = read_record(
            cls,
            stored,
            characters=Characters.from_json,
            words=unpack_words,
            word_keys=unpack_keys,
            label_keys=unpack_keys,
            word_rows=lambda part: unpack(part, "<i4", MAX_KEYS),
            kept_buckets=lambda part: None if part is None else unpack(part, "<i4", MAX_BUCKETS),
        )
        encoder.check()
        return encoder

    def check(self) -> None:
        """Check everything that the kernels assume, because they do not check bounds."""
        require(len(self.word_rows) == len(self.word_keys), "word_rows does not match word_keys")
        require(self.word_rows.min(initial=1) >= 1, "word_rows has a count below 1")
        require(0 <= self.buckets <= MAX_BUCKETS, "the number of buckets is out of range")
        require(self.buckets or not self.has_ngrams, "there are n-grams but no buckets")
        lengths = self.min_characters, self.max_characters + 1, self.max_words
        require(all(1 <= n <= MAX_NGRAM for n in lengths), "the n-grams' lengths are out of range")
        if self.kept_buckets is not None:
            in_range = (self.kept_buckets >= 0) & (self.kept_buckets < self.buckets)
            require(in_range.all(), "a kept bucket is out of range")


def token_keys(tokens: ByteRanges) -> Array:
    """Return the 64-bit hash of each of a dictionary's entries."""
    keys = np.empty(len(tokens[1]), np.uint64)
    _hash_all(tokens, keys)
    return keys


@inlined
def _hash_byte(key: np.uint64, byte: np.uint8) -> np.uint64:
    """Do one step of FNV-1a. Unlike the standard, fastText extends the byte's sign to 32 bits."""
    return (key ^ np.uint64(np.uint32(np.int8(byte)))) * FNV_PRIME


@inlined
def _hash(data: Array, start: int, stop: int) -> np.uint64:
    key = FNV_BASIS
    for at in range(start, stop):
        key = _hash_byte(key, data[at])
    return key


@kernel
def _hash_all(tokens: ByteRanges, keys: Array) -> None:
    data, starts, stops = tokens
    for token in range(len(keys)):
        keys[token] = _hash(data, starts[token], stops[token])


@inlined
def _split(text: Array, keys: Array, ends: Array) -> int:
    """Write each token's hash and end, and return the number of tokens.

    The loop does not branch on where a token ends, which cannot be predicted. It writes at every
    byte, and moves on to the next entry only at the separator that follows a token.
    """
    count, key, was_in_token = 0, FNV_BASIS, False
    for at in range(len(text)):
        byte = text[at]
        is_separator = SEPARATORS[byte]
        keys[np.uintp(count)], ends[np.uintp(count)] = key, at
        count += is_separator & was_in_token
        continued = _hash_byte(key, byte)
        key = FNV_BASIS if is_separator else continued
        was_in_token = not is_separator
    keys[count], ends[count] = key, len(text)
    return count + was_in_token


@inlined
def _has_label_prefix(token: Array) -> bool:
    if len(token) < len(LABEL_PREFIX):
        return False
    for at in range(len(LABEL_PREFIX)):  # noqa: SIM110
        if token[at] != LABEL_PREFIX[at]:
            return False
    return True


@inlined
def _append_word(token: Array, characters: Array, count: int) -> int:
    """Add a token's characters between brackets, with a zero after them, and return the count.

    A character is its UTF-8 bytes in one number, with the first byte lowest.
    """
    character, shift = OPENING, 0
    characters[np.uintp(count)] = character
    for at in range(len(token)):
        byte = int(np.int64(token[at]))
        continues = (byte & 0xC0 == 0x80) & (shift < 24)
        shift = shift + 8 if continues else 0
        character = character | byte << shift if continues else byte
        count += not continues
        characters[np.uintp(count)] = character
    characters[np.uintp(count + 1)], characters[np.uintp(count + 2)] = CLOSING, 0
    return count + 3


@kernel
def _hash_character_ngrams(words: Array, count: int, sizes: Sizes, out: Array, used: int) -> int:
    """Write the 32-bit hashes of some words' character n-grams from `used` on, and return the end.

    `words[0]` has `count` entries from `_append_word`, and the other two rows are working memory.
    The n-grams that start at all the characters grow together, so the hashing vectorizes.
    """
    shortest, longest, _ = sizes
    characters, hashes, is_whole = words[0], words[1][:count], words[2][:count]
    all_bits = np.uint32(0)
    for at in range(count):
        hashes[at], is_whole[at] = np.uint32(FNV_BASIS), 1
        all_bits |= characters[at]
    for length in range(1, min(longest, count) + 1):
        last_characters = characters[length - 1 : count]
        for at in range(len(last_characters)):
            is_whole[at] &= last_characters[at] != 0  # Otherwise it has run past its word.
        for shift in range(0, 32, 8):
            if not all_bits >> shift:
                break
            for at in range(len(last_characters)):
                byte = np.uint8(last_characters[at] >> np.uint32(shift))
                longer = np.uint32(_hash_byte(np.uint64(hashes[at]), byte))
                hashes[at] = longer if byte else hashes[at]
        if length == 1 and shortest == 1:  # A bracket is no n-gram by itself.
            for at in range(1, count - 1):
                out[np.uintp(used)] = hashes[at]
                has_neighbours = (characters[at - 1] != 0) & (characters[at + 1] != 0)
                used += has_neighbours & (characters[at] != 0)
        elif length >= shortest:
            for at in range(len(last_characters)):
                out[np.uintp(used)] = hashes[at]
                used += int(np.int64(is_whole[at]))
    return used


@inlined
def _hashes_to_buckets(values: Array, buckets: int) -> None:
    """Take unsigned 32-bit hashes modulo `buckets`, by Barrett reduction, which vectorizes."""
    modulus = np.uint64(np.uint32(buckets))
    reciprocal = np.uint64(np.uint32(LOW_BITS // max(modulus, np.uint64(1))))
    for at in range(len(values)):
        value = np.uint64(np.uint32(values[at]))
        remainder = value - (value * reciprocal >> HASH_BITS) * modulus
        values[at] = remainder - modulus if remainder >= modulus else remainder


@inlined
def _write_word_ngrams(keys: Array, longest: int, buckets: int, out: Array, used: int) -> int:
    """Write the bucket of each word n-gram from `used` on, and return the end."""
    for start in range(len(keys) - 1):
        key = np.uint64(np.int64(np.int32(keys[start])))
        for at in range(start + 1, min(start + longest, len(keys))):
            key = key * WORD_FACTOR + np.uint64(np.int64(np.int32(keys[np.uintp(at)])))
            out[np.uintp(used)] = key % np.uint64(buckets)
            used += 1
    return used


@inlined
def _buckets_to_ids(values: Array, buckets: Buckets) -> int:
    """Replace buckets by their ids, leave out the pruned ones, and return how many are left."""
    _, first_id, is_kept, id_of_bucket = buckets
    if not len(id_of_bucket):
        for at in range(len(values)):
            values[at] += first_id
        return len(values)
    kept = 0
    for at in range(len(values)):  # The bitmap fits the CPU's cache, and the ids may not.
        values[np.uintp(kept)] = bucket = np.uint32(values[at])
        bits = is_kept[bucket >> np.uint32(3)]
        kept += int(np.int64(bits >> (bucket & np.uint32(7)))) & 1
    for at in range(kept):
        values[at] = id_of_bucket[np.uint32(values[at])]
    return kept


@kernel
def _encode(
    texts: ByteRanges,
    vocabulary: Vocabulary,
    buckets: Buckets,
    sizes: Sizes,
    results: Results,
    workspace: Workspace,
) -> None:
    """Write the ids of each text's n-grams, and then those of its words.

    Each id's weight is 1 / n, where n is the number of rows that fastText would average for the
    text. `totals` gets each text's offset, and its numbers of tokens, words and unknown words.
    """
    data, starts, stops = texts
    pilots, slots, rows_of_word = vocabulary
    _, max_characters, max_words = sizes
    ids, weights, totals = results
    keys, ends, found, unknown_words, scratch = workspace
    end_key = _hash(END_OF_TEXT, 0, len(END_OF_TEXT))
    for row in range(len(starts)):
        text = data[starts[row] : stops[row]]
        tokens = _split(text, keys, ends)
        keys[tokens] = end_key
        find_ids(keys[: tokens + 1], pilots, slots, found, scratch)

        # Drop the labels from `keys` and `found`, and copy the characters of the unknown words.
        words = unknown = characters = 0
        for token in range(tokens + 1):
            key, entry = keys[token], found[token]
            if entry >= len(rows_of_word):  # It is one of the model's labels.
                continue
            if entry == 0 and key != end_key:
                start = ends[token - 1] if token else 0
                while SEPARATORS[text[start]]:
                    start += 1
                spelling = text[start : ends[token]]
                if _has_label_prefix(spelling):
                    continue
                unknown += 1
                if max_characters:
                    characters = _append_word(spelling, unknown_words[0], characters)
            keys[np.uintp(words)], found[np.uintp(words)] = key, entry
            words += 1
            if key == end_key:  # A `</s>` inside the text ends it too.
                break

        first = totals[0, row]
        used = _hash_character_ngrams(unknown_words, characters, sizes, ids, first)
        _hashes_to_buckets(ids[first:used], buckets[0])
        used = _write_word_ngrams(keys[:words], max_words, buckets[0], ids, used)
        averaged = _buckets_to_ids(ids[first:used], buckets)
        used = first + averaged
        for token in range(words):
            ids[np.uintp(used)] = entry = found[token]
            used += entry != 0
            averaged += rows_of_word[np.uint32(entry)]
        own_weights = weights[first:used]
        for at in range(len(own_weights)):
            own_weights[at] = 1 / averaged
        totals[0, row + 1] = used
        totals[1, row] = tokens
        totals[2, row] = max(0, words - 1)
        totals[3, row] = unknown


@kernel
def _merge_repeats(ids: Array, weights: Array, offsets: Array, sums: Array) -> None:
    """In each long text, keep each id's first use with the sum of its weights, in place.

    `sums` has a zero for each id.
    """
    used = start = 0
    for row in range(1, len(offsets)):
        stop = offsets[row]
        is_long = stop - start > MERGED_ABOVE
        for at in range(start, stop if is_long else start):
            sums[ids[at]] += weights[at]
        for at in range(start, stop):
            entry = ids[at]
            weight = sums[entry] if is_long else weights[at]
            sums[entry] = 0
            ids[used], weights[used] = entry, weight
            used += weight > 0
        start, offsets[row] = stop, used


@kernel
def _add_ngrams(
    words: ByteRanges,
    buckets: Buckets,
    sizes: Sizes,
    word: Array,
    ids: Array,
    table: Array,
    word_rows: Array,
) -> None:
    """The kernel of `add_ngrams_to_words`. `word` and `ids` are scratch space for one word."""
    data, starts, stops = words
    end_key = _hash(END_OF_TEXT, 0, len(END_OF_TEXT))
    for entry in range(len(starts)):
        if _hash(data, starts[entry], stops[entry]) == end_key:
            continue
        characters = _append_word(data[starts[entry] : stops[entry]], word[0], 0)
        count = _hash_character_ngrams(word, characters, sizes, ids, 0)
        _hashes_to_buckets(ids[:count], buckets[0])
        count = _buckets_to_ids(ids[:count], buckets)
        word_rows[entry] += count
        total = table[entry + 1]
        for ngram in ids[:count]:
            for column in range(len(total)):
                total[column] += table[ngram, column]

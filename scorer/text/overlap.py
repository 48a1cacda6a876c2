"""How much two texts have in common: the graph's `features` input.

It counts shared terms whether or not the model has met them, so it carries over to new topics.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel
from scorer.compute.packing import pack, unpack, unpack_keys
from scorer.compute.stored import read_record
from scorer.errors import require
from scorer.text.characters import Characters
from scorer.text.index import Index
from scorer.text.ngram_hashes import CHARACTER_FACTOR, WORD_FACTOR
from scorer.text.tokens import GOLDEN, Tokens, character_hash, split, token_start

STEM = 5  # A word's first five characters serve as its stem, in any language.
KINDS = 3  # The kinds of term are stems, words, and pairs of stems.
LEADS = (20, 75, 300)  # Matches are also counted within these numbers of a text's first tokens.
PER_KIND = 2 * (len(LEADS) + 1) + 3
COSINE, SHARED_WEIGHT, HEAVIEST = range(PER_KIND - 3, PER_KIND)  # These end a kind's features.
FEATURES = KINDS * PER_KIND + 4


class Terms(NamedTuple):
    """The distinct terms of one kind in each text."""

    ids: Array
    positions: Array  # The token at which each is first used.
    weights: Array
    counts: Array
    offsets: Array


def term_keys(tokens: Tokens) -> list[Array]:
    """Return, for each kind, the key of the term that ends at each token."""
    stems = np.empty(len(tokens.keys), np.uint64)
    _stem_keys(tokens.characters, tokens.ends, stems)
    before = np.roll(stems, 1)
    before[tokens.offsets[:-1][~tokens.blank]] = 1
    return [stems, tokens.keys, before * WORD_FACTOR + stems]


def distinct_terms(keys: Array, bounds: Array) -> tuple[Array, Terms]:
    """Return the different keys, and each text's terms as positions in them, with weight 1."""
    ids, positions, counts, places = np.empty((4, len(keys)), np.int32)
    offsets, different = np.zeros(len(bounds), np.int64), np.empty_like(keys)
    slots = np.zeros(2 << len(keys).bit_length(), np.int32)
    count = _collect(keys, bounds, slots, different, places, ids, positions, counts, offsets)
    used = offsets[-1]
    terms = Terms(ids[:used], positions[:used], np.ones(used, np.float32), counts[:used], offsets)
    return different[:count], terms


@dataclass(frozen=True, eq=False)
class Overlap:
    characters: Characters
    keys: Array  # The hashes of the commonest terms.
    rarity: Array  # An unknown term's weight, and then each key's.

    @cached_property
    def _index(self) -> Index:
        return Index(self.keys)

    def features(self, sides: Sequence[tuple[pa.Array, Array]]) -> Array:
        """Compare two columns, each given as its distinct texts and each row's index in them."""
        texts, rows = zip(*sides, strict=True)
        tokens = split(
            pa.concat_arrays([t.cast(pa.large_binary()) for t in texts]), self.characters
        )
        first, second = rows[0].astype(np.int64), rows[1] + np.int64(len(texts[0]))
        counts = np.diff(tokens.offsets)
        found = np.zeros((len(first), FEATURES), np.float32)
        found[:, -4], found[:, -3] = np.log1p(counts[first]) / 5, np.log1p(counts[second]) / 5
        found[:, -2], found[:, -1] = counts[first] == 0, counts[second] == 0

        # Each pair's longer text is indexed once for all the rows that have it, and the terms of
        # the shorter text are looked up in that index.
        swapped = counts[first] > counts[second]
        short, long = np.where(swapped, second, first), np.where(swapped, first, second)
        order = long.argsort()
        for kind, all_keys in enumerate(term_keys(tokens)):
            keys, terms = distinct_terms(all_keys, tokens.offsets)
            terms = terms._replace(weights=self.rarity[self._index.find(keys)][terms.ids])
            sums = np.zeros((len(first), PER_KIND), np.float64)
            _compare(*terms, short, long, swapped, order, np.full(len(keys), -1), sums)
            found[:, kind * PER_KIND : (kind + 1) * PER_KIND] = sums
        return found

    def to_json(self) -> dict[str, Any]:
        return {
            "characters": self.characters.to_json(),
            "keys": pack(self.keys, "<u8"),
            "rarity": pack(self.rarity, "<f4"),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        overlap = read_record(
            cls,
            stored,
            characters=Characters.from_json,
            keys=unpack_keys,
            rarity=lambda text: unpack(text, "<f4", len(stored["keys"]) + 1),
        )
        require(len(overlap.rarity) == len(overlap.keys) + 1, "rarity does not match the keys")
        require(np.isfinite(overlap.rarity).all(), "rarity is not finite")
        return overlap


@kernel
def _stem_keys(characters: Array, ends: Array, keys: Array) -> None:
    for token in range(len(ends)):
        start, key = token_start(characters, ends, token), np.uint64(1)
        for at in range(start, min(start + STEM, int(np.int64(ends[token])))):
            key = key * CHARACTER_FACTOR + character_hash(characters[at])
        keys[token] = key


@kernel
def _collect(
    keys: Array,
    bounds: Array,
    slots: Array,
    different: Array,
    places: Array,
    ids: Array,
    positions: Array,
    counts: Array,
    offsets: Array,
) -> int:
    """Fill the fields of `Terms`, and return the number of distinct keys.

    `slots` is a hash table of the keys in `different`. For each of those, `places` has the index
    of its latest entry in `ids`.
    """
    used, count, mask = 0, 0, np.uint64(len(slots) - 1)
    for text in range(len(bounds) - 1):
        for at in range(bounds[text], bounds[text + 1]):
            slot = keys[at] * GOLDEN >> np.uint64(32) & mask
            while slots[slot] and different[slots[slot] - 1] != keys[at]:
                slot = slot + np.uint64(1) & mask
            if not slots[slot]:
                different[count], places[count] = keys[at], -1
                count += 1
                slots[slot] = count
            code = slots[slot] - 1
            if places[code] < offsets[text]:
                places[code], ids[used] = used, code
                positions[used], counts[used] = at - bounds[text], 0
                used += 1
            counts[places[code]] += 1
        offsets[text + 1] = used
    return count


@kernel
def _compare(
    ids: Array,
    positions: Array,
    weights: Array,
    counts: Array,
    offsets: Array,
    short: Array,
    long: Array,
    swapped: Array,
    order: Array,
    places: Array,
    sums: Array,
) -> None:
    """Write one kind's features for each row.

    First comes the share of each text's term weight that is found in the other text, within each
    of `LEADS` and then anywhere. The cosine similarity, the log of the total shared weight, and the
    weight of the rarest shared term follow.
    """
    step, current, long_weight, long_square = len(LEADS) + 1, -1, 0.0, 0.0
    for row in order:
        if long[row] != current:
            current, long_weight, long_square = long[row], 1e-9, 1e-9
            for at in range(offsets[current], offsets[current + 1]):
                places[ids[at]] = at
                long_weight += weights[at]
                long_square += weights[at] ** 2 * counts[at]
        out, short_weight, short_square = sums[row], 1e-9, 1e-9
        mine, theirs = (step, 0) if swapped[row] else (0, step)
        for at in range(offsets[short[row]], offsets[short[row] + 1]):
            weight, other = weights[at], places[ids[at]]
            short_weight += weight
            short_square += weight**2 * counts[at]
            if offsets[current] <= other < offsets[current + 1]:
                for lead in range(step):
                    anywhere = lead == len(LEADS)
                    out[mine + lead] += weight * (anywhere or positions[other] < LEADS[lead])
                    out[theirs + lead] += weight * (anywhere or positions[at] < LEADS[lead])
                out[COSINE] += weight**2 * np.sqrt(np.float64(counts[at]) * counts[other])
                out[SHARED_WEIGHT] += weight
                out[HEAVIEST] = max(out[HEAVIEST], weight / 10)
        for lead in range(step):
            out[mine + lead] /= short_weight
            out[theirs + lead] /= long_weight
        out[COSINE] /= np.sqrt(short_square * long_square)
        out[SHARED_WEIGHT] = np.log1p(out[SHARED_WEIGHT]) / 5

"""What each code point folds to, and what part it plays in a token.

A model file carries its own table, so a newer Python's Unicode data cannot change its results.
"""

import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, Self, TypeAlias

import numpy as np

from scorer.compute.arrays import Array, offsets_of
from scorer.compute.packing import pack, unpack
from scorer.compute.stored import checked
from scorer.errors import require

CODE_POINTS = 0x110000
MAX_GROWTH = 6  # Characters for each byte: U+FDFA has 3 bytes and folds to 18 characters.

# A table entry is a code point (21 bits), its kind (3 bits) and its combining class (8 bits).
POINT_MASK, KIND_SHIFT, CLASS_SHIFT = 0x1FFFFF, 21, 24
# A kind's bits are: part of a token (1), continues a word (2), joins whatever is before it (4).
SPACE, SYMBOL, LETTER, MARK = 0, 1, 3, 5
# This kind marks a character that folds to several others, or to none. Its entry has their start
# in the table of expansions in place of the code point, and their number in place of the class.
EXPANDS = 4
# The first array has an entry for every code point, and the second is the table of expansions.
Lookup: TypeAlias = tuple[Array, Array]

APOSTROPHES = "'`\u00b4\u02bc\u2018\u2019\u201a\u201b\u2032"
QUOTES = "\u00ab\u00bb\u201c\u201d\u201e\u201f\u2033"
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
LOOKALIKES = {
    **dict.fromkeys(APOSTROPHES, "'"),
    **dict.fromkeys(QUOTES, '"'),
    **dict.fromkeys(DASHES, "-"),
    "\u0131": "i",  # Turkish dotless i, whose capital is the ordinary I
    "\u0671": "\u0627",  # Arabic alef wasla, which is usually typed as a plain alef
    "\u200b": " ",  # zero-width space
    "\ufffd": " ",  # what decoders leave for invalid bytes
}
# Variation selectors, the grapheme joiner and the Arabic tatweel change only how text looks.
DECORATIONS = ((0x034F, 0x034F), (0x0640, 0x0640), (0xFE00, 0xFE0F), (0xE0100, 0xE01EF))
# One word is written both with and without these marks.
OPTIONAL_MARKS = (
    (0x0307, 0x0307),  # The dot above, which lower-casing a Turkish dotted I leaves on the i
    (0x0591, 0x05C7),  # Hebrew vowel points and cantillation
    (0x0610, 0x06ED),  # Arabic vowel marks, shadda, hamza and Quranic signs
    (0x08CA, 0x08FF),  # Further Arabic vowel marks and Quranic signs
)
# Scripts written without spaces, where each character is a token.
UNSPACED = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x2E80, 0x312F),  # radicals, kana, bopomofo
    (0x3190, 0xA4CF),  # Han, Yi
    (0xF900, 0xFAFF),
    (0x1AFF0, 0x1B2FF),
    (0x20000, 0x3FFFF),
)


def _within(character: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    return any(first <= ord(character) <= last for first, last in ranges)


def fold(character: str) -> str:
    """Return a character's case-folded NFKD form. An invisible or optional one gives nothing."""
    if character in LOOKALIKES:
        return LOOKALIKES[character]
    category = unicodedata.category(character)
    if category == "Cf" or _within(character, DECORATIONS):
        return ""
    if category == "Mn" and _within(character, OPTIONAL_MARKS):
        return ""
    folded = unicodedata.normalize("NFKD", character).casefold()
    return folded if folded == character else "".join(map(fold, folded))


def kind_of(character: str) -> int:
    """Return the part that a folded character plays in a token."""
    category = unicodedata.category(character)
    if category[0] == "Z" or category in ("Cc", "Cs"):
        return SPACE
    if category[0] == "M":
        return MARK
    if category[0] in "LN" and not _within(character, UNSPACED):
        return LETTER
    return SYMBOL


@dataclass(frozen=True, eq=False)
class Characters:
    """The character table, in the compact form that a model file stores."""

    run_starts: Array  # The first code point of each run with one kind and combining class.
    run_traits: Array  # Each run's kind + 8 * its combining class.
    folded: Array  # The code points that do not fold to themselves.
    fold_lengths: Array
    fold_points: Array

    def to_json(self) -> dict[str, Any]:
        return {name: pack(getattr(self, name), "<u4") for name in self.__dataclass_fields__}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        packed = checked(stored, dict[str, str])
        require(packed.keys() >= cls.__dataclass_fields__.keys(), "an array is missing")
        return cls._unpacked(*(packed[name] for name in cls.__dataclass_fields__))

    @classmethod
    @lru_cache(maxsize=4)
    def _unpacked(cls, *packed: str) -> Self:
        """Equal tables are cached as one object, so `SharedTokens` can compare them by identity."""
        table = cls(*(unpack(text, "<u4", CODE_POINTS) for text in packed))
        table._check()
        return table

    def _check(self) -> None:
        """Check everything that the kernels assume, because they do not check bounds."""
        bounds = np.append(self.run_starts.astype(np.int64), CODE_POINTS)
        require(bounds[0] == 0 and (np.diff(bounds) > 0).all(), "run_starts is out of order")
        require(len(self.run_traits) == len(self.run_starts), "run_traits has the wrong length")
        kinds, classes = self.run_traits & 7, self.run_traits >> 3
        known = (kinds == SYMBOL) | (kinds == LETTER) | (kinds == MARK) | (self.run_traits == SPACE)
        require(known.all() and classes.max() < 256, "run_traits has an unknown kind or class")
        require(
            len(self.fold_lengths) == len(self.folded)
            and self.fold_lengths.sum() == len(self.fold_points),
            "fold_lengths does not match folded and fold_points",
        )
        largest = max(self.folded.max(initial=0), self.fold_points.max(initial=0))
        require(largest < CODE_POINTS, "the character table has a number that is no code point")
        utf8_bytes = 1 + np.searchsorted([0x80, 0x800, 0x10000], self.folded, side="right")
        require(
            (self.fold_lengths <= MAX_GROWTH * utf8_bytes).all()
            and (self.fold_lengths[utf8_bytes == 1] == 1).all(),
            "a character folds to too many others",
        )

    @cached_property
    def lookup(self) -> Lookup:
        entries = np.repeat(
            self.run_traits << KIND_SHIFT, np.diff(self.run_starts, append=CODE_POINTS)
        )
        entries |= np.arange(CODE_POINTS, dtype=np.uint32)
        # A space is all zeros, so that it adds nothing to a hash.
        entries[entries < 1 << KIND_SHIFT] = SPACE
        expansions = entries[self.fold_points]
        starts = offsets_of(self.fold_lengths)[:-1]
        entries[self.folded] = starts | EXPANDS << KIND_SHIFT | self.fold_lengths << CLASS_SHIFT
        single = self.fold_lengths == 1
        entries[self.folded[single]] = expansions[starts[single]]
        return entries, expansions


@cache
def current_characters() -> Characters:
    """Build the table from this Python's Unicode data."""
    traits = np.full(CODE_POINTS, SYMBOL, np.uint32)
    folds = {}
    # The other planes hold only unassigned and private code points.
    for point in (*range(0x40000), *range(0xE0000, 0xE1000)):
        character = chr(point)
        category = unicodedata.category(character)
        if category in ("Cn", "Co") or (0x3400 <= point <= 0x9FFF or 0x20000 <= point < 0x2F800):
            continue  # Most of Unicode is symbols that fold to themselves.
        traits[point] = kind_of(character) + 8 * unicodedata.combining(character)
        if (folded := fold(character)) != character:
            folds[point] = folded
    run_starts = np.flatnonzero(np.diff(traits, prepend=-1)).astype(np.uint32)
    return Characters(
        run_starts,
        traits[run_starts],
        np.array(list(folds), np.uint32),
        np.array([len(folded) for folded in folds.values()], np.uint32),
        np.array([ord(c) for folded in folds.values() for c in folded], np.uint32),
    )

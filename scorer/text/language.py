"""Tell whether a text is in a model's language, from the word ids that it already has.

This is a unigram likelihood-ratio test. Each known word carries evidence for the language or
against it, and each unknown word counts against it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.kernels import inlined, kernel
from scorer.compute.packing import pack, unpack
from scorer.compute.stored import read_record
from scorer.errors import require

SAMPLED_WORDS = 16  # The mean evidence is taken over this many of a text's known words.
SPACE_WINDOW = 16  # Most texts have a space in their first 16 bytes.
SPACE, ZERO, NINE, SLASH, AT, UNDERSCORE, STOP, W = b" 09/@_.w"


@dataclass(frozen=True, eq=False)
class Language:
    evidence: Array  # An int8 for an unknown word, and then one for each word of the vocabulary.

    def to_json(self) -> dict[str, Any]:
        return {"evidence": pack(self.evidence, "i1")}

    @classmethod
    def from_json(cls, stored: dict[str, Any], words: int) -> Self:
        language = read_record(cls, stored, evidence=lambda text: unpack(text, "i1", words + 1))
        require(len(language.evidence) == words + 1, "evidence does not match the words")
        return language


@inlined
def _is_identifier(data: Array, start: int, stop: int) -> bool:
    """Whether a text has no spaces, and looks like a link, an address or a code."""
    while start < stop and data[np.uintp(start)] <= SPACE:
        start += 1
    while start < stop and data[np.uintp(stop - 1)] <= SPACE:
        stop -= 1
    if stop - start >= SPACE_WINDOW:  # A loop of fixed length has no branch to mispredict.
        spaces = 0
        for step in range(SPACE_WINDOW):
            spaces |= data[np.uintp(start + step)] <= SPACE
        if spaces:
            return False
    for at in range(start, stop):
        if data[np.uintp(at)] <= SPACE:
            return False
    for at in range(start, stop):
        byte = data[at]
        if ZERO <= byte <= NINE or byte in (SLASH, AT, UNDERSCORE):
            return True
        if byte == STOP and at == start + 3 and data[start] == data[at - 2] == data[at - 1] == W:
            return True
    return False


@inlined
def _count_pictographs(data: Array, start: int, stop: int) -> int:
    """Count the characters in U+2400 to 2BFF and U+1F000 to 1FFFF, which hold the emoji."""
    count = 0
    for at in range(start, stop - 1):
        lead, following = data[at], data[at + 1]
        count += lead == 0xE2 and 0x90 <= following <= 0xAF
        count += lead == 0xF0 and following == 0x9F
    return count


@kernel
def mark_unreadable(
    evidence: Array,
    data: Array,
    starts: Array,
    stops: Array,
    ids: Array,
    offsets: Array,
    words: Array,
    unknown: Array,
    unreadable: Array,
) -> None:
    """Mark the texts that are not in the language. A text's ids start with its word ids."""
    last_word = np.uintp(len(evidence) - 1)
    for row in range(len(unreadable)):
        total = sampled = 0
        first = offsets[row]
        for step in range(min(offsets[row + 1] - first, SAMPLED_WORDS)):
            entry = np.uintp(ids[np.uintp(first + step)])
            is_word = entry <= last_word  # Masking is quicker than a branch that leaves the loop.
            total += evidence[min(entry, last_word)] * is_word
            sampled += int(is_word)
        # Both sides are multiplied by `sampled`, which spares a division.
        support = total * (words[row] - unknown[row])
        penalty = -np.int64(evidence[0]) * sampled
        foreign = support <= penalty * unknown[row]
        if foreign:  # Emoji belong to no language, so they do not count as unknown.
            pictographs = _count_pictographs(data, starts[row], stops[row])
            foreign = support <= penalty * max(0, unknown[row] - pictographs)
        unreadable[row] = words[row] > 0 and (
            foreign or _is_identifier(data, starts[row], stops[row])
        )

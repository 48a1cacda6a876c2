"""Tell whether a text is in a model's language, from the word ids that it already has.

This is a unigram likelihood-ratio test. Each known word carries evidence for the language or
against it, and each unknown word counts against it. A rating or an emoticon has no word and looks
like an identifier, so the model lists those that can be a whole text. They are its `verdicts`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta

from scorer.compute.arrays import Array
from scorer.compute.kernels import inlined, kernel
from scorer.compute.packing import pack, unpack
from scorer.compute.stored import read_record
from scorer.errors import require

SAMPLED_WORDS = 16  # The mean evidence is taken over this many of a text's known words.
SPACE_WINDOW = 16  # Most texts have a space in their first 16 bytes.
SPACE, ZERO, NINE, SLASH, AT, UNDERSCORE, STOP, W, EXCLAMATION = b" 09/@_.w!"
VERDICT_BYTES = 8  # A verdict has at most this many bytes, so that it fits one integer.

# A verdict is printable ASCII without `!`, and does not end in a full stop.
Verdict = Annotated[str, Meta(max_length=VERDICT_BYTES, pattern=r'\A["-~]+(?<!\.)\Z')]


@dataclass(frozen=True, eq=False)
class Language:
    evidence: Array  # An int8 for an unknown word, and then one for each word of the vocabulary.
    verdicts: list[Verdict] = field(default_factory=list)  # Whole texts, such as 10/10 and :).

    @cached_property
    def verdict_keys(self) -> Array:
        """The bytes of each verdict as one integer, in ascending order."""
        return np.array(sorted(int.from_bytes(text.encode()) for text in self.verdicts), np.int64)

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"evidence": pack(self.evidence, "i1")}
        if self.verdicts:
            stored["verdicts"] = self.verdicts
        return stored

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


@inlined
def _is_verdict(keys: Array, data: Array, start: int, stop: int) -> bool:
    """Whether a text is a verdict, apart from white space, any `!`, and full stops at its end."""
    key = size = 0
    for at in range(stop - 1, start - 1, -1):
        byte = np.int64(data[at])
        if byte > EXCLAMATION and (size > 0 or byte != STOP):
            if size == VERDICT_BYTES or byte >= 0x80:
                return False
            key |= int(byte << 8 * size)
            size += 1
    position = np.searchsorted(keys, key)
    return bool(position < len(keys) and keys[position] == key)


@kernel
def mark_unreadable(
    evidence: Array,
    verdict_keys: Array,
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
        start, stop = starts[row], stops[row]
        is_other_text = words[row] > 0 and (foreign or _is_identifier(data, start, stop))
        unreadable[row] = is_other_text and not _is_verdict(verdict_keys, data, start, stop)

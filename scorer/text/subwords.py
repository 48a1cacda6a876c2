"""Texts as a transformer reads them: sub-word ids from the `tokenizers` library, in a template.

The library only splits. Cutting and joining happen here, so that a repeated text of a pair is split
once, and because the library's own truncation takes quadratic time on two long texts.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, offsets_of
from scorer.compute.kernels import kernel
from scorer.compute.slicing import slices
from scorer.errors import first_sentence, require
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded
from scorer.text.folding import decoded
from scorer.text.tokens import ranks, split

# A template is a list of [id, type]. These ids stand for the first and the second text.
FIRST, SECOND = -1, -2


@dataclass(frozen=True, eq=False)
class SubwordEncoder:
    characters: Characters  # With these, every kind of model agrees on words and on blank texts.
    definition: str  # This is tokenizer.json, without padding or truncation.
    size: int
    unknown_id: int | None
    templates: list[list[list[int]]]  # There is one for a single text, and one for a pair.
    keep_end: bool
    slice_bytes: ClassVar[int] = 2**18

    @cached_property
    def _split(self) -> Any:
        from tokenizers import Tokenizer

        try:
            library: Any = Tokenizer.from_str(self.definition)
        except Exception as error:  # The library raises no narrower class.
            raise ValueError(f"definition is no tokenizer: {first_sentence(error)}") from error
        # Version 1 is many times faster, but `transformers` cannot be installed beside it.
        is_new = hasattr(library, "compile")
        return library.compile().encode_batch if is_new else library.encode_batch_fast

    @cached_property
    def entries(self) -> list[str]:
        """The entries of the vocabulary, without their word-start marks."""
        stored = json.loads(self.definition)["model"]["vocab"]
        return [(e if isinstance(e, str) else e[0]).lstrip("\u0120\u2581") for e in stored]

    @property
    def words(self) -> list[str]:
        """The entries that are plain words."""
        return [
            word for word in self.entries if len(word) > 1 and word.isascii() and word.isalpha()
        ]

    @property
    def has_types(self) -> bool:
        return any(kind for _, kind in self.templates[1])

    def encode(self, texts: pa.Array, max_length: int) -> Encoded:
        return self.encode_joined([(texts, np.arange(len(texts)))], max_length)[0]

    def encode_joined(
        self, sides: Sequence[tuple[pa.Array, Array]], max_length: int
    ) -> tuple[Encoded, Array]:
        """Return each row's ids, and their types. A side is distinct texts, and each row's text."""
        parts = (part for texts, _ in sides for part in slices(texts, self.slice_bytes))
        texts = Encoded.join([self._whole(part) for part in parts])
        firsts = offsets_of(np.array([len(texts) for texts, _ in sides]))
        rows = np.stack([rows + first for (_, rows), first in zip(sides, firsts, strict=False)])
        template = np.array(self.templates[len(sides) - 1])
        marks, lengths = len(template) - len(sides), texts.lengths[rows]
        kept = _longest_first(lengths, max_length - marks)
        starts = texts.offsets[rows]
        if self.keep_end:
            starts += lengths - kept
        offsets = offsets_of(kept.sum(0) + marks)
        ids, types = np.empty((2, offsets[-1]), np.int32)
        _fill(template, texts.ids, starts, kept, ids, types)
        cut = (texts.cut[rows] | (kept < lengths)).any(0)
        counts = texts.words[rows].sum(0), texts.unknown[rows].sum(0)
        blank, unreadable = texts.blank[rows].all(0), texts.unreadable[rows].all(0)
        return Encoded(ids, offsets, blank, cut, *counts, unreadable), types

    def _whole(self, texts: pa.Array) -> Encoded:
        found = self._split(decoded(texts, self.keep_end), add_special_tokens=False)
        offsets = offsets_of(np.fromiter(map(len, found), np.int64, len(found)))
        ids = np.fromiter(chain.from_iterable(text.ids for text in found), np.int32, offsets[-1])
        unknown = np.diff(ranks((ids == self.unknown_id).nonzero()[0], offsets))
        words = split(texts, self.characters, keep_end=self.keep_end)
        counts, unreadable = np.diff(words.offsets), np.zeros(len(texts), bool)
        return Encoded(ids, offsets, words.blank, words.cut, counts, unknown, unreadable)

    def to_json(self) -> dict[str, Any]:
        stored = {item.name: getattr(self, item.name) for item in fields(self)}
        return {"type": "subwords", **stored, "characters": self.characters.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values = {item.name: stored[item.name] for item in fields(cls)}
        values["characters"] = Characters.from_json(stored["characters"])
        for template, slots in zip(values["templates"], ([FIRST], [SECOND, FIRST]), strict=True):
            ids = sorted(entry for entry, _ in template)
            found = [entry for entry in ids if entry < 0]
            require(found == slots, "templates must have one place for each text")
            require(ids[-1] < values["size"], "templates has an id outside the vocabulary")
        return cls(**values)


def _longest_first(lengths: Array, room: int) -> Array:
    """Shorten the longer text until both fit. An odd id stays with the longer, or the second."""
    if len(lengths) == 1:
        return np.minimum(lengths, room)
    first_is_longer = lengths[0] > lengths[1]
    shares = np.stack([room + first_is_longer, room + ~first_is_longer]) // 2
    kept: Array = np.minimum(lengths, np.maximum(shares, room - lengths[::-1]))
    return kept


@kernel
def _fill(
    template: Array, found: Array, starts: Array, counts: Array, ids: Array, types: Array
) -> None:
    used = 0
    for row in range(starts.shape[1]):
        for slot in range(len(template)):
            entry, side = template[slot, 0], FIRST - template[slot, 0]
            for step in range(1 if entry >= 0 else counts[side, row]):
                ids[used] = entry if entry >= 0 else found[starts[side, row] + step]
                types[used] = template[slot, 1]
                used += 1

"""Texts as a transformer reads them: sub-word ids from the `tokenizers` library, in a template.

The library only splits. Cutting and joining happen here, so that a repeated text of a pair is split
once, and because the library's own truncation takes quadratic time on two long texts.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from msgspec import Meta

from scorer.compute.arrays import Array, offsets_of
from scorer.compute.kernels import kernel
from scorer.compute.slicing import slices
from scorer.compute.stored import Id, Size, read_record
from scorer.errors import first_sentence, require
from scorer.text.characters import Characters
from scorer.text.encoded import Encoded
from scorer.text.folding import decoded
from scorer.text.tokens import counts_below, split

# A template lists the (id, token type) of a row's special tokens and texts, in order. These two ids
# stand for the first and the second text.
FIRST, SECOND = -1, -2
Template = list[tuple[Annotated[int, Meta(ge=SECOND, lt=2**31)], Id]]


@dataclass(frozen=True, eq=False)
class SubwordEncoder:
    characters: Characters  # For counting words and finding blank texts as other encoders do.
    definition: str  # The content of tokenizer.json, without padding or truncation.
    size: Size
    unknown_id: Id | None
    templates: tuple[Template, Template]  # For a single text, and for a pair.
    keep_end: bool  # Whether a long text loses its start instead of its end.
    prefix: str = ""  # A prompt, which is joined to a row's first text before that is split.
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
        """Return each row's ids, and their token types.

        There is one side for single texts, and two for pairs. A side holds its distinct texts, and
        the position of each row's text among them.
        """
        texts = Encoded.join(
            [
                self._encode_uncut(part, prefix)
                for (side, _), prefix in zip(sides, (self.prefix, ""), strict=False)
                for part in slices(side, self.slice_bytes)
            ]
        )
        # `texts` has the texts of all the sides, so each side's positions need an offset.
        firsts = offsets_of(np.array([len(side) for side, _ in sides]))
        rows = np.stack([at + first for (_, at), first in zip(sides, firsts, strict=False)])
        template = np.array(self.templates[len(sides) - 1])
        special = len(template) - len(sides)
        lengths = texts.lengths[rows]
        kept = _longest_first(lengths, max_length - special)
        starts = texts.offsets[rows]
        if self.keep_end:
            starts += lengths - kept
        offsets = offsets_of(kept.sum(0) + special)
        ids, types = np.empty((2, offsets[-1]), np.int32)
        _fill(template, texts.ids, starts, kept, ids, types)
        cut = (texts.cut[rows] | (kept < lengths)).any(0)
        counts = texts.words[rows].sum(0), texts.unknown[rows].sum(0)
        blank, unreadable = texts.blank[rows].all(0), texts.unreadable[rows].all(0)
        return Encoded(ids, offsets, blank, cut, *counts, unreadable), types

    def _encode_uncut(self, texts: pa.Array, prefix: str) -> Encoded:
        strings = decoded(texts, self.keep_end)
        if prefix:
            strings = [prefix + text for text in strings]
        found = self._split(strings, add_special_tokens=False)
        offsets = offsets_of(np.fromiter(map(len, found), np.int64, len(found)))
        ids = np.fromiter(chain.from_iterable(text.ids for text in found), np.int32, offsets[-1])
        unknown = np.diff(counts_below((ids == self.unknown_id).nonzero()[0], offsets))
        words = split(texts, self.characters, keep_end=self.keep_end)
        counts, unreadable = np.diff(words.offsets), np.zeros(len(texts), bool)
        return Encoded(ids, offsets, words.blank, words.cut, counts, unknown, unreadable)

    def to_json(self) -> dict[str, Any]:
        stored = {item.name: getattr(self, item.name) for item in fields(self)}
        if not self.prefix:
            del stored["prefix"]
        return {"type": "subwords", **stored, "characters": self.characters.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        encoder = read_record(cls, stored, characters=Characters.from_json)
        for template, slots in zip(encoder.templates, ([FIRST], [SECOND, FIRST]), strict=True):
            ids = sorted(entry for entry, _ in template)
            found = [entry for entry in ids if entry < 0]
            require(found == slots, "templates must have one place for each text")
            require(ids[-1] < encoder.size, "templates has an id outside the vocabulary")
        return encoder


def _longest_first(lengths: Array, room: int) -> Array:
    """Return how many ids each text keeps, as `transformers` truncates with "longest_first".

    If `room` is odd, the extra id goes to the longer text, or in a tie to the second.
    """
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
    """Write the template once for each row, with `counts` ids from `found` for each text."""
    used = 0
    for row in range(starts.shape[1]):
        for slot in range(len(template)):
            entry, side = template[slot, 0], FIRST - template[slot, 0]
            for step in range(1 if entry >= 0 else counts[side, row]):
                ids[used] = entry if entry >= 0 else found[starts[side, row] + step]
                types[used] = template[slot, 1]
                used += 1

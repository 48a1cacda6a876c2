"""Cut texts into sentences with NLTK's Punkt, whose parameters the model file holds."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings, offsets_of
from scorer.compute.stored import Positive
from scorer.text.characters import LOOKALIKES
from scorer.text.folding import decoded
from scorer.text.nltk_modules import nltk_module

PUNKT = "nltk.tokenize.punkt"
# This matches a full stop between a word of ASCII letters and the start of the next sentence.
PLAIN_END = re.compile(r"""([A-Za-z]{2,})\.(\s+[\w"]|"$)""")
FIT_CHARACTERS = 4_000_000  # Punkt is trained on at most this much text.
# Punkt knows only ASCII quotes and dashes, so their typographic forms are replaced.
ASCII_FORMS = {mark: plain for mark, plain in LOOKALIKES.items() if not plain.isalpha()}
TYPOGRAPHIC = re.compile(f"[{''.join(ASCII_FORMS)}]")


def _strings(texts: pa.Array) -> list[str]:
    return [
        text if text.isascii() else TYPOGRAPHIC.sub(lambda mark: ASCII_FORMS[mark[0]], text)
        for text in decoded(texts)
    ]


@dataclass(frozen=True)
class Windows:
    """The first `length` words of each of a text's first `count` sentences."""

    count: Positive
    length: Positive
    abbreviations: list[str]
    collocations: list[tuple[str, str]]
    starters: list[str]
    orthography: dict[str, int]

    @classmethod
    def fitted(cls, texts: pa.Array, count: int, length: int) -> Self:
        sample = "\n\n".join(_strings(texts[:20_000]))[:FIT_CHARACTERS]
        found = nltk_module(PUNKT).PunktTrainer(sample).get_params()
        return cls(
            count,
            length,
            sorted(found.abbrev_types),
            sorted(found.collocations),
            sorted(found.sent_starters),
            {word: uses for word, uses in sorted(found.ortho_context.items()) if uses},
        )

    @cached_property
    def parameters(self) -> Any:
        parameters = nltk_module(PUNKT).PunktParameters()
        parameters.abbrev_types = set(self.abbreviations)
        parameters.collocations = set(map(tuple, self.collocations))
        parameters.sent_starters = set(self.starters)
        parameters.ortho_context = _Orthography(self.orthography)
        return parameters

    @cached_property
    def _punkt(self) -> Any:
        """Punkt with a shortcut: a full stop after an ordinary word always ends a sentence."""
        punkt = nltk_module(PUNKT).PunktSentenceTokenizer(self.parameters)
        doubtful = {*self.abbreviations, *(first for first, _ in self.collocations)}
        slow_test = punkt.text_contains_sentbreak

        def test(context: str) -> bool:
            plain = PLAIN_END.match(context)
            return bool(plain and plain[1].lower() not in doubtful) or slow_test(context)

        punkt.text_contains_sentbreak = test
        return punkt

    def sentences(self, texts: pa.Array) -> tuple[pa.Array, Array, Array]:
        """Return the kept sentences, the offset of each text's first, and which texts had more."""
        sentences, counts = [], []
        for text in _strings(texts):
            spans = list(islice(self._punkt.span_tokenize(text), self.count + 1))
            sentences += [text[start:stop] for start, stop in spans[: self.count]]
            counts.append(len(spans))
        found = np.array(counts, np.int64)
        return from_strings(sentences), offsets_of(found.clip(max=self.count)), found > self.count


class _Orthography(dict[str, int]):
    """Punkt's own defaultdict would grow with every new word that is looked up."""

    def __missing__(self, word: str) -> int:
        return 0

"""Which words moved a prediction, by leave-one-out occlusion, which works for any model."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from scorer.compute.arrays import Array, from_strings
from scorer.model.file import ModelFile
from scorer.model.scorers import RunGraph
from scorer.model.scores import Scores
from scorer.text.characters import LETTER, MARK, SPACE, fold, kind_of

Span = tuple[int, int]

BATCH_CHARACTERS = 2**22

# A text's shape has one of these for each character. Any other character is a symbol, "s".
SHAPES = {LETTER: "w", MARK: "m", SPACE: " "}
# A word is letters and their marks, with apostrophes inside. A symbol is a word of its own.
WORD_SHAPE = re.compile(r"w[wm]*(?:'w[wm]*)*|[s']m*")


class Occlusion(NamedTuple):
    words: list[tuple[str, str]]  # Each word comes with the name of its column.
    scores: Scores  # The row itself comes first, and then the row without each word.

    def influences(self, values: Array) -> list[dict[str, Any]]:
        """Say how much each word adds to a value of the scores, the most influential first."""
        effects = (values[0] - values[1:]).tolist()
        found = sorted(zip(self.words, effects, strict=True), key=lambda pair: -abs(pair[1]))
        return [
            {"word": word, "column": column, "effect": effect} for (word, column), effect in found
        ]


def occluded(run: RunGraph, file: ModelFile, texts: Sequence[str]) -> Occlusion:
    """Score a row without each of its words in turn. A word's uses are removed together."""
    removals = [
        (side, spans) for side, text in enumerate(texts) for spans in _word_spans(text).values()
    ]
    words = [
        (texts[side][slice(*spans[0])], file.manifest.columns[side]) for side, spans in removals
    ]
    variants = chain([texts], (_without(texts, side, spans) for side, spans in removals))
    # Each variant is nearly as long as the row, so only a few of a long row's are held at once.
    batch_rows = 1 + BATCH_CHARACTERS // sum(map(len, texts))
    parts = []
    while batch := list(islice(variants, batch_rows)):
        parts.append(run(file, [from_strings(list(column)) for column in zip(*batch, strict=True)]))
    return Occlusion(words, Scores.join(parts))


def _without(texts: Sequence[str], side: int, spans: list[Span]) -> list[str]:
    variant = list(texts)
    for start, stop in reversed(spans):
        variant[side] = f"{variant[side][:start]} {variant[side][stop:]}"
    return variant


def _word_spans(text: str) -> dict[str, list[Span]]:
    """Find each word in the text as it was typed, since the tokenizer keeps no such positions."""
    folded = [fold(character) for character in text]
    shape = "".join(map(_shape_of, folded))
    spans = defaultdict(list)
    for match in WORD_SHAPE.finditer(shape):
        word = "".join(folded[match.start() : match.end()])
        spans[word].append(match.span())
    return spans


def _shape_of(folded: str) -> str:
    if folded == "'":
        return folded
    if not folded:  # Folding removed the character, so it does not break a word.
        return SHAPES[MARK]
    return SHAPES.get(kind_of(folded[0]), "s")

"""Which words moved a prediction, by leave-one-out occlusion, which works for any model."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import from_strings
from scorer.model.file import ModelFile
from scorer.model.scorers import RunGraph
from scorer.text.characters import LETTER, MARK, SPACE, fold, kind_of

Span = tuple[int, int]

# A text's shape has one of these for each character. Any other character is a symbol, "s".
SHAPES = {LETTER: "w", MARK: "m", SPACE: " "}
# A word is letters and their marks, with apostrophes inside. A symbol is a word of its own.
WORD_SHAPE = re.compile(r"w[wm]*(?:'w[wm]*)*|[s']m*")


class Influence(NamedTuple):
    word: str
    column: str
    effect: float  # The change in the class's log odds, positive if the word speaks for the class.


def influences(
    run: RunGraph, file: ModelFile, texts: Sequence[str], predicted_class: int
) -> list[Influence]:
    """Return a row's words, the most influential first. A word's uses are removed together."""
    words = []
    variants = [list(texts)]  # The row itself comes first, and then the row without each word.
    for side, text in enumerate(texts):
        for spans in _word_spans(text).values():
            start, stop = spans[0]
            words.append((text[start:stop], file.manifest.columns[side]))
            variant = list(texts)
            variant[side] = _without(text, spans)
            variants.append(variant)
    columns = [from_strings(list(column)) for column in zip(*variants, strict=True)]
    scores = run(file, columns)
    probabilities = scores.probabilities.astype(np.float64) + 1e-30
    # With nothing left to read, the best guess is the mix of classes in training, if it is known.
    training = file.manifest.statistics
    probabilities[scores.blank | scores.unreadable] = training.class_rows if training else 1
    others = np.delete(probabilities, predicted_class, axis=1).sum(axis=1)
    log_odds = np.log(probabilities[:, predicted_class] / others)
    effects = log_odds[0] - log_odds[1:]
    found = [
        Influence(word, column, float(effect))
        for (word, column), effect in zip(words, effects, strict=True)
    ]
    return sorted(found, key=lambda influence: -abs(influence.effect))


def _without(text: str, spans: list[Span]) -> str:
    for start, stop in reversed(spans):
        text = f"{text[:start]} {text[stop:]}"
    return text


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

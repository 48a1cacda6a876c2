"""Which words moved a prediction, by leave-one-out occlusion, which works for any model.

The effects need not add up, because removing a word also breaks the n-grams that it is part of.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from scorer.compute.arrays import Array, from_strings
from scorer.model.file import ModelFile
from scorer.model.scorers import RunGraph
from scorer.model.scores import Scores
from scorer.model.tasks.multilabel import MultiLabel
from scorer.model.tasks.regression import Regression
from scorer.text.characters import LETTER, MARK, SPACE, fold, kind_of
from scorer.text.markup import strip_markup

Span = tuple[int, int]

BATCH_CHARACTERS = 2**22
LEAST_PROBABILITY = 1e-7  # A float32 sigmoid says nothing of the odds beyond this.

# A text's shape has one of these for each character. Any other character is a symbol, "s".
SHAPES = {LETTER: "w", MARK: "m", SPACE: " "}
# A word is letters and their marks, with apostrophes inside. A symbol is a word of its own.
WORD_SHAPE = re.compile(r"w[wm]*(?:'w[wm]*)*|[s']m*")


def explain_row(
    run: RunGraph, file: ModelFile, texts: Sequence[str], prediction: Any
) -> list[dict[str, Any]]:
    """Return an answered row's words with their effects on its prediction, the largest first."""
    words, scores = _scores_without_each_word(run, file, texts)
    task, training = file.manifest.scoring_task, file.manifest.statistics
    outputs = scores.probabilities.astype(np.float64)
    if isinstance(task, Regression):
        # A row with nothing left to read has a standard score of 0, which is the mean.
        return _effects(words, outputs[:, 0] * task.settings.scale)

    # With nothing left to read, the best guess is each label's rate in training, if that is known.
    rates = np.divide(training.class_rows, max(1, training.rows)) if training else 0.5
    outputs[~scores.answered] = rates
    if isinstance(task, MultiLabel):
        outputs = outputs.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        log_odds = np.log(outputs / (1 - outputs))
        # Explain each predicted label in turn or, if there is none, the likeliest.
        numbers = [task.labels.number(label, "--explain") for label in prediction]
        return [
            {"label": task.labels.values[number], **effect}
            for number in numbers or [int(log_odds[0].argmax())]
            for effect in _effects(words, log_odds[:, number])
        ]
    number = task.labels.number(prediction, "--explain")
    outputs += 1e-30  # A probability of 0 has no logarithm.
    others = np.delete(outputs, number, axis=1).sum(axis=1)
    return _effects(words, np.log(outputs[:, number] / others))


def _effects(words: list[tuple[str, str]], values: Array) -> list[dict[str, Any]]:
    """Return each word's effect. `values[0]` is the whole row's, and each other lacks one word."""
    effects = (values[0] - values[1:]).tolist()
    found = sorted(zip(words, effects, strict=True), key=lambda pair: -abs(pair[1]))
    return [{"word": word, "column": column, "effect": effect} for (word, column), effect in found]


def _scores_without_each_word(
    run: RunGraph, file: ModelFile, texts: Sequence[str]
) -> tuple[list[tuple[str, str]], Scores]:
    """Return a row's words with their columns' names, and its scores: whole, then without each.

    All the uses of a word in one column are removed together.
    """
    if file.manifest.tokenizer.markup == "strip":  # A tag is no word, and can hide inside one.
        texts = strip_markup(from_strings(list(texts))).to_pylist()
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
    return words, Scores.join(parts)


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

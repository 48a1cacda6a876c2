"""Which words moved a prediction. It scores the text without each, so it works for any model."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import from_strings
from scorer.model.loaded import Model
from scorer.text.characters import LETTER, MARK, SPACE, fold, kind_of


class Influence(NamedTuple):
    word: str
    column: str
    effect: float  # on the log odds of the class; positive if the word speaks for it


def explain(model: Model, texts: Sequence[str], chosen: int) -> list[Influence]:
    """Return the words of one row, from the most influential down. A word's uses go together."""
    words, variants = [], [list(texts)]
    for k, text in enumerate(texts):
        for spans in _word_spans(text).values():
            rest = text
            for start, stop in reversed(spans):
                rest = f"{rest[:start]} {rest[stop:]}"
            words.append((text[slice(*spans[0])], model.manifest.columns[k]))
            variants.append([*texts[:k], rest, *texts[k + 1 :]])
    columns = [from_strings(list(column)) for column in zip(*variants, strict=True)]
    scores = model.own_scores(columns, model.threads)
    probabilities = scores.probabilities.astype(np.float64) + 1e-30
    # With no word left, only the mix of classes in training is, if that is known.
    probabilities[scores.blank] = model.manifest.training.get("class_rows", 1)
    others = np.delete(probabilities, chosen, axis=1).sum(axis=1)
    odds = np.log(probabilities[:, chosen] / others)
    found = [
        Influence(*word, float(odds[0] - rest)) for word, rest in zip(words, odds[1:], strict=True)
    ]
    return sorted(found, key=lambda influence: -abs(influence.effect))


def _word_spans(text: str) -> dict[str, list[tuple[int, int]]]:
    """Find each word in the text as it was typed; the tokenizer keeps no such positions."""
    folded = [fold(character) for character in text]
    letters = {LETTER: "w", MARK: "m", SPACE: " "}
    shape = "".join(
        "'" if f == "'" else letters.get(kind_of(f[0]), "s") if f else "m" for f in folded
    )
    spans = defaultdict(list)
    for match in re.finditer(r"w[wm]*(?:'w[wm]*)*|[s']m*", shape):
        spans["".join(folded[slice(*match.span())])].append(match.span())
    return spans

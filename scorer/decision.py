"""From probabilities to the columns that a user gets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, to_arrow
from scorer.errors import UsageError
from scorer.labels import Label, Labels

NO_CLASS = -1


class Scores(NamedTuple):
    """What a model says of each row."""

    probabilities: Array  # [rows, classes]; zeros for a blank row
    blank: Array
    cut: Array
    words: Array
    unknown: Array  # words

    def take(self, rows: Array) -> "Scores":
        return Scores(*(values[rows] for values in self))

    @staticmethod
    def join(parts: list["Scores"]) -> "Scores":
        if len(parts) == 1:
            return parts[0]
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, kw_only=True)
class Decision:
    """How a class is chosen, and what is reported of it."""

    probabilities: bool = False
    thresholds: Mapping[Label, float] = field(default_factory=dict)
    min_confidence: float = 0.0
    prefix: str = ""

    def __post_init__(self) -> None:
        for value in (*self.thresholds.values(), self.min_confidence):
            if not 0 <= value <= 1:
                raise UsageError(
                    f"--threshold and --min-confidence take a probability from 0 to 1, not {value}."
                )

    def names(self, labels: Labels) -> list[str]:
        extra = [f"prob_{name}" for name in labels.names] if self.probabilities else []
        return [self.prefix + name for name in ("prediction", "confidence", *extra)]

    def choose(self, scores: Scores, labels: Labels) -> tuple[Array, Array]:
        """Return each row's class or NO_CLASS, and the probability of its best candidate.

        A label with a threshold wins when its probability reaches the threshold, and otherwise
        cannot win.
        """
        merit = scores.probabilities
        if self.thresholds:
            merit = merit.copy()
            for label, threshold in self.thresholds.items():
                number = labels.number(label, "--threshold")
                column = scores.probabilities[:, number]
                merit[:, number] = column + np.where(column >= threshold, 2, -2)
        rows, best = np.arange(len(merit)), merit.argmax(axis=1)
        confidence = scores.probabilities[rows, best]
        none = scores.blank | (confidence < self.min_confidence)
        if self.thresholds:
            none |= merit[rows, best] < 0
        best[none] = NO_CLASS
        return best, confidence

    def table(self, scores: Scores, labels: Labels) -> tuple[pa.Table, Array]:
        """Return the result columns, and each row's class."""
        classes, confidence = self.choose(scores, labels)
        numbers = [confidence, *(scores.probabilities.T if self.probabilities else ())]
        scored = ~scores.blank
        columns = [labels.array.take(to_arrow(classes, classes != NO_CLASS))]
        columns += [to_arrow(values, scored) for values in numbers]
        return pa.Table.from_arrays(columns, self.names(labels)), classes

"""A graph's outputs for some rows, before a prediction is chosen from them."""

from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array


class Scores(NamedTuple):
    # The shape is [rows, labels], and a blank or unreadable row has zeros. A regression has one
    # column, which holds z-scores.
    probabilities: Array
    blank: Array  # The row has no text.
    cut: Array  # The model read only part of the row.
    words: Array  # How many words the row has.
    unknown: Array  # How many of those words the vocabulary lacks.
    escalated: Array  # A cascade's second model was asked.
    unreadable: Array  # The row has text, but the model knows too little of it to answer.
    answered: Array  # The row is neither blank nor unreadable.

    def overruled(self, rows: Array, second: "Scores") -> "Scores":
        """Replace some rows' scores with those of a second model."""
        changed = {}
        for name in ("probabilities", "blank", "cut", "unreadable", "answered"):
            changed[name] = getattr(self, name).copy()
            changed[name][rows] = getattr(second, name)
        escalated = self.escalated.copy()
        escalated[rows] = True
        return self._replace(**changed, escalated=escalated)

    def take(self, rows: Array) -> "Scores":
        return Scores(*(values[rows] for values in self))

    @staticmethod
    def join(parts: list["Scores"]) -> "Scores":
        if len(parts) == 1:
            return parts[0]
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

"""Regression: each row gets a number."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import require
from scorer.model.decision import Decision
from scorer.model.scores import Scores
from scorer.model.tasks.task import Outcome, Tally, Task

# Rows that all get about the same number are judged as if they had this variance.
MIN_VARIANCE = 0.01


class Regression(Task):
    """The graph gives a z-score. It is scaled here in float64, so large targets keep their digits.

    The tally has the number of rows with a prediction, and the sum of their z-scores.
    """

    title = "regression"
    format_version = 2
    flags = frozenset()
    has_probabilities = False
    agreed = "variance"

    def check_settings(self) -> None:
        super().check_settings()
        require(len(self.labels) == 1, "a regression has one output")

    def facts(self) -> dict[str, Any]:
        scale = {"offset": self.settings.offset, "scale": self.settings.scale}
        return {"labels": [], "label_type": "double", **scale}

    def decide(self, scores: Scores, decision: Decision) -> Outcome:
        return {"scores": scores.probabilities[:, 0], "answered": scores.answered}

    def output_named(self, name: str) -> int | None:
        return 0 if name == "prediction" else super().output_named(name)

    def numbers(self, outputs: Array) -> Array:
        numbers: Array = outputs.astype(np.float64) * self.settings.scale
        return numbers + self.settings.offset

    def types(self, decision: Decision) -> dict[str, pa.DataType]:
        return {"prediction": pa.float64()}

    def columns(self, outcome: Outcome, coded: bool) -> list[pa.Array]:
        return [to_arrow(self.numbers(outcome["scores"]), outcome["answered"])]

    def agreement(self, expected: Array, found: Array) -> float:
        """Return R squared, with the expected numbers as the truth."""
        error = float(np.square(found - expected).mean())
        variance = max(float(expected.var()), MIN_VARIANCE)
        return max(0.0, 1 - error / variance)

    def tally(self, outcome: Outcome) -> Tally:
        rows = int(np.count_nonzero(outcome["answered"]))
        return [rows, float(outcome["scores"].sum(dtype=np.float64))]

    def is_tally(self, stored: Tally) -> bool:
        if len(stored) != 2:
            return False
        rows, total = stored
        return type(rows) is int and rows >= 0 and type(total) is float and math.isfinite(total)

    def label_counts(self, tally: Tally) -> dict[str, int]:
        return {}

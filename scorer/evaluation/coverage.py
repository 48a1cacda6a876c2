"""What a model gains in accuracy, and loses in rows, when it abstains below some confidence."""

from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.intervals import wilson_interval

# Each has few digits, so that it can be typed. A sure model needs the finer steps near 1.
THRESHOLDS = np.unique(np.r_[np.arange(1000) / 1e3, np.arange(999_000, 1_000_001, 10) / 1e6])


class Coverage(NamedTuple):
    """For each of THRESHOLDS as `--min-confidence`, the rows that are answered and are right."""

    answered: Array
    right: Array
    rows: int

    @staticmethod
    def of(confidence: Array, is_answered: Array, is_right: Array) -> "Coverage":
        def reaching(chosen: Array) -> Array:
            ordered = np.sort(confidence[chosen])
            return len(ordered) - ordered.searchsorted(THRESHOLDS.astype(np.float32))

        return Coverage(reaching(is_answered), reaching(is_right), len(confidence))

    def point(self, step: int) -> dict[str, Any]:
        answered = int(self.answered[step])
        return {
            "min_confidence": float(THRESHOLDS[step]),
            "accuracy": int(self.right[step]) / answered if answered else None,
            "coverage": answered / self.rows,
        }

    def target(self, accuracy: float) -> dict[str, Any]:
        """Find the lowest threshold at which the whole 95% interval reaches an accuracy.

        A threshold at which these rows only just reach it would fail on every other fresh sample.
        """
        for step in np.flatnonzero(self.answered).tolist():
            point = self.point(step)
            interval = wilson_interval(point["accuracy"], int(self.answered[step]))
            if interval[0] >= accuracy:
                return point | {"interval": interval, "wanted": accuracy}
        unreached = dict.fromkeys(["min_confidence", "accuracy", "interval"])
        return unreached | {"coverage": 0.0, "wanted": accuracy}

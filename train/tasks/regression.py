"""Train a model that gives each row a number."""

from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.errors import ScoreError
from scorer.evaluation.metrics import pearson
from scorer.evaluation.verdicts import Verdicts, number_verdicts
from scorer.labelled.reading import Labelled
from scorer.model.labels import Labels
from scorer.model.manifest import Manifest
from scorer.train.calibration import least_squares
from scorer.train.networks import losses
from scorer.train.tasks.task import SparseRows, TrainingTask, effective_rows

MAX_STRATA, MIN_STRATUM_ROWS = 10, 10


class RegressionTraining(TrainingTask):
    """A target is the standard score `(number - offset) / scale`, in the shape [rows, 1].

    So the network, its settings and its graph are the same for numbers of any size.
    """

    name = "regression"
    losses: ClassVar = {"squared_error": losses.squared_error}
    calibration = least_squares
    headline = "pearson"
    reported = ("pearson", "spearman", "mae", "rmse")
    fixed_settings: ClassVar = {"loss": "squared_error", "class_weights": "none"}
    candidate_settings: ClassVar = {"concentration": False, "l2": 3.0}

    def __init__(self, labels: Labels, offset: float, scale: float) -> None:
        super().__init__(labels)
        self.offset, self.scale = offset, scale

    @classmethod
    def settle(cls, data: Labelled, usable: Array, check: bool) -> Self:
        numbers = np.array(data.values)[data.codes[usable]]
        if not (np.ptp(numbers) and numbers.std()):
            raise ScoreError(
                f"Every row has the label {numbers[0]:g}; training needs numbers that differ."
            )
        labels = Labels([data.label_column], "string")
        return cls(labels, float(numbers.mean()), float(numbers.std()))

    def targets(self, data: Labelled, usable: Array, source: str) -> Array:
        scores: Array = (np.array(data.values) - self.offset) / self.scale
        targets: Array = scores.astype(np.float32)[data.codes, None]
        return targets

    @classmethod
    def of_model(cls, manifest: Manifest, outputs: Array) -> Self:
        numbers = _numbers(manifest, outputs)
        return cls(manifest.labels, float(numbers.mean()), float(numbers.std()) or 1.0)

    def targets_of_model(self, manifest: Manifest, outputs: Array) -> Array:
        scores: Array = (_numbers(manifest, outputs) - self.offset) / self.scale
        return scores.astype(np.float32)

    def strata(self, targets: Array) -> Array:
        """The strata are quantiles of the targets."""
        count = min(MAX_STRATA, max(1, len(targets) // MIN_STRATUM_ROWS))
        edges = np.quantile(targets, np.arange(1, count) / count)
        return np.searchsorted(edges, targets[:, 0])

    @property
    def description(self) -> str:
        return f"for a regression on {self.labels.names[0]!r}"

    @staticmethod
    def activate(scores: Tensor) -> Tensor:
        return scores

    def headline_value(self, outputs: Array, targets: Array, weights: Array) -> float:
        return pearson(targets[:, 0], outputs[:, 0], weights) or 0.0

    def verdicts(self, outputs: Array, targets: Array, repeats: Array) -> Verdicts:
        """No figure depends on the offset, and adding a large one would lose digits."""
        truth = self.scale * targets[:, 0].astype(np.float64)
        predicted = self.scale * outputs[:, 0].astype(np.float64)
        return number_verdicts(truth, predicted, answered=np.ones(len(truth), bool))

    def figures(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        figures = super().figures(outputs, targets, repeats)
        figures["constant"]["prediction"] += self.offset
        return figures

    def task_settings(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        return {
            "offset": self.offset,
            "scale": self.scale,
            "mean_score": float(np.average(outputs[:, 0], weights=repeats)),
            "rated_rows": round(effective_rows(repeats)),
        }

    @staticmethod
    def truth(targets: Array, outputs: int) -> SparseRows:
        return SparseRows.of((1 + targets) / 2)

    @staticmethod
    def memberships(targets: Array, outputs: int) -> SparseRows:
        """The groups are the low and the high numbers, and a middling row is in both."""
        high = (1 + np.tanh(targets)) / 2
        return SparseRows.of(np.hstack([1 - high, high]))

    @staticmethod
    def constant_scores(targets: Array, outputs: int) -> Array:
        mean: Array = targets.mean(0)
        return mean


def _numbers(manifest: Manifest, outputs: Array) -> Array:
    settings = manifest.scoring_task.settings
    return outputs.astype(np.float64) * settings.scale + settings.offset

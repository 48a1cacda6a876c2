"""Train a model that gives each row one class."""

from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.evaluation.intervals import Figures, wilson_interval
from scorer.evaluation.metrics import ClassCounts, KeyProbabilities
from scorer.evaluation.verdicts import Verdicts, class_verdicts
from scorer.labelled.label_checks import check_labels
from scorer.labelled.reading import Labelled
from scorer.model.labels import NO_CLASS
from scorer.train.calibration import temperature_scaling
from scorer.train.networks import losses
from scorer.train.tasks import classes
from scorer.train.tasks.task import ClassWeights, SparseRows, TrainingTask, effective_rows

TINY_SHARE = 1e-6


class SingleLabelTraining(TrainingTask):
    """A target is a class's number. A soft one has a probability for each class."""

    name = "single"
    losses: ClassVar = {
        "squared_hinge": losses.one_against_rest_hinge,
        "cross_entropy": losses.softmax_cross_entropy,
    }
    calibration = temperature_scaling
    headline = "accuracy"
    reported = ("accuracy", "macro_f1")
    active_scores = 0.5

    @classmethod
    def settle(cls, data: Labelled, usable: Array, check: bool) -> Self:
        if check:
            check_labels(data, usable)
        counts = np.bincount(data.codes[usable], minlength=len(data.values))
        spellings = classes.spellings_of(data.values, counts)
        if len(spellings) < 2:
            raise ScoreError(
                f"Every row has the label {listing(spellings)}; training needs at least two "
                "classes."
            )
        is_mostly_distinct = len(usable) > 100 and len(spellings) > 0.9 * len(usable)
        if len(spellings) > classes.MAX_CLASSES or is_mostly_distinct:
            raise ScoreError(
                f"The column {data.label_column!r} has {len(spellings):,} different values, too "
                f"many for classes{classes.limit_remark(len(spellings))}; check that --text and "
                "--label are right, and not swapped, or for numbers add --task regression."
            )
        task = cls(classes.merge_spellings(spellings, data.type).with_numbers(data.class_numbers))
        targets = task.targets(data, usable, "")[usable]
        classes.warn_of_single_rows(task.labels, task.class_rows(targets))
        return task

    def targets(self, data: Labelled, usable: Array, source: str) -> Array:
        matches = [NO_CLASS if k is None else k for k in self.labels.match(data.values)]
        targets: Array = np.array(matches)[data.codes]
        unseen = np.unique(data.codes[usable][targets[usable] == NO_CLASS])
        if len(unseen):
            raise classes.unseen_labels_error(source, [data.values[code] for code in unseen])
        return targets

    def sharpened(self, targets: Array) -> Array:
        """Halve the temperature. Tiny shares become 0, since subnormal numbers are slow."""
        squares = np.where(targets > TINY_SHARE, targets, 0) ** 2
        shares: Array = squares / squares.sum(1, keepdims=True)
        return shares

    def soft(self, targets: Array) -> Array:
        return self.memberships(targets, len(self.labels)).dense()

    def hardened(self, targets: Array) -> Array:
        return _likeliest(targets)

    def strata(self, targets: Array) -> Array:
        return _likeliest(targets)

    def class_weights(self, targets: Array, class_rows: Array, setting: ClassWeights) -> Array:
        weights = classes.weights_of_classes(self.labels, class_rows, setting)
        of_rows: Array = weights[targets] if targets.ndim == 1 else targets @ weights
        return of_rows

    def class_rows(self, targets: Array) -> Array:
        return np.bincount(_likeliest(targets), minlength=len(self.labels))

    @staticmethod
    def activate(scores: Tensor) -> Tensor:
        return scores.softmax(1)

    @staticmethod
    def averaged(scores: Tensor) -> Tensor:
        """Return scores whose softmax is the mean of the members' probabilities."""
        return (scores.softmax(2).mean(0) + 1e-30).log()

    def headline_value(self, outputs: Array, targets: Array, weights: Array) -> float:
        truth, predicted = _likeliest(targets), outputs.argmax(1)
        return ClassCounts.of(truth, predicted, len(self.labels), weights).accuracy()

    def verdicts(self, outputs: Array, targets: Array, repeats: Array) -> Verdicts:
        return class_verdicts(_likeliest(targets), outputs.argmax(1), self.labels.names)

    def figures(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        figures = super().figures(outputs, targets, repeats)
        interval = wilson_interval(figures["accuracy"], effective_rows(repeats))
        figures["intervals"]["accuracy"] = interval
        return figures

    def probability_figures(self, outputs: Array, targets: Array, rows: Array) -> Figures:
        probabilities = outputs[rows]
        kept = KeyProbabilities.of(_likeliest(targets[rows]), probabilities)
        return kept.figures(kept.curves(len(self.labels), [probabilities]))

    def task_settings(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        predicted_rows = np.bincount(outputs.argmax(1), repeats, len(self.labels))
        return {
            "label_rates": (predicted_rows / repeats.sum()).tolist(),
            "rated_rows": round(effective_rows(repeats)),
        }

    @staticmethod
    def is_binary(outputs: int) -> bool:
        return outputs == 2

    @staticmethod
    def truth(targets: Array, outputs: int) -> SparseRows:
        shares = SingleLabelTraining.memberships(targets, outputs)
        return SparseRows.of(shares.dense()[:, 1:]) if outputs == 2 else shares

    @staticmethod
    def memberships(targets: Array, outputs: int) -> SparseRows:
        if targets.ndim > 1:
            return SparseRows.of(targets)
        columns = targets.astype(np.int16).reshape(-1, 1)
        return SparseRows(columns, np.ones(columns.shape, np.float32), outputs)

    @staticmethod
    def constant_scores(targets: Array, outputs: int) -> Array:
        return np.array([2 / outputs - 1])


def _likeliest(targets: Array) -> Array:
    numbers: Array = targets if targets.ndim == 1 else targets.argmax(1)
    return numbers

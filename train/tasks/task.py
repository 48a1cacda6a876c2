"""What training needs to know of a task: its targets, its loss, and its figures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError, listing
from scorer.evaluation.figures import bounds_of
from scorer.evaluation.intervals import Figures, jackknife_intervals
from scorer.evaluation.verdicts import Verdicts, against_constant
from scorer.labelled.reading import Labelled
from scorer.model.labels import NO_CLASS, Labels
from scorer.model.manifest import Manifest
from scorer.model.tasks import TASKS
from scorer.train.calibration import Calibrate, Calibration

Loss = Callable[[Tensor, Tensor], Tensor]  # It takes scores and targets.
ClassWeights = str | float | Mapping[str, float]  # This is the setting `class_weights`.


class SparseRows(NamedTuple):
    """A matrix, stored as some entries of each row. Padding has the value 0."""

    columns: Array  # These are int16, in the shape [rows, entries].
    values: Array  # These are float32.
    width: int

    @classmethod
    def of(cls, dense: Array) -> Self:
        rows, width = dense.shape
        columns = np.tile(np.arange(width, dtype=np.int16), (rows, 1))
        return cls(columns, np.ascontiguousarray(dense, np.float32), width)

    def column_sums(self) -> Array:
        return np.bincount(self.columns.ravel(), self.values.ravel(), self.width)

    def dense(self) -> Array:
        matrix = np.zeros((len(self.columns), self.width), np.float32)
        np.add.at(matrix, (np.arange(len(matrix))[:, None], self.columns), self.values)
        return matrix


class TrainingTask(ABC):
    """One kind of prediction, with what was learned from the labels of a training file.

    Targets are an array with one item per row along its first axis. Every method also takes soft
    targets, which are a teacher's outputs in the form that `activate` gives them.
    """

    name: ClassVar[str]
    losses: ClassVar[Mapping[str, Callable[..., Tensor]]]  # Each gives a loss for each row.
    calibration: ClassVar[Calibrate]
    headline: ClassVar[str]  # Each epoch and each candidate reports this figure.
    reported: ClassVar[tuple[str, ...]]  # The figures of the verdicts that a manifest stores.
    # These settings hold in every model of the task, whatever a shipped recipe or a family says.
    fixed_settings: ClassVar[Mapping[str, Any]] = {}
    # The candidates for the default model take these settings, and may search for `l2` from there.
    candidate_settings: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    @classmethod
    def check_settings(cls, settings: Mapping[str, Any]) -> None:
        """Refuse any of a user's own settings that has no meaning for the task."""
        for name, value in settings.items():
            is_other_loss = name == "loss" and value not in cls.losses
            if is_other_loss or cls.fixed_settings.get(name, value) != value:
                raise UsageError(
                    f"The setting {name}={value} has no meaning for a {TASKS[cls.name].title} "
                    "model; leave it out, or choose another --task."
                )

    # Labels and rows

    @classmethod
    @abstractmethod
    def settle(cls, data: Labelled, usable: Array, check: bool) -> Self:
        """Make the task from a file's labels. `usable` has the numbers of the rows to train on."""

    @abstractmethod
    def targets(self, data: Labelled, usable: Array, source: str) -> Array:
        """Return a target for each row of a file. Only the usable rows' targets are valid."""

    @abstractmethod
    def strata(self, targets: Array) -> Array:
        """Return each row's stratum, for a stratified split."""

    def class_rows(self, targets: Array) -> Array:
        """Count the rows of each class. A task without classes has one count."""
        return np.array([len(targets)])

    def statistics(self, targets: Array) -> dict[str, Any]:
        """Return what a manifest says of the training targets."""
        return {"class_rows": self.class_rows(targets).tolist()}

    def class_weights(self, targets: Array, class_rows: Array, setting: ClassWeights) -> Array:
        """Return each row's class weight, scaled to a mean of 1 over the `class_rows`."""
        return np.ones(len(targets))

    @property
    def description(self) -> str:
        """The words that follow "Training on 100 rows" in the first message."""
        return f"of {len(self.labels)} classes"

    # A teacher

    @classmethod
    def of_model(cls, manifest: Manifest, outputs: Array) -> Self:
        """Take the labels from a model, which has given these outputs."""
        return cls(manifest.labels)

    def targets_of_model(self, manifest: Manifest, outputs: Array) -> Array:
        """Return a model's outputs as targets, or refuse a model with other labels.

        The outputs may have been `hardened`.
        """
        columns = manifest.labels.match(self.labels.values)
        if None in columns or not len(set(columns)) == len(columns) == len(manifest.labels):
            raise ScoreError(
                f"The teacher's labels ({listing(manifest.labels.names)}) are not those of the "
                f"rows ({listing(self.labels.names)}); check --label and --teacher."
            )
        numbers = np.array(columns)
        if is_soft(outputs):
            return outputs.take(numbers, axis=1)
        return np.where(outputs == NO_CLASS, outputs, numbers.argsort()[outputs]).astype(
            outputs.dtype
        )

    def sharpened(self, targets: Array) -> Array:
        """Adjust a teacher's targets for a student that also learns from true labels."""
        return targets

    def soft(self, targets: Array) -> Array:
        """Return true targets in the form that a teacher's have."""
        return targets.astype(np.float32)

    def hardened(self, targets: Array) -> Array:
        """Return only a teacher's decisions, in the form that true targets have."""
        return targets

    def concatenated(self, parts: Sequence[Array]) -> Array:
        """Join the targets of several sets of rows, which are all soft or all hard."""
        return np.concatenate(parts)

    # Scores

    def loss(self, name: str, targets: Array, setting: ClassWeights) -> Loss:
        """Return a loss function, for training on rows with these targets."""
        return self.losses[name]

    @staticmethod
    @abstractmethod
    def activate(scores: Tensor) -> Tensor:
        """Turn calibrated scores into the graph's outputs."""

    @staticmethod
    def averaged(scores: Tensor) -> Tensor:
        """Combine the scores of an ensemble's members, which lie along the first axis."""
        return scores.mean(0)

    def calibrate(
        self, scores: Tensor, targets: Array, weights: Array
    ) -> tuple[Calibration, Array]:
        """Return the calibration that fits some validation rows, and each row's loss under it."""
        return type(self).calibration(scores, targets, weights)

    # Validation

    @abstractmethod
    def headline_value(self, outputs: Array, targets: Array, weights: Array) -> float:
        """Return the `headline` figure of some weighted rows."""

    @abstractmethod
    def verdicts(self, outputs: Array, targets: Array, repeats: Array) -> Verdicts:
        """Decide on each row's prediction as scoring would, and set it beside the target."""

    def figures(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        """Return the validation figures, their `intervals`, and those of a `constant` answer.

        Each row counts `repeats` times.
        """
        verdicts = self.verdicts(outputs, targets, repeats)

        def measure(rows: Array) -> Figures:
            rows = rows.repeat(repeats[rows])
            found = verdicts.measure(rows)
            reported = {name: found[name] for name in self.reported}
            return reported | self.probability_figures(outputs, targets, rows)

        figures, intervals = jackknife_intervals(measure, len(outputs), bounds_of(self.reported))
        return {**figures, "intervals": intervals, "constant": against_constant(verdicts, repeats)}

    def probability_figures(self, outputs: Array, targets: Array, rows: Array) -> Figures:
        """Return any figures of some rows that need more than their predictions."""
        return {}

    @abstractmethod
    def task_settings(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        """Return what scoring needs besides the graph, from the validation rows.

        That includes the mean of their predictions, which drift is measured against.
        """

    # The linear model

    # Whether the labels are predicted independently, so that a term can have a scale for each.
    has_label_scales: ClassVar[bool] = False
    # How many of a typical row's scores are still inside the hinge's margin, near the optimum.
    active_scores: ClassVar[float] = 1.0

    @staticmethod
    def is_binary(outputs: int) -> bool:
        """Say whether there are two exclusive classes, whose scores are each other's negative."""
        return False

    @staticmethod
    @abstractmethod
    def truth(targets: Array, outputs: int) -> SparseRows:
        """Return `(score + 1) / 2` for each target score. For a class, that is its probability."""

    def true_weights(self, targets: Array, setting: ClassWeights) -> Array:
        """Return the weight of each label's true rows, against those that lack the label."""
        return np.ones(1)

    @staticmethod
    @abstractmethod
    def memberships(targets: Array, outputs: int) -> SparseRows:
        """Return each row's share in some groups, such as the classes.

        The linear model gives a larger scale to a term that tells these groups apart.
        """

    @staticmethod
    @abstractmethod
    def constant_scores(targets: Array, outputs: int) -> Array:
        """Return the scores to start from, which are about the best that ignore the text."""

    @classmethod
    def curvature(cls, outputs: int) -> float:
        """Estimate the loss's mean second derivative by one score, near the optimum."""
        return cls.active_scores / outputs


def is_soft(targets: Array) -> bool:
    return targets.dtype.kind == "f"


def effective_rows(repeats: Array) -> float:
    """Return Kish's effective sample size of some weighted rows."""
    return float(repeats.sum() ** 2 / np.square(repeats).sum())

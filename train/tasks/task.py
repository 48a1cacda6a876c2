"""The interface that each task implements for training.

Rows are prepared before PyTorch is imported. So a task names its losses and its calibration, and
otherwise uses only the methods of the tensors that it is given.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError, listing
from scorer.labelled.rows import Labelled
from scorer.model.labels import Labels
from scorer.model.manifest import Manifest
from scorer.model.tasks import TASKS
from scorer.train.networks.catalog import resolve

if TYPE_CHECKING:
    from torch import Tensor

    from scorer.train.calibration import Calibration

Loss = Callable[["Tensor", "Tensor"], "Tensor"]  # It takes scores and targets.
ClassWeights = str | float | Mapping[str, float]  # This is the setting `class_weights`.


class TrainingTask(ABC):
    """One kind of prediction, with what was learned from the labels of a training file.

    Targets are an array with an item for each row along its first axis. They may be soft: every
    method takes a teacher's outputs, in the form that `activate` gives them, as it takes labels.
    """

    name: ClassVar[str]
    losses: ClassVar[Mapping[str, str]]  # Each function gives a loss for each row.
    calibration: ClassVar[str]
    headline: ClassVar[str]  # Each epoch and each candidate reports this figure.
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
        """Decide on the labels. `usable` numbers the rows that have both text and a label."""

    @abstractmethod
    def targets(self, data: Labelled, usable: Array, source: str) -> Array:
        """Return a target for each row of a file. Only those of the usable rows have a meaning."""

    @abstractmethod
    def strata(self, targets: Array) -> Array:
        """Number the kinds of row that a split should spread evenly."""

    def class_weights(self, targets: Array, everything: Array, setting: ClassWeights) -> Array:
        """Weigh some rows by their targets, such that the mean among `everything` is 1."""
        return np.ones(len(targets))

    @property
    @abstractmethod
    def description(self) -> str:
        """The words that follow "Training on 100 rows" in the first message."""

    # A teacher

    @classmethod
    def of_model(cls, manifest: Manifest, outputs: Array) -> Self:
        """Take the labels from a model, which has given these outputs."""
        return cls(manifest.labels)

    def targets_of_model(self, manifest: Manifest, outputs: Array) -> Array:
        """Return a model's outputs as soft targets, or refuse a model with other labels."""
        columns = manifest.labels.match(self.labels.values)
        if None in columns or not len(set(columns)) == len(columns) == len(manifest.labels):
            raise ScoreError(
                f"The teacher's labels ({listing(manifest.labels.names)}) are not those of the "
                f"rows ({listing(self.labels.names)}); check --label and --teacher."
            )
        return outputs.take(np.array(columns), axis=1)

    def sharpened(self, targets: Array) -> Array:
        """Adjust a teacher's targets for a student that also learns from true labels."""
        return targets

    def soft(self, targets: Array) -> Array:
        """Return true targets in the form that a teacher's have."""
        return targets.astype(np.float32)

    # Scores

    def loss(self, name: str, targets: Array, setting: ClassWeights) -> Loss:
        """Return a loss function, for training on rows with these targets."""
        function: Loss = resolve(self.losses[name])
        return function

    @staticmethod
    @abstractmethod
    def activate(scores: "Tensor") -> "Tensor":
        """Turn calibrated scores into the graph's outputs."""

    @staticmethod
    def averaged(scores: "Tensor") -> "Tensor":
        """Combine the scores of an ensemble's members, which lie along the first axis."""
        return scores.mean(0)

    def calibrate(
        self, scores: "Tensor", targets: Array, weights: Array
    ) -> tuple["Calibration", Array]:
        """Return the calibration that fits some validation rows, and each row's loss under it."""
        found: tuple[Calibration, Array] = resolve(self.calibration)(scores, targets, weights)
        return found

    @abstractmethod
    def headline_value(self, outputs: Array, targets: Array, weights: Array) -> float: ...

    @abstractmethod
    def figures(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        """Return the validation figures and their `intervals`. A row counts `repeats` times."""

    @abstractmethod
    def statistics(self, targets: Array) -> dict[str, Any]:
        """Return what a manifest says of the training targets."""

    def task_settings(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        """Return what scoring needs besides the graph, from the validation rows."""
        return {}

    # The linear model

    # Whether the labels are predicted independently, so that a term can have a scale for each.
    has_label_scales: ClassVar[bool] = False

    @staticmethod
    def is_binary(outputs: int) -> bool:
        """Say whether there are two exclusive classes, whose scores are each other's negative."""
        return False

    @staticmethod
    @abstractmethod
    def memberships(targets: Array, outputs: int) -> Array:
        """Return each row's share in some groups, such as the classes.

        The linear model gives a larger scale to a term that tells these groups apart.
        """

    @staticmethod
    @abstractmethod
    def constant_scores(targets: Array, outputs: int) -> Array:
        """Return the scores to start from, which are about the best that ignore the text."""

    @staticmethod
    @abstractmethod
    def curvature(outputs: int) -> float:
        """Estimate the loss's mean second derivative by one score, near the optimum."""

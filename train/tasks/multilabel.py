"""Train a model that gives each row any number of labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.evaluation.intervals import jackknife_intervals
from scorer.evaluation.metrics import f1_scores
from scorer.labelled.rows import Labelled
from scorer.model.labels import Labels
from scorer.train.data.label_checks import check_tags
from scorer.train.networks.catalog import resolve
from scorer.train.tasks import classes
from scorer.train.tasks.task import ClassWeights, Loss, TrainingTask
from scorer.train.tasks.thresholds import choose_thresholds

if TYPE_CHECKING:
    from torch import Tensor

ACTIVE_ROWS = 0.7  # Over the number of labels, this is roughly the share of rows inside a margin.


class MultiLabel(TrainingTask):
    """A target has a boolean for each label. A soft one has a probability."""

    name = "multilabel"
    losses: ClassVar = {
        "squared_hinge": "networks.losses:binary_hinge",
        "cross_entropy": "networks.losses:binary_cross_entropy",
    }
    calibration = "calibration:platt_scaling"
    headline = "micro_f1"
    has_label_scales = True
    candidate_settings: ClassVar = {
        "loss": "squared_hinge",
        "concentration": True,
        "class_weights": 0.4,
        "l2": 4.0,
    }

    def __init__(
        self, labels: Labels, columns: Sequence[str] = (), separator: str | None = None
    ) -> None:
        """`columns` and `separator` say how the labels were given, so that `eval` knows."""
        super().__init__(labels)
        self.columns, self.separator = columns, separator

    @classmethod
    def settle(cls, data: Labelled, usable: Array, check: bool) -> Self:
        uses: Counter[Any] = Counter()
        rows = np.bincount(data.codes[usable], minlength=len(data.values))
        for code in np.flatnonzero(rows).tolist():
            uses.update(dict.fromkeys(data.values[code], int(rows[code])))
        spellings = classes.spellings_of(list(uses), np.array(list(uses.values()), np.int64))
        is_mostly_distinct = len(usable) > 100 and len(spellings) > 0.9 * uses.total()
        if len(spellings) > classes.MAX_CLASSES or is_mostly_distinct:
            raise ScoreError(
                f"The column {data.label_column!r} has {len(spellings):,} different labels, too "
                "many to learn; check --label and --label-separator, or drop the rarest labels."
            )
        if not spellings:
            raise ScoreError(f"Every list in {data.label_column!r} is empty; check --label.")
        if data.indicators:
            labels = Labels(list(data.indicators), "string")
        else:
            if check:
                check_tags(data, sorted(spellings))
            labels = classes.settled_labels(spellings, data.type)
        task = cls(labels, data.indicators, data.separator)
        label_rows = task.targets(data, usable, "")[usable].sum(0)
        if np.isin(label_rows, [0, len(usable)]).all():
            raise ScoreError(
                f"Every row has the labels {listing(spellings)}; training needs rows that differ."
            )
        classes.warn_of_lonely(labels, label_rows)
        return task

    def targets(self, data: Labelled, usable: Array, source: str) -> Array:
        used_codes = np.unique(data.codes[usable]).tolist()
        tags = list(dict.fromkeys(tag for code in used_codes for tag in data.values[code]))
        numbers = dict(zip(tags, self.labels.match(tags), strict=True))
        if unseen := [tag for tag in tags if numbers[tag] is None]:
            raise classes.unseen_labels(source, unseen)
        of_codes = np.zeros((len(data.values), len(self.labels)), bool)
        for code in used_codes:
            of_codes[code][np.array([numbers[tag] for tag in data.values[code]], np.intp)] = True
        targets: Array = of_codes[data.codes]
        return targets

    def strata(self, targets: Array) -> Array:
        """A row goes with its rarest label, and the rows without any go together."""
        present = _present(targets)
        rarest_first = np.argsort(present.sum(0), kind="stable")
        return np.where(present.any(1), present[:, rarest_first].argmax(1), len(self.labels))

    def loss(self, name: str, targets: Array, setting: ClassWeights) -> Loss:
        """Class weights apply to each label's true rows, against the rows that lack the label."""
        if isinstance(setting, Mapping):
            weights = classes.named_weights(self.labels, setting)
        else:
            true_rows = targets.sum(0).clip(1)
            odds = (len(targets) - true_rows).clip(1) / true_rows
            weights = odds ** classes.power_of(setting)
        return partial(resolve(self.losses[name]), true_weights=weights.tolist())

    @property
    def description(self) -> str:
        return f"with any of {len(self.labels)} labels"

    @staticmethod
    def activate(scores: "Tensor") -> "Tensor":
        # ONNX Runtime approximates the sigmoid, and may stray past 0 or 1 by a rounding error.
        return scores.sigmoid().clamp(0, 1)

    def headline_value(self, outputs: Array, targets: Array, weights: Array) -> float:
        chosen = outputs >= choose_thresholds(outputs, targets, weights)
        return _f1_scores(chosen, _present(targets), weights)["micro_f1"]

    def figures(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        chosen, truth = outputs >= choose_thresholds(outputs, targets, repeats), _present(targets)

        def measured(rows: Array) -> dict[str, float | None]:
            return {**_f1_scores(chosen[rows], truth[rows], repeats[rows])}

        figures, intervals = jackknife_intervals(measured, len(outputs))
        return {**figures, "intervals": intervals}

    def statistics(self, targets: Array) -> dict[str, Any]:
        return {"class_rows": _present(targets).sum(0).tolist()}

    def task_settings(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        thresholds = choose_thresholds(outputs, targets, repeats)
        return {
            "thresholds": thresholds.tolist(),
            "label_rates": np.average(outputs >= thresholds, 0, repeats).tolist(),
            "rated_rows": len(outputs),
            "label_columns": list(self.columns),
            "label_separator": self.separator,
        }

    @staticmethod
    def memberships(targets: Array, outputs: int) -> Array:
        """The groups are the labels, and the rows with none if there are any."""
        lengths = targets.sum(1, keepdims=True, dtype=np.float32)
        groups: Array = np.hstack([targets / lengths.clip(1), (1 - lengths).clip(0)])
        return groups if outputs == 1 or groups[:, -1].any() else groups[:, :-1]

    @staticmethod
    def constant_scores(targets: Array, outputs: int) -> Array:
        scores: Array = 2 * targets.mean(0) - 1
        return scores

    @staticmethod
    def curvature(outputs: int) -> float:
        return ACTIVE_ROWS / outputs


def _present(targets: Array) -> Array:
    return targets if targets.dtype == bool else targets >= 0.5


def _f1_scores(chosen: Array, truth: Array, weights: Array) -> dict[str, float]:
    right, predicted, support = (
        np.einsum("r,rl->l", weights, marks) for marks in (chosen & truth, chosen, truth)
    )
    return f1_scores(right, predicted, support)

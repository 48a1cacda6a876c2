"""Train a model that gives each row any number of labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.evaluation.metrics import ClassCounts
from scorer.evaluation.verdicts import Verdicts, list_verdicts
from scorer.labelled.label_checks import check_tags
from scorer.labelled.reading import Labelled
from scorer.model.labels import Labels
from scorer.model.manifest import Manifest
from scorer.model.tasks.multilabel import USUAL_THRESHOLD
from scorer.train.calibration import platt_scaling
from scorer.train.networks import losses
from scorer.train.tasks import classes
from scorer.train.tasks.task import ClassWeights, Loss, TrainingTask, effective_rows

# These serve `choose_thresholds`.
THRESHOLD_ROUNDS = 6
PRIOR_ROWS = 4.0  # Each label's F1 is smoothed with this many rows' worth of the micro F1.
# F1 falls faster above its best threshold than below it, so an estimate should err on the low side.
CAUTION = 0.85
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.05, 0.5
THRESHOLD_DIGITS = 4


class MultiLabelTraining(TrainingTask):
    """A target has a boolean for each label. A soft one has a probability."""

    name = "multilabel"
    losses: ClassVar = {
        "squared_hinge": losses.binary_hinge,
        "cross_entropy": losses.binary_cross_entropy,
    }
    calibration = platt_scaling
    headline = "micro_f1"
    reported = ("micro_f1", "macro_f1")
    active_scores = 0.7
    has_label_scales = True
    candidate_settings: ClassVar = {
        "loss": "squared_hinge",
        "concentration": True,
        "class_weights": 0.4,
        "l2": 4.0,
    }

    def __init__(
        self,
        labels: Labels,
        columns: Sequence[str] = (),
        separator: str | None = None,
        teacher_thresholds: Sequence[float] = (),
    ) -> None:
        """`columns` and `separator` say how the labels were given, so that `eval` knows."""
        super().__init__(labels)
        self.columns, self.separator = columns, separator
        self._teacher_thresholds = np.array(teacher_thresholds or USUAL_THRESHOLD, np.float32)

    @classmethod
    def of_model(cls, manifest: Manifest, outputs: Array) -> Self:
        stored = manifest.scoring_task.settings
        return cls(manifest.labels, stored.label_columns, stored.label_separator, stored.thresholds)

    def _present(self, targets: Array) -> Array:
        """Mark each row's labels. A soft target has those that the teacher would predict."""
        return targets if targets.dtype == bool else targets >= self._teacher_thresholds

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
            labels = classes.merge_spellings(spellings, data.type).with_numbers(data.class_numbers)
        task = cls(labels, data.indicators, data.separator)
        label_rows = task.targets(data, usable, "")[usable].sum(0)
        if np.isin(label_rows, [0, len(usable)]).all():
            raise ScoreError(
                f"Every row has the labels {listing(spellings)}; training needs rows that differ."
            )
        classes.warn_of_single_rows(labels, label_rows)
        return task

    def targets(self, data: Labelled, usable: Array, source: str) -> Array:
        used_codes = np.unique(data.codes[usable]).tolist()
        tags = list(dict.fromkeys(tag for code in used_codes for tag in data.values[code]))
        numbers = dict(zip(tags, self.labels.match(tags), strict=True))
        if unseen := [tag for tag in tags if numbers[tag] is None]:
            raise classes.unseen_labels_error(source, unseen)
        of_codes = np.zeros((len(data.values), len(self.labels)), bool)
        for code in used_codes:
            of_codes[code][np.array([numbers[tag] for tag in data.values[code]], np.intp)] = True
        targets: Array = of_codes[data.codes]
        return targets

    def strata(self, targets: Array) -> Array:
        """A row's stratum is its rarest label. The rows without a label are one more stratum."""
        present = self._present(targets)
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
        return partial(self.losses[name], true_weights=weights.tolist())

    @property
    def description(self) -> str:
        return f"with any of {len(self.labels)} labels"

    @staticmethod
    def activate(scores: Tensor) -> Tensor:
        # ONNX Runtime approximates the sigmoid, and may stray past 0 or 1 by a rounding error.
        return scores.sigmoid().clamp(0, 1)

    def headline_value(self, outputs: Array, targets: Array, weights: Array) -> float:
        bits = self._truth_and_predictions(outputs, targets, weights)
        return ClassCounts.of_bits(*bits, len(self.labels), weights).f1_scores()["micro_f1"]

    def verdicts(self, outputs: Array, targets: Array, repeats: Array) -> Verdicts:
        bits = self._truth_and_predictions(outputs, targets, repeats)
        return list_verdicts(*bits, np.ones(len(outputs), bool), self.labels.names)

    def _truth_and_predictions(
        self, outputs: Array, targets: Array, weights: Array
    ) -> tuple[Array, Array]:
        predicted = outputs >= choose_thresholds(outputs, targets, weights)
        return np.packbits(self._present(targets), axis=1), np.packbits(predicted, axis=1)

    def class_rows(self, targets: Array) -> Array:
        rows: Array = self._present(targets).sum(0)
        return rows

    def task_settings(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        thresholds = choose_thresholds(outputs, targets, repeats)
        return {
            "thresholds": thresholds.tolist(),
            "label_rates": np.average(outputs >= thresholds, 0, repeats).tolist(),
            "rated_rows": round(effective_rows(repeats)),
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


def choose_thresholds(probabilities: Array, targets: Array, weights: Array) -> Array:
    """Return the thresholds that maximize the sum of micro and macro F1, by a fixed point.

    Searching for the cut with the best F1 would fit the noise in a rare label's rows. But with
    calibrated probabilities the best threshold is half of the best F1, which is far steadier.

    Giving a label to one more row, with probability p, changes an F1 by (2p - F1) / size, where the
    size counts the true and the predicted rows. A threshold is the p at which the changes cancel.
    """
    labels = probabilities.shape[1]
    weighted_truth = targets * weights.astype(np.float32)[:, None]
    support = weighted_truth.sum(0, dtype=np.float64)
    thresholds = np.full(labels, HIGHEST_THRESHOLD / 2)
    for _ in range(THRESHOLD_ROUNDS):
        chosen = probabilities >= thresholds
        right = weighted_truth.sum(0, np.float64, where=chosen)
        sizes = support + np.einsum("r,rl->l", weights, chosen)
        size = max(sizes.sum(), 1)
        micro_f1 = 2 * right.sum() / size
        f1 = (2 * right + PRIOR_ROWS * micro_f1) / (sizes + PRIOR_ROWS)
        own_share = size / (size + labels * (sizes + PRIOR_ROWS))
        blended_f1 = own_share * f1 + (1 - own_share) * micro_f1
        thresholds = (blended_f1 / 2).clip(LOWEST_THRESHOLD, HIGHEST_THRESHOLD)
    cautious: Array = (CAUTION * thresholds).round(THRESHOLD_DIGITS)
    return cautious

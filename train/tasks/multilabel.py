"""Train a model that gives each row any number of labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.evaluation.metrics import ClassCounts
from scorer.evaluation.verdicts import Verdicts, list_verdicts
from scorer.labelled.label_checks import check_tags
from scorer.labelled.reading import Labelled
from scorer.model.labels import NO_CLASS, Labels
from scorer.model.manifest import Manifest
from scorer.model.tasks.multilabel import USUAL_THRESHOLD
from scorer.train.calibration import Calibration, platt_scaling
from scorer.train.networks import losses
from scorer.train.tasks import classes
from scorer.train.tasks.task import (
    ClassWeights,
    Loss,
    SparseRows,
    TrainingTask,
    effective_rows,
    is_soft,
)

# These serve `choose_thresholds`.
THRESHOLD_ROUNDS = 6
PRIOR_ROWS = 4.0  # Each label's F1 is smoothed with this many rows' worth of the micro F1.
# F1 falls faster above its best threshold than below it, so an estimate should err on the low side.
CAUTION = 0.85
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.05, 0.5
THRESHOLD_DIGITS = 4


class MultiLabelTraining(TrainingTask):
    """A target lists its labels' numbers, padded with NO_CLASS.

    A soft one has a probability for every label.
    """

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
        """`columns` and `separator` are stored, so that `eval` reads labels as training did."""
        super().__init__(labels)
        self.columns, self.separator = columns, separator
        self._teacher_thresholds = np.array(teacher_thresholds or USUAL_THRESHOLD, np.float32)

    @classmethod
    def of_model(cls, manifest: Manifest, outputs: Array) -> Self:
        stored = manifest.scoring_task.settings
        return cls(manifest.labels, stored.label_columns, stored.label_separator, stored.thresholds)

    def _present(self, targets: Array) -> SparseRows:
        """Mark each row's labels. A soft target has those that the teacher would predict."""
        if is_soft(targets):
            return SparseRows.of(targets >= self._teacher_thresholds)
        return self.truth(targets, len(self.labels))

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
                f"many to learn{classes.limit_remark(len(spellings))}; check --label and "
                "--label-separator, or drop the rarest labels."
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
        label_rows = task.class_rows(task.targets(data, usable, "")[usable])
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
        lists = {
            code: sorted({numbers[tag] or 0 for tag in data.values[code]}) for code in used_codes
        }
        width = max(1, *map(len, lists.values()))
        of_codes = np.full((len(data.values), width), NO_CLASS, np.int16)
        for code, labels in lists.items():
            of_codes[code, : len(labels)] = labels
        targets: Array = of_codes[data.codes]
        return targets

    def soft(self, targets: Array) -> Array:
        return targets if is_soft(targets) else self.truth(targets, len(self.labels)).dense()

    def hardened(self, targets: Array) -> Array:
        if not is_soft(targets):
            return targets
        rows, labels = np.nonzero(targets >= self._teacher_thresholds)
        places = np.arange(len(rows)) - rows.searchsorted(rows)
        lists = np.full((len(targets), places.max(initial=0) + 1), NO_CLASS, np.int16)
        lists[rows, places] = labels
        return lists

    def concatenated(self, parts: Sequence[Array]) -> Array:
        width = max(part.shape[1] for part in parts)
        return np.concatenate(
            [
                np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=NO_CLASS)
                for part in parts
            ]
        )

    def strata(self, targets: Array) -> Array:
        """A row's stratum is its rarest label. The rows without a label are one more stratum."""
        labels, is_present, count = self._present(targets)
        rarest_first = np.argsort(self.class_rows(targets), kind="stable")
        ranks = np.argsort(rarest_first).astype(np.int16)
        rarest: Array = np.where(is_present, ranks[labels], count).min(1)
        return rarest.astype(np.int64)

    def true_weights(self, targets: Array, setting: ClassWeights) -> Array:
        if isinstance(setting, Mapping):
            return classes.named_weights(self.labels, setting)
        true_rows = self.truth(targets, len(self.labels)).column_sums().clip(1)
        odds: Array = (len(targets) - true_rows).clip(1) / true_rows
        return odds ** classes.power_of(setting)

    def loss(self, name: str, targets: Array, setting: ClassWeights) -> Loss:
        """Class weights apply to each label's true rows, against the rows that lack the label."""
        weights = self.true_weights(targets, setting).tolist()

        def loss_of(scores: Tensor, targets: Tensor) -> Tensor:
            if not targets.is_floating_point():
                # The padding marks an extra first column, which is then dropped.
                marks = scores.new_zeros(len(scores), 1 + scores.shape[1])
                targets = marks.scatter_(1, targets.long() - NO_CLASS, 1)[:, 1:]
            return self.losses[name](scores, targets, true_weights=weights)

        return loss_of

    def calibrate(
        self, scores: Tensor, targets: Array, weights: Array
    ) -> tuple[Calibration, Array]:
        return super().calibrate(scores, self.soft(targets), weights)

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
        predicted = outputs >= choose_thresholds(outputs, self.soft(targets), weights)
        truth = self._present(targets).dense() > 0
        return np.packbits(truth, axis=1), np.packbits(predicted, axis=1)

    def class_rows(self, targets: Array) -> Array:
        return self._present(targets).column_sums().astype(np.int64)

    def task_settings(self, outputs: Array, targets: Array, repeats: Array) -> dict[str, Any]:
        thresholds = choose_thresholds(outputs, self.soft(targets), repeats)
        return {
            "thresholds": thresholds.tolist(),
            "label_rates": np.average(outputs >= thresholds, 0, repeats).tolist(),
            "rated_rows": round(effective_rows(repeats)),
            "label_columns": list(self.columns),
            "label_separator": self.separator,
        }

    @staticmethod
    def truth(targets: Array, outputs: int) -> SparseRows:
        if is_soft(targets):
            return SparseRows.of(targets)
        return SparseRows(targets.clip(0), (targets != NO_CLASS).astype(np.float32), outputs)

    @staticmethod
    def memberships(targets: Array, outputs: int) -> SparseRows:
        """The groups are the labels, and the rows with none if there are any."""
        labels, probabilities, _ = MultiLabelTraining.truth(targets, outputs)
        lengths = probabilities.sum(1, keepdims=True)
        shares, unlabelled = probabilities / lengths.clip(1), (1 - lengths).clip(0)
        if outputs > 1 and not unlabelled.any():
            return SparseRows(labels, shares, outputs)
        groups = np.pad(labels, [(0, 0), (0, 1)], constant_values=outputs)
        return SparseRows(groups, np.hstack([shares, unlabelled]), outputs + 1)

    @staticmethod
    def constant_scores(targets: Array, outputs: int) -> Array:
        true_rows = MultiLabelTraining.truth(targets, outputs).column_sums()
        scores: Array = 2 * true_rows / len(targets) - 1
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

"""ROC and precision-recall curves of each class against the rest, in memory linear in the rows.

Both curves turn only at the probabilities that a class's own rows got, so those are the only
thresholds that matter. It is enough to count, one batch at a time, the rows that reach each of
them. The areas are exact, and the whole matrix of probabilities is never needed at once.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel


class Curve(NamedTuple):
    """Counts of rows at each threshold of one class, from the strictest threshold down."""

    true_above: Array
    false_above: Array
    true: Array  # These two also count the rows that are exactly at the threshold.
    false: Array
    negatives: int

    def roc_points(self) -> tuple[Array, Array]:
        """Return the false and the true positive rates, from (0, 0) to (1, 1)."""
        false = np.column_stack([self.false_above, self.false]).ravel() / self.negatives
        true = np.column_stack([self.true_above, self.true]).ravel() / self.true[-1]
        return np.concatenate([[0], false, [1]]), np.concatenate([[0], true, [1]])

    def recall_and_precision(self) -> tuple[Array, Array]:
        return self.true / self.true[-1], self.true / (self.true + self.false)

    def roc_auc(self) -> float:
        false_rate, true_rate = self.roc_points()
        return float(np.trapezoid(true_rate, false_rate))

    def average_precision(self) -> float:
        recall, precision = self.recall_and_precision()
        return float((np.diff(recall, prepend=0) * precision).sum())


class Ranking:
    """Counts how many rows reach each threshold of each class."""

    def __init__(self, truth: Array, true_probability: Array, classes: int) -> None:
        """Take each positive row's class, and the probability that it got for that class."""
        # The bits of floats that are not negative sort as the floats do. So these keys sort by
        # class, and then by probability.
        bits = true_probability.astype(np.float32).view(np.uint32)
        keys, self._positives = np.unique(truth.astype(np.int64) << 32 | bits, return_counts=True)
        self._thresholds = keys.astype(np.uint32).view(np.float32)
        self._starts = np.searchsorted(keys >> 32, np.arange(classes + 1))
        self._lowest = np.full(classes, np.inf, np.float32)
        has_thresholds = np.diff(self._starts) > 0
        self._lowest[has_thresholds] = self._thresholds[self._starts[:-1][has_thresholds]]
        # For each threshold, these count the rows that reach no higher one, and that equal it.
        self._stopped, self._tied = np.zeros((2, len(keys)), np.int64)
        self._rows = 0

    def add(self, probabilities: Array, answered: Array) -> None:
        """Count the answered rows of a batch, positive and negative alike."""
        probabilities = np.ascontiguousarray(probabilities, np.float32)
        thresholds = self._thresholds, self._starts, self._lowest
        _count_rows(probabilities, answered, *thresholds, self._stopped, self._tied)
        self._rows += int(answered.sum())

    def curves(self) -> list[Curve | None]:
        """Return each class's curve, or None if it has no positive or no negative rows."""
        return [self._curve(slice(start, stop)) for start, stop in pairwise(self._starts)]

    def _curve(self, span: slice) -> Curve | None:
        positives = self._positives[span][::-1]
        true = np.cumsum(positives)
        if not len(true) or true[-1] == self._rows:
            return None
        reaching = np.cumsum(self._stopped[span][::-1])
        above = reaching - self._tied[span][::-1]
        true_above = true - positives
        return Curve(
            true_above=true_above,
            false_above=above - true_above,
            true=true,
            false=reaching - true,
            negatives=self._rows - int(true[-1]),
        )


@kernel
def _count_rows(
    probabilities: Array,
    answered: Array,
    thresholds: Array,
    starts: Array,
    lowest: Array,
    stopped: Array,
    tied: Array,
) -> None:
    """Find the highest threshold that each probability reaches, by an exponential search.

    Most rows are negatives of a class, and reach few of its thresholds or none.
    """
    for row in range(len(answered)):
        if not answered[row]:
            continue
        values = probabilities[row]
        for label in range(len(lowest)):
            value = values[np.uintp(label)]
            if not value >= lowest[np.uintp(label)]:
                continue
            reached, end = starts[label], starts[label + 1]
            step = 1
            while reached + step < end and thresholds[np.uintp(reached + step)] <= value:
                reached += step
                step *= 2
            while step > 1:
                step //= 2
                further = min(reached + step, end - 1)
                reached = further if thresholds[np.uintp(further)] <= value else reached
            stopped[np.uintp(reached)] += 1
            tied[np.uintp(reached)] += thresholds[np.uintp(reached)] == value

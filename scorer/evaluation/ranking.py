"""ROC and precision-recall curves of each class against the rest, in memory linear in the rows.

Both curves turn only at the probabilities that a class's own rows got, so those are the only
thresholds that matter. It is enough to count, one batch at a time, the rows that reach each of
them. The areas are exact, and the whole matrix of probabilities is never needed at once.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.kernels import inlined, kernel

BLOCK_ROWS = 256  # A block's probabilities stay in the cache while each class is counted.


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
        # For each threshold, these count the rows that reach it but no higher one, and the rows
        # whose probability equals it.
        self._reached, self._tied = np.zeros((2, len(keys)), np.int64)
        self._rows = 0

    def add(self, probabilities: Array, answered: Array) -> None:
        """Count the answered rows of a batch, positive and negative alike."""
        probabilities = np.ascontiguousarray(probabilities, np.float32)
        thresholds, counts = (self._thresholds, self._starts), (self._reached, self._tied)
        scratch = np.empty(BLOCK_ROWS, np.float32), np.empty(BLOCK_ROWS, np.int32)
        _count_rows(probabilities, answered, *thresholds, *counts, *scratch)
        self._rows += int(answered.sum())

    def curves(self) -> list[Curve | None]:
        """Return each class's curve, or None if it has no positive or no negative rows."""
        return [self._curve(slice(start, stop)) for start, stop in pairwise(self._starts)]

    def _curve(self, span: slice) -> Curve | None:
        positives = self._positives[span][::-1]
        true = np.cumsum(positives)
        if not len(true) or true[-1] == self._rows:
            return None
        reaching = np.cumsum(self._reached[span][::-1])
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
    reached: Array,
    tied: Array,
    values: Array,
    positions: Array,
) -> None:
    """Find the highest threshold that each probability reaches, for a block of rows at a time.

    `values` and `positions` are scratch arrays, for one class's probabilities in a block and
    the positions of the thresholds that they reach.
    """
    for first in range(0, len(answered), BLOCK_ROWS):
        for label in range(len(starts) - 1):
            start, stop = starts[label], starts[label + 1]
            if start == stop:
                continue
            lowest, count = thresholds[start], 0
            for row in range(first, min(first + BLOCK_ROWS, len(answered))):
                value = probabilities[np.uintp(row), np.uintp(label)]
                values[np.uintp(count)] = value
                count += answered[np.uintp(row)] & (value >= lowest)
            _search(thresholds[start:stop], values[:count], positions)
            for item in range(count):
                position = np.uintp(start + positions[item])
                reached[position] += 1
                tied[position] += thresholds[position] == values[item]


@inlined
def _search(ordered: Array, values: Array, positions: Array) -> None:
    """Find the last item that is at most each value. The first item must be at most all of them.

    These are binary searches without branches, and they advance in step so that they overlap.
    """
    for item in range(len(values)):
        positions[item] = 0
    remaining = len(ordered)
    while remaining > 1:
        half = remaining // 2
        for item in range(len(values)):
            position = positions[np.uintp(item)]
            is_reached = ordered[np.uintp(position + half)] <= values[np.uintp(item)]
            positions[np.uintp(item)] = position + half * is_reached
        remaining -= half

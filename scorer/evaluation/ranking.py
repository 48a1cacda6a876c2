"""ROC and precision-recall curves of each class against the rest, in memory linear in the rows.

Both curves turn only at the probabilities that a class's own rows got, so those are the only
thresholds that matter. It is enough to count, one batch at a time, the rows that reach each of
them. The areas are exact, and the whole matrix of probabilities is never needed at once.
"""

from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array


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
        self._thresholds, self._positives = np.unique(
            _keys(truth, true_probability), return_counts=True
        )
        self._class_keys = _keys(np.arange(classes + 1), np.zeros(classes + 1))
        self._class_starts = np.searchsorted(self._thresholds, self._class_keys)
        self._lowest = np.full(classes, np.inf, np.float32)
        np.minimum.at(self._lowest, truth, true_probability)
        self._reaching = np.zeros(len(self._thresholds), np.int64)
        self._above = np.zeros(len(self._thresholds), np.int64)
        self._rows = 0

    def add(self, probabilities: Array) -> None:
        """Count a batch of rows, positive and negative alike."""
        probabilities = probabilities.astype(np.float32, copy=False)
        # Most probabilities are below all of their class's thresholds, and need no sorting.
        relevant = probabilities >= self._lowest
        classes = np.broadcast_to(np.arange(len(self._lowest)), relevant.shape)
        keys = _keys(classes[relevant], probabilities[relevant])
        keys.sort()
        class_ends = np.searchsorted(keys, self._class_keys[1:])
        ends = np.repeat(class_ends, np.diff(self._class_starts))
        self._reaching += ends - np.searchsorted(keys, self._thresholds, "left")
        self._above += ends - np.searchsorted(keys, self._thresholds, "right")
        self._rows += len(probabilities)

    def curve(self, class_number: int) -> Curve | None:
        """Return a class's curve, unless it has no positive or no negative rows."""
        span = slice(self._class_starts[class_number], self._class_starts[class_number + 1])
        positives = self._positives[span][::-1]
        true = np.cumsum(positives)
        if not len(true) or true[-1] == self._rows:
            return None
        true_above = true - positives
        return Curve(
            true_above=true_above,
            false_above=self._above[span][::-1] - true_above,
            true=true,
            false=self._reaching[span][::-1] - true,
            negatives=self._rows - int(true[-1]),
        )


def _keys(classes: Array, probabilities: Array) -> Array:
    """Return integers that sort by class and then by probability.

    The bits of floats that are not negative sort in the same order as the floats do.
    """
    keys: Array = classes.astype(np.int64) << 32
    keys |= probabilities.astype(np.float32, copy=False).view(np.uint32)
    return keys

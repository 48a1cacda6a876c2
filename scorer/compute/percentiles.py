"""Percentiles of any number of values, in little memory.

This is a quantile sketch, which keeps only the values at evenly spaced ranks. Its error is in rank
and not in value, so it does not depend on how the values are scaled or where they cluster. Thinning
to K values moves a rank by at most 1 / 2K of the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array

# Whenever MOST_HELD new values have been added, they are thinned to THINNED_SIZE values.
MOST_HELD = 2**20
THINNED_SIZE = 2**12


class Sample(NamedTuple):
    """Each of the values stands for an equal share of the rows."""

    values: Array
    rows: int


class Distribution:
    def __init__(self) -> None:
        self.rows = 0
        self._thinned: list[Sample] = []
        self._waiting: list[Sample] = []
        self._waiting_values = 0

    def add(self, sample: Sample) -> None:
        if not sample.rows:
            return
        self.rows += sample.rows
        self._waiting.append(sample)
        self._waiting_values += len(sample.values)
        if self._waiting_values >= MOST_HELD:
            self._thinned.append(_thin(self._waiting, THINNED_SIZE))
            self._waiting = []
            self._waiting_values = 0

    def sample(self, size: int) -> Sample:
        """Summarize the rows with at most `size` values. That is exact for up to `size` rows."""
        if not self.rows:
            return Sample(np.empty(0, np.float32), 0)
        return _thin(self._thinned + self._waiting, size)

    def percentiles(self, percents: Sequence[int]) -> Array:
        """Return the least value that each percentage of the rows does not exceed."""
        ranks = np.array(percents) * self.rows / 100
        return _at_ranks(self._thinned + self._waiting, ranks)


def _thin(samples: list[Sample], most: int) -> Sample:
    rows = sum(sample.rows for sample in samples)
    size = min(most, rows)
    return Sample(_at_ranks(samples, (np.arange(size) + 0.5) * rows / size), rows)


def _at_ranks(samples: list[Sample], ranks: Array) -> Array:
    """Return, for each rank, the smallest value that has at least so many rows at or below it."""
    values = np.concatenate([sample.values for sample in samples])
    if len(values) == sum(sample.rows for sample in samples):
        # Each value is one row. Sorting the values alone is many times faster than an argsort.
        values.sort()
        positions = np.ceil(ranks).astype(np.int64) - 1
    else:
        sizes = [len(sample.values) for sample in samples]
        weights = np.repeat([sample.rows / len(sample.values) for sample in samples], sizes)
        order = values.argsort()
        values = values[order]
        positions = weights[order].cumsum().searchsorted(ranks)
    found: Array = values[positions.clip(0, len(values) - 1)]
    return found

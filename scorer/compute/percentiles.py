"""Percentiles of any number of values, in little memory.

Values are summed up by those at evenly spaced ranks. The error is then a share of the rows, and
not a distance, so it does not matter how the values are scaled or where they crowd. Thinning to K
values moves a rank by at most 1 / 2K of the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array

MOST_HELD = 2**20  # Once so many values are waiting, they are thinned
THINNED_SIZE = 2**12  # to this many, which are not thinned again.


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
        """Sum up the rows by at most `size` values. With no more rows than that, it is exact."""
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
    """Return the first value with which the count of rows, in order, reaches each rank."""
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

"""95% confidence intervals for figures that are measured on a sample of rows."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from scorer.compute.arrays import Array

Figures = dict[str, float | None]
Interval = list[float]

NORMAL_QUANTILE = 1.96
GROUPS = 10
# These are Student's quantiles for 1 to 9 degrees of freedom.
T_QUANTILES = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


def wilson_interval(share: float, rows: float) -> Interval:
    """Return Wilson's score interval, which holds for few rows and for shares near 0 or 1."""
    weight = NORMAL_QUANTILE**2 / rows
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return [max(0.0, centre - margin), min(1.0, centre + margin)]


def jackknife_intervals(
    measure: Callable[[Array], Figures], rows: int, bounds: Mapping[str, Interval] | None = None
) -> tuple[Figures, dict[str, Interval]]:
    """Return some figures, and their delete-a-group jackknife intervals.

    `measure` takes row numbers. It is called once with all of them, and once without each group.
    A figure lies between 0 and 1, unless `bounds` says otherwise.
    """
    figures = measure(np.arange(rows))
    groups = np.random.default_rng(0).permutation(rows) % GROUPS
    count = min(rows, GROUPS) if rows > 1 else 0
    replicates = [measure(np.flatnonzero(groups != group)) for group in range(count)]
    intervals = {}
    for name, value in figures.items():
        if value is None:
            continue
        lowest, highest = (bounds or {}).get(name, [0.0, 1.0])
        found = [v for replicate in replicates if (v := replicate[name]) is not None]
        # Rows without one error do not show a perfect model, so the rule of three is the floor.
        margin = 3 / rows if highest == 1 else 0.0
        if len(found) > 1:
            standard_error = float(np.std(found)) * math.sqrt(len(found) - 1)
            margin = max(margin, T_QUANTILES[len(found) - 2] * standard_error)
        intervals[name] = [max(lowest, value - margin), min(highest, value + margin)]
    return figures, intervals

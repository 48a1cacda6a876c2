"""95% confidence intervals for figures that are measured on a sample of rows."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from scorer.compute.arrays import Array

Figures = dict[str, float | None]
Interval = list[float]

NORMAL_QUANTILE = 1.96
GROUPS = 10
SAMPLE_ROWS = 50_000  # With more rows than this, an evaluation's jackknife works on a sample.
# These are Student's quantiles for 1 to 9 degrees of freedom.
T_QUANTILES = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)


def wilson_interval(share: float, rows: float) -> Interval:
    """Return Wilson's score interval, which holds for few rows and for shares near 0 or 1."""
    weight = NORMAL_QUANTILE**2 / rows
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    # Rounding must not leave a share of 0 or 1 outside its own interval.
    return [max(0.0, min(share, centre - margin)), min(1.0, max(share, centre + margin))]


def paired_interval(gained: int, lost: int, rows: int) -> Interval:
    """Return Agresti and Min's interval for the change in a share, on paired rows."""
    size = rows + 2
    centre = (gained - lost) / size
    margin = NORMAL_QUANTILE * math.sqrt(gained + lost + 1 - size * centre**2) / size
    return [max(-1.0, centre - margin), min(1.0, centre + margin)]


def jackknife_intervals(
    measure: Callable[[Array], Figures], rows: int, bounds: Mapping[str, Interval] | None = None
) -> tuple[Figures, dict[str, Interval]]:
    """Return some figures of all the rows, and `intervals_around` them."""
    figures = measure(np.arange(rows))
    return figures, intervals_around(figures, measure, rows, bounds or {}, rows)


def intervals_around(
    figures: Figures,
    measure: Callable[[Array], Figures],
    rows: int,
    bounds: Mapping[str, Interval],
    max_rows: int = SAMPLE_ROWS,
) -> dict[str, Interval]:
    """Return delete-a-group jackknife intervals. `measure` gives the figures of some row numbers.

    Beyond `max_rows`, the spread is measured on a sample and scaled to all the rows. A figure
    lies between 0 and 1, unless `bounds` says otherwise.
    """
    random = np.random.default_rng(0)
    size = min(rows, max_rows)
    groups = random.permutation(size) % GROUPS
    sample = np.arange(rows) if size == rows else np.sort(random.choice(rows, size, replace=False))
    count = min(size, GROUPS) if size > 1 else 0
    replicates = [measure(sample[groups != group]) for group in range(count)]
    intervals = {}
    for name, value in figures.items():
        if value is None:
            continue
        lowest, highest = bounds.get(name, [0.0, 1.0])
        found = [known for replicate in replicates if (known := replicate[name]) is not None]
        # A sample with no mistakes has no spread, so the rule of three sets the least margin.
        margin = 3 / rows if highest == 1 else 0.0
        if len(found) > 1:
            standard_error = float(np.std(found)) * math.sqrt((len(found) - 1) * size / rows)
            margin = max(margin, T_QUANTILES[len(found) - 2] * standard_error)
        intervals[name] = [max(lowest, value - margin), min(highest, value + margin)]
    return intervals

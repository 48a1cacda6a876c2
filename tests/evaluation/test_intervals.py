import numpy as np
import pytest

from scorer.evaluation.intervals import jackknife_intervals, wilson_interval


def test_wilson_s_interval_has_its_known_values():
    assert wilson_interval(0.5, 100) == pytest.approx([0.4038, 0.5962], abs=1e-4)
    assert wilson_interval(1.0, 10) == pytest.approx([0.7225, 1.0], abs=1e-4)


def test_the_jackknife_covers_the_truth_about_as_often_as_it_claims():
    chance, covered = np.random.default_rng(0), 0
    for _ in range(400):
        right = chance.random(200) < 0.7
        _, intervals = jackknife_intervals(lambda rows, r=right: {"share": r[rows].mean()}, 200)
        low, high = intervals["share"]
        covered += low <= 0.7 <= high
    assert 0.92 < covered / 400 < 0.98

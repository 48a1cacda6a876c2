import numpy as np
import pytest

from scorer.compute import percentiles
from scorer.compute.percentiles import Distribution, Sample

PERCENTS = list(range(1, 100))
SHAPES = {
    "near 0 and 1": lambda normal: 1 / (1 + np.exp(-12 * normal)),
    "huge": lambda normal: 1e30 + 1e27 * normal,
    "tiny": lambda normal: 1e-20 * normal**3,
    "sorted": np.sort,
    "tied": np.round,
}


def of_batches(values, size):
    distribution = Distribution()
    for start in range(0, len(values), size):
        batch = values[start : start + size]
        distribution.add(Sample(batch, len(batch)))
    return distribution


def test_few_values_give_exact_percentiles():
    values = np.random.default_rng(0).normal(size=333).astype(np.float32)
    total = Distribution()
    for part in (values[:7], values[:0], values[7:]):
        total.add(of_batches(part, 50).sample(500))
    expected = np.percentile(values, PERCENTS, method="inverted_cdf")
    assert total.percentiles(PERCENTS).tolist() == expected.tolist()


@pytest.mark.parametrize("shape", SHAPES)
def test_ranks_are_right_whatever_the_scale_and_the_sizes_of_the_files(shape, monkeypatch):
    monkeypatch.setattr(percentiles, "MOST_HELD", 20_000)
    values = SHAPES[shape](np.random.default_rng(0).normal(size=200_000)).astype(np.float32)
    total = Distribution()
    for part in np.split(values, [3, 100_000, *range(150_000, 200_000, 700)]):
        total.add(of_batches(part, 999).sample(500))
    for percent, value in zip(PERCENTS, total.percentiles(PERCENTS), strict=True):
        assert (values < value).mean() - 0.0013 <= percent / 100
        assert (values <= value).mean() + 0.0013 >= percent / 100

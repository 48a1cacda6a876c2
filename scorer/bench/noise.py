"""Every time is measured in a few rounds, whose spread says how far to trust it."""

import statistics

ROUNDS = 3


def noise_of(rounds: list[float]) -> float:
    """Return half the range of some measurements, as a share of their median."""
    return (max(rounds) - min(rounds)) / 2 / statistics.median(rounds)

"""The time from a list of texts to a table of results."""

import statistics
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from scorer.model.loaded import Model

ROUNDS = 3  # Each time is measured in a few rounds, whose spread says how far to trust it.


def noise_of(rounds: list[float]) -> float:
    """Return half the range of some measurements, as a share of their median."""
    return (max(rounds) - min(rounds)) / 2 / statistics.median(rounds)


def slowest_call(seconds: float) -> float:
    """Return the seconds that one call may take, when each figure is given `seconds`."""
    return 5 * max(seconds, 1)


def latencies(
    model: Model, texts: list[list[str]], sizes: Sequence[int], seconds: float
) -> list[dict[str, Any]]:
    """Time each batch size for about `seconds`. Sizes that would take too long are left out.

    The sizes take turns in several rounds, so that a drift in the machine's speed shows as noise.
    """
    rows_by_size = {}
    seconds_per_row = 0.0
    for size in sorted(sizes):
        if size * seconds_per_row > slowest_call(seconds):
            break
        rows_by_size[size] = _endless_rows(texts, size)
        warm_up = _time_calls(model, rows_by_size[size], size, seconds / 10)
        seconds_per_row = min(warm_up) / size
    rounds: dict[int, list[list[float]]] = {size: [] for size in rows_by_size}
    for _ in range(ROUNDS):
        for size, rows in rows_by_size.items():
            rounds[size].append(_time_calls(model, rows, size, seconds / ROUNDS))
    return [_figures(size, times) for size, times in rounds.items()]


def _time_calls(model: Model, rows: Iterator[Any], size: int, seconds: float) -> list[float]:
    """Score batches for about `seconds`, and at least once. Return the time of each call."""
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while not times or time.perf_counter() < stop:
        batch = list(islice(rows, size))
        started = time.perf_counter()
        model.score(batch)
        times.append(time.perf_counter() - started)
    return times


def _endless_rows(texts: list[list[str]], batch_size: int) -> Iterator[Any]:
    """Cycle through the rows. If there are few, vary them, as a model spots repeated rows."""
    originals = list(zip(*texts, strict=True))
    rows = list(originals)
    for variant in range(batch_size // len(originals)):
        rows += [tuple(f"{text} {variant}" for text in row) for row in originals]
    shuffled = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    if len(texts) == 1:
        return cycle([text for (text,) in shuffled])
    return cycle(shuffled)


def _figures(size: int, rounds: list[list[float]]) -> dict[str, Any]:
    times = np.concatenate(rounds)
    p50, p95, p99 = np.percentile(1000 * times, [50, 95, 99]).tolist()
    return {
        "batch_size": size,
        "calls": len(times),
        "p50_ms": p50,
        "p95_ms": p95,
        "p99_ms": p99,
        "rows_per_second": size / float(times.mean()),
        "noise": noise_of([float(np.median(one_round)) for one_round in rounds]),
    }

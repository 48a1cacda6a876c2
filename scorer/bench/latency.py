"""The time from a list of texts to a table of results."""

import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from scorer.bench.noise import ROUNDS, noise_of
from scorer.model.loaded import Model

SLOWEST_CALL = 5  # times the seconds given to a batch size


def latencies(
    model: Model, texts: list[list[str]], sizes: Sequence[int], seconds: float
) -> list[dict[str, Any]]:
    """Time each size for about `seconds`, in rounds that take turns, so that noise shows.

    Sizes that would take too long are left out.
    """
    rounds: dict[int, list[list[float]]] = {}
    per_row, rows = 0.0, _endless(texts, max(sizes))

    def calls(size: int, budget: float) -> list[float]:
        times: list[float] = []
        stop = time.perf_counter() + budget
        while not times or time.perf_counter() < stop:
            batch, started = list(islice(rows, size)), time.perf_counter()
            model.score(batch)
            times.append(time.perf_counter() - started)
        return times

    for size in sorted(sizes):
        if size * per_row <= SLOWEST_CALL * max(seconds, 1):
            per_row, rounds[size] = min(calls(size, seconds / 10)) / size, []  # the warm-up
    for _ in range(ROUNDS):
        for size, found in rounds.items():
            found.append(calls(size, seconds / ROUNDS))
    return [_figures(size, found) for size, found in rounds.items()]


def _endless(texts: list[list[str]], most: int) -> Iterator[Any]:
    """Go round the rows. If there are few, vary them, since a model spots repeats in a batch."""
    rows = list(zip(*texts, strict=True))
    rows += [
        tuple(f"{text} {turn}" for text in row) for turn in range(most // len(rows)) for row in rows
    ]
    order = np.random.default_rng(0).permutation(len(rows))
    shuffled = [rows[at] if len(texts) == 2 else rows[at][0] for at in order]
    return cycle(shuffled)


def _figures(size: int, rounds: list[list[float]]) -> dict[str, Any]:
    times = np.concatenate(rounds)
    return {
        "batch_size": size,
        "calls": len(times),
        **{f"p{share}_ms": 1000 * float(np.percentile(times, share)) for share in (50, 95, 99)},
        "rows_per_second": size / float(times.mean()),
        "noise": noise_of([float(np.median(times)) for times in rounds]),
    }

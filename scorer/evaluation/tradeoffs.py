"""The accuracy and the cost at each confidence threshold, for abstaining and for a cascade."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.evaluation import EvaluatedRows
from scorer.evaluation.intervals import wilson_interval
from scorer.model.decision import Decision
from scorer.model.scorers import Cascade, RunGraph
from scorer.model.scores import Scores

# The values that are tried for `--min-confidence`. Each has few digits, so that it can be typed.
# A confident model needs the finer steps near 1.
MIN_CONFIDENCES = np.unique(np.r_[np.arange(1000) / 1e3, np.arange(999_000, 1_000_001, 10) / 1e6])
# The values that are tried for `--below`.
BELOWS = (0.0, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.98, 0.99, 1.0)
# The recommended `--below` may lose this much accuracy against escalating every row.
TOLERANCE = 0.0025


class Coverage(NamedTuple):
    """How many rows are answered at each of MIN_CONFIDENCES."""

    answered: Array
    right: Array
    unknown_answered: Array  # The answered rows whose label the model never saw.
    rows: int

    @staticmethod
    def of(confidence: Array, is_answered: Array, is_right: Array, is_unknown: Array) -> "Coverage":
        def reaching(chosen: Array) -> Array:
            ordered = np.sort(confidence[chosen & is_answered])
            return len(ordered) - ordered.searchsorted(MIN_CONFIDENCES.astype(np.float32))

        return Coverage(
            reaching(is_answered), reaching(is_right), reaching(is_unknown), len(confidence)
        )

    def target(self, wanted: float) -> dict[str, Any]:
        """Find the lowest threshold at which the whole 95% interval reaches an accuracy.

        A threshold at which these rows only just reach it would fail on half of all fresh samples.
        """
        for step in np.flatnonzero(self.answered).tolist():
            answered = int(self.answered[step])
            accuracy = int(self.right[step]) / answered
            interval = wilson_interval(accuracy, answered)
            if interval[0] >= wanted:
                return {
                    "min_confidence": float(MIN_CONFIDENCES[step]),
                    "accuracy": accuracy,
                    "coverage": answered / self.rows,
                    "interval": interval,
                    "unknown_label_answered": int(self.unknown_answered[step]),
                    "wanted": wanted,
                }
        missing = ["min_confidence", "accuracy", "interval", "unknown_label_answered"]
        return dict.fromkeys(missing) | {"coverage": 0.0, "wanted": wanted}


def cascade_trade_off(
    cascade: Cascade, run: RunGraph, rows: EvaluatedRows, decision: Decision, below: float | None
) -> tuple[Callable[[slice], Scores], dict[str, Any]]:
    """Measure a cascade at each threshold. Return a function that scores a batch, and the figures.

    The function escalates at `below`, or else at the recommended threshold. Rows go to the second
    model from the least confident up, so every time in the curve is a measured one.
    """
    thresholds = sorted({*BELOWS, below or 0.0})
    escalated, right, seconds = np.zeros((3, len(thresholds)))
    # The first model's scores, and the scores with every row escalated, by a batch's first row.
    kept: dict[int, tuple[Scores, Scores]] = {}
    for batch in rows.batches():
        texts = rows.texts_of(batch)
        started = time.perf_counter()
        first = run(cascade.file, texts)
        scores = first
        for step, threshold in enumerate(thresholds):
            newly_unsure = np.flatnonzero(cascade.unsure(first, threshold) & ~scores.escalated)
            scores = cascade.escalate(run, scores, texts, newly_unsure)
            seconds[step:] += time.perf_counter() - started
            escalated[step] += scores.escalated.sum()
            predicted = cascade.task.decide(scores, decision)["classes"]
            right[step] += (predicted == rows.truth[batch]).sum()
            started = time.perf_counter()
        if rows.is_kept(batch):
            kept[batch.start] = first, scores

    count = len(rows.truth)
    curve = [
        {
            "below": threshold,
            "escalated": float(escalated[step] / count),
            "accuracy": float(right[step] / count),
            "rows_per_second": float(count / seconds[step]),
        }
        for step, threshold in enumerate(thresholds)
        if threshold in (0, below) or escalated[step] > escalated[step - 1]
    ]
    enough = curve[-1]["accuracy"] - TOLERANCE
    recommended = next(point["below"] for point in curve if point["accuracy"] >= enough)
    used = recommended if below is None else below

    def score(batch: slice) -> Scores:
        if batch.start in kept:
            first, second = kept.pop(batch.start)
            unsure = np.flatnonzero(cascade.unsure(first, used))
            return first.overruled(unsure, second.take(unsure))
        texts = rows.texts_of(batch)
        first = run(cascade.file, texts)
        return cascade.escalate(run, first, texts, np.flatnonzero(cascade.unsure(first, used)))

    name = cascade.second.name
    return score, {"model": name, "below": used, "recommended": recommended, "curve": curve}

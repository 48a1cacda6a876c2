"""What a cascade gains and costs at each threshold, on labelled rows."""

import time
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.model.decision import Decision, Scores
from scorer.model.loaded import Model

THRESHOLDS = (0.0, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.98, 0.99, 1.0)
TOLERANCE = 0.0025  # of accuracy, below that of sending every row on


def trade_off(
    model: Model, texts: list[pa.Array], truth: Array, decision: Decision, below: float | None
) -> tuple[Scores, dict[str, Any]]:
    """Return the scores at `below`, or else at the recommended threshold, and the whole curve.

    Rows go to the big model from the least confident up, so every time is a measured one.
    """
    assert model.file.escalation
    started = time.perf_counter()
    fast = scores = model.own_scores(texts, model.threads)
    seconds, curve = time.perf_counter() - started, []
    for threshold in sorted({*THRESHOLDS, below or 0.0}):
        rows, started = (
            np.flatnonzero(fast.unsure(threshold) & ~scores.escalated),
            time.perf_counter(),
        )
        scores = model.escalated(scores, texts, rows, model.threads)
        seconds += time.perf_counter() - started
        if len(rows) or threshold in (0, below):
            right = decision.choose(scores, model.manifest.labels).classes == truth
            curve.append(
                {
                    "below": threshold,
                    "escalated": float(scores.escalated.mean()),
                    "accuracy": float(right.mean()),
                    "rows_per_second": len(truth) / seconds,
                }
            )
    enough = curve[-1]["accuracy"] - TOLERANCE
    recommended = next(point["below"] for point in curve if point["accuracy"] >= enough)
    used = recommended if below is None else below
    rows = np.flatnonzero(fast.unsure(used))
    name = model.file.escalation.file.name
    figures = {"model": name, "below": used, "recommended": recommended, "curve": curve}
    return fast.overruled(rows, scores.take(rows)), figures

"""What a cascade gains and costs at each threshold, on labelled rows."""

import time
from typing import Any

import numpy as np

from scorer.evaluation.evaluator import Targets
from scorer.evaluation.scored_batches import ScoredBatches, batches_of, is_kept
from scorer.model.decision import Decision
from scorer.model.scorers import Cascade, RunGraph
from scorer.model.scores import Scores

THRESHOLDS = (0.0, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.98, 0.99, 1.0)
# The recommended threshold may lose this much accuracy against escalating every row.
TOLERANCE = 0.0025


def trade_off(
    cascade: Cascade, run: RunGraph, targets: Targets, decision: Decision, below: float | None
) -> tuple[ScoredBatches, dict[str, Any]]:
    """Measure the cascade at each threshold. Return the rows' scores, and the figures.

    The scores are those at `below`, or else at the recommended threshold. Rows go to the second
    model from the least confident up, so every time in the curve is a measured one.
    """
    texts, truth, labels = targets.texts, targets.truth, cascade.manifest.labels
    thresholds = sorted({*THRESHOLDS, below or 0.0})
    escalated, right, seconds = np.zeros((3, len(thresholds)))
    # The first model's scores, and the scores with every row escalated, by a batch's first row.
    kept: dict[int, tuple[Scores, Scores]] = {}
    batches = batches_of(len(truth), len(labels))
    for rows in batches:
        columns = [column[rows] for column in texts]
        started = time.perf_counter()
        first = run(cascade.file, columns)
        scores = first
        for step, threshold in enumerate(thresholds):
            newly_unsure = np.flatnonzero(cascade.unsure(first, threshold) & ~scores.escalated)
            scores = cascade.escalate(run, scores, columns, newly_unsure)
            seconds[step:] += time.perf_counter() - started
            escalated[step] += scores.escalated.sum()
            right[step] += (cascade.task.decide(scores, decision)["classes"] == truth[rows]).sum()
            started = time.perf_counter()
        if is_kept(rows, len(labels)):
            kept[rows.start] = first, scores

    curve = [
        {
            "below": threshold,
            "escalated": float(escalated[step] / len(truth)),
            "accuracy": float(right[step] / len(truth)),
            "rows_per_second": float(len(truth) / seconds[step]),
        }
        for step, threshold in enumerate(thresholds)
        if threshold in (0, below) or escalated[step] > escalated[step - 1]
    ]
    enough = curve[-1]["accuracy"] - TOLERANCE
    recommended = next(point["below"] for point in curve if point["accuracy"] >= enough)
    used = recommended if below is None else below

    def score(rows: slice) -> Scores:
        if rows.start in kept:
            first, second = kept.pop(rows.start)
            unsure = np.flatnonzero(cascade.unsure(first, used))
            return first.overruled(unsure, second.take(unsure))
        columns = [column[rows] for column in texts]
        first = run(cascade.file, columns)
        return cascade.escalate(run, first, columns, np.flatnonzero(cascade.unsure(first, used)))

    name = cascade.second.name
    figures = {"model": name, "below": used, "recommended": recommended, "curve": curve}
    return ScoredBatches(batches, score), figures

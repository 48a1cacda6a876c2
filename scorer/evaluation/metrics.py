"""How good a model's predictions are."""

from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.model.labels import NO_CLASS

CALIBRATION_BINS = 15


def measure(
    truth: Array, predicted: Array, probabilities: Array, names: list[str]
) -> dict[str, Any]:
    """Compare classes with the truth. A row without a prediction counts as wrong.

    `names` may go on past the model's classes, to labels that it never saw. The areas and the
    calibration error cover the rows that have probabilities.
    """
    count = len(names)
    guessed = np.where(predicted == NO_CLASS, count, predicted)
    confusion = np.bincount(truth * (count + 1) + guessed, minlength=count * (count + 1))
    confusion = confusion.reshape(count, count + 1)
    right, support, chosen = confusion.diagonal(), confusion.sum(1), confusion.sum(0)[:count]
    f1 = 2 * right / np.maximum(support + chosen, 1)

    scored = probabilities.any(axis=1)
    known, probabilities = truth[scored], probabilities[scored]
    areas = [_areas(known == k, column) for k, column in enumerate(probabilities.T)]
    areas += [(None, None)] * (count - len(areas))
    overall = areas[1:2] if probabilities.shape[1] == 2 else areas
    sizes, confidence, accuracy = calibration(known, probabilities)
    return {
        "rows": len(truth),
        "accuracy": float(right.sum() / len(truth)),
        "macro_f1": float(f1[support + chosen > 0].mean()),
        "roc_auc": _mean([roc for roc, _ in overall]),
        "pr_auc": _mean([pr for _, pr in overall]),
        "calibration_error": float((sizes * abs(confidence - accuracy)).sum() / max(len(known), 1)),
        "unscored": int(confusion[:, count].sum()),
        "classes": {
            name: {
                "precision": float(right[k] / max(chosen[k], 1)),
                "recall": float(right[k] / max(support[k], 1)),
                "f1": float(f1[k]),
                "support": int(support[k]),
                "roc_auc": areas[k][0],
                "pr_auc": areas[k][1],
            }
            for k, name in enumerate(names)
        },
        "confusion_matrix": confusion[:, :count].tolist(),
    }


def fnc_score(truth: Array, predicted: Array, unrelated: int) -> float:
    """Return the Fake News Challenge score, in percent of the best possible."""
    related, right = truth != unrelated, truth == predicted
    side = related & (predicted != unrelated) & (predicted != NO_CLASS)
    earned = 0.25 * right + 0.25 * side + 0.5 * (right & related)
    return float(100 * earned.sum() / np.where(related, 1, 0.25).sum())


def curve(positive: Array, scores: Array) -> tuple[Array, Array]:
    """Count true and false positives at each distinct threshold, from the strictest down."""
    order = np.argsort(-scores)
    last = np.flatnonzero(np.diff(scores[order], append=-1))
    true = np.cumsum(positive[order])[last]
    return true, last + 1 - true


def calibration(truth: Array, probabilities: Array) -> tuple[Array, Array, Array]:
    """Return the size, mean confidence and accuracy of equal-width bins of confidence."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    sizes = np.bincount(bins, minlength=CALIBRATION_BINS)
    shares = np.maximum(sizes, 1)
    return (
        sizes,
        np.bincount(bins, confidence, CALIBRATION_BINS) / shares,
        np.bincount(bins, right, CALIBRATION_BINS) / shares,
    )


def _areas(positive: Array, scores: Array) -> tuple[float | None, float | None]:
    """Return the area under the ROC curve and the average precision, if both sides have rows."""
    if positive.all() or not positive.any():
        return None, None
    true, false = curve(positive, scores)
    recall = np.append(0, true / true[-1])
    roc = np.trapezoid(recall, np.append(0, false / false[-1]))
    return float(roc), float((np.diff(recall) * true / (true + false)).sum())


def _mean(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None

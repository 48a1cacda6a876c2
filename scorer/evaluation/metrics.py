"""How good a model's predictions are."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.ranking import Curve, Ranking
from scorer.model.labels import NO_CLASS

CALIBRATION_BINS = 15
BATCH_CELLS = 2**22  # About this many probabilities are worked on at once.


class RowFacts(NamedTuple):
    """What the metrics keep of each row that has probabilities."""

    truth: Array
    true_probability: Array  # This is zero for a label that the model never saw.
    top_probability: Array
    top_is_right: Array

    @staticmethod
    def of(truth: Array, probabilities: Array) -> "RowFacts":
        scored = probabilities.any(axis=1)
        truth, probabilities = truth[scored], probabilities[scored]
        known = np.flatnonzero(truth < probabilities.shape[1])
        true_probability = np.zeros(len(truth), np.float32)
        true_probability[known] = probabilities[known, truth[known]]
        top_is_right = probabilities.argmax(axis=1) == truth
        return RowFacts(truth, true_probability, probabilities.max(axis=1), top_is_right)

    @staticmethod
    def join(parts: Iterable["RowFacts"]) -> "RowFacts":
        return RowFacts(*map(np.concatenate, zip(*parts, strict=True)))


def batches_of(rows: int, classes: int) -> list[slice]:
    """Cut the rows into batches of a bounded number of probabilities.

    `Ranking` visits a threshold for each row in every batch, so a batch has at least as many
    probabilities as there are rows. That keeps the total time linear.
    """
    step = max(BATCH_CELLS, rows) // classes + 1
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def measure(
    truth: Array, predicted: Array, probabilities: Array, names: list[str]
) -> dict[str, Any]:
    """Return the figures of `score eval` for probabilities that are all in memory."""
    batches = batches_of(*probabilities.shape)
    facts = RowFacts.join(RowFacts.of(truth[rows], probabilities[rows]) for rows in batches)
    curves = class_curves(facts, (probabilities[rows] for rows in batches), probabilities.shape[1])
    return figures_of(truth, predicted, facts, curves, names)


def class_curves(facts: RowFacts, batches: Iterable[Array], classes: int) -> list[Curve | None]:
    """Return each class's curve against the rest, from one pass over the probabilities."""
    known = facts.truth < classes
    ranking = Ranking(facts.truth[known], facts.true_probability[known], classes)
    for probabilities in batches:
        ranking.add(probabilities[probabilities.any(axis=1)])
    return [ranking.curve(number) for number in range(classes)]


def pooled_curve(facts: RowFacts, batches: Iterable[Array], classes: int) -> Curve | None:
    """Return the micro-averaged curve, in which each pair of a row and a class is one case."""
    positives = facts.true_probability[facts.truth < classes]
    ranking = Ranking(np.zeros(len(positives), np.int64), positives, classes=1)
    for probabilities in batches:
        ranking.add(probabilities[probabilities.any(axis=1)].reshape(-1, 1))
    return ranking.curve(0)


def figures_of(
    truth: Array, predicted: Array, facts: RowFacts, curves: list[Curve | None], names: list[str]
) -> dict[str, Any]:
    """Compare classes with the truth. A row without a prediction counts as wrong.

    `names` may go on past the model's classes, to labels that it never saw. The areas and the
    calibration error cover the rows that have probabilities.
    """
    answered = predicted != NO_CLASS
    support = np.bincount(truth, minlength=len(names))
    chosen = np.bincount(predicted[answered], minlength=len(names))
    right = np.bincount(truth[truth == predicted], minlength=len(names))
    classes = class_figures(right, chosen, support, curves, names)
    # With two classes, the convention is to report the areas of the second.
    averaged = [classes[names[1]]] if len(curves) == 2 else list(classes.values())
    sizes, confidence, hits = calibration_bins(facts.top_probability, facts.top_is_right)
    return {
        "rows": len(truth),
        "accuracy": float(right.sum() / len(truth)),
        "macro_f1": f1_scores(right, chosen, support)["macro_f1"],
        "roc_auc": mean_of([of_class["roc_auc"] for of_class in averaged]),
        "pr_auc": mean_of([of_class["pr_auc"] for of_class in averaged]),
        "calibration_error": float(abs(confidence - hits).sum() / max(sizes.sum(), 1)),
        "unscored": int((~answered).sum()),
        "classes": classes,
        "confusion_matrix": _confusion_matrix(truth[answered], predicted[answered], len(names)),
    }


def class_figures(
    right: Array, chosen: Array, support: Array, curves: list[Curve | None], names: list[str]
) -> dict[str, dict[str, Any]]:
    """Return each class's figures from its counts of rows. An unseen one has no curve."""
    classes = {}
    for number, name in enumerate(names):
        curve = curves[number] if number < len(curves) else None
        classes[name] = {
            "precision": float(right[number] / max(chosen[number], 1)),
            "recall": float(right[number] / max(support[number], 1)),
            "f1": float(2 * right[number] / max(support[number] + chosen[number], 1)),
            "support": int(support[number]),
            "roc_auc": curve.roc_auc() if curve else None,
            "pr_auc": curve.average_precision() if curve else None,
        }
    return classes


def fnc_score(truth: Array, predicted: Array, unrelated: int) -> float:
    """Return the Fake News Challenge score, in percent of the best possible."""
    related = truth != unrelated
    right = truth == predicted
    found_related = related & (predicted != unrelated) & (predicted != NO_CLASS)
    earned = 0.25 * right + 0.25 * found_related + 0.5 * (right & related)
    possible = np.where(related, 1, 0.25)
    return float(100 * earned.sum() / possible.sum())


def calibration_bins(probabilities: Array, is_true: Array) -> Array:
    """For bins of equal width, return the cases, their summed probability, and the true ones."""
    bins = np.minimum((probabilities * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    summed = (None, probabilities, is_true)
    return np.stack([np.bincount(bins, values, CALIBRATION_BINS) for values in summed])


def _confusion_matrix(truth: Array, predicted: Array, classes: int) -> list[list[int]]:
    """Fill in only the cells that occur, since nearly all of a large matrix is zero."""
    matrix = [[0] * classes for _ in range(classes)]
    cells, counts = np.unique(truth.astype(np.int64) * classes + predicted, return_counts=True)
    for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
        row, column = divmod(cell, classes)
        matrix[row][column] = count
    return matrix


def mean_of(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None


def f1_scores(right: Array, chosen: Array, support: Array) -> dict[str, float]:
    """Average F1 from each label's counts. A label that is never true or chosen is left out."""
    sizes = support + chosen
    used = sizes > 0
    if not used.any():  # Every list is empty, and rightly so.
        return {"micro_f1": 1.0, "macro_f1": 1.0}
    return {
        "micro_f1": float(2 * right.sum() / sizes.sum()),
        "macro_f1": float((2 * right[used] / sizes[used]).mean()),
    }


def regression_figures(truth: Array, predicted: Array) -> dict[str, float | None]:
    errors = predicted - truth
    return {
        "pearson": pearson(truth, predicted),
        "spearman": pearson(_ranks(truth), _ranks(predicted)),
        "mae": float(abs(errors).mean()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
    }


def pearson(first: Array, second: Array, weights: Array | None = None) -> float | None:
    """Return the correlation, unless either side is constant."""
    if not (np.ptp(first) and np.ptp(second)):
        return None
    # Each side is brought to about 1 first, so that no product overflows or vanishes.
    sides = [(side - side[0]) / np.ptp(side) for side in (first, second)]
    covariance = np.cov(sides, aweights=weights, bias=True)
    return float(np.clip(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), -1, 1))


def _ranks(values: Array) -> Array:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Array = (counts.cumsum() - (counts - 1) / 2)[places]
    return ranks

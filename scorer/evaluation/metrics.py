"""How good a model's predictions are."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel
from scorer.evaluation.ranking import Curve, Ranking
from scorer.model.labels import NO_CLASS

CALIBRATION_BINS = 15


class RowFacts(NamedTuple):
    """What the metrics keep of each row that has probabilities."""

    truth: Array
    true_probability: Array  # This is zero for a label that the model never saw.
    top_probability: Array
    top_is_right: Array

    @staticmethod
    def of(truth: Array, probabilities: Array) -> "RowFacts":
        rows, classes = np.arange(len(truth)), probabilities.shape[1]
        likeliest = probabilities.argmax(axis=1)
        top_probability = probabilities[rows, likeliest]
        true_probability = probabilities[rows, truth.clip(max=classes - 1)]
        true_probability[truth >= classes] = 0
        facts = truth, true_probability, top_probability, likeliest == truth
        has_probabilities = top_probability > 0
        return RowFacts(*(values[has_probabilities] for values in facts))

    @staticmethod
    def join(parts: Iterable["RowFacts"]) -> "RowFacts":
        return RowFacts(*map(np.concatenate, zip(*parts, strict=True)))

    def ranking(self, classes: int) -> Ranking:
        """Prepare to count each class's curve against the rest."""
        known = self.truth < classes
        return Ranking(self.truth[known], self.true_probability[known], classes)


class ClassCounts(NamedTuple):
    """For each class, the rows that were rightly given it, that were given it, and that have it."""

    right: Array
    chosen: Array
    support: Array

    @staticmethod
    def of(truth: Array, predicted: Array, classes: int) -> "ClassCounts":
        return ClassCounts(
            right=np.bincount(truth[truth == predicted], minlength=classes),
            chosen=np.bincount(predicted[predicted != NO_CLASS], minlength=classes),
            support=np.bincount(truth, minlength=classes),
        )

    def f1_scores(self) -> dict[str, float]:
        return f1_scores(self.right, self.chosen, self.support)

    def figures(
        self, names: list[str], curves: Sequence[Curve | None] = ()
    ) -> dict[str, dict[str, Any]]:
        """Return each class's figures. One that the model never saw has no curve."""
        classes = {}
        for number, name in enumerate(names):
            right, chosen, support = (int(counts[number]) for counts in self)
            curve = curves[number] if number < len(curves) else None
            classes[name] = {
                "precision": right / max(chosen, 1),
                "recall": right / max(support, 1),
                "f1": 2 * right / max(support + chosen, 1),
                "support": support,
                "roc_auc": curve.roc_auc() if curve else None,
                "pr_auc": curve.average_precision() if curve else None,
            }
        return classes


def measure(
    truth: Array, predicted: Array, probabilities: Array, names: list[str]
) -> dict[str, Any]:
    """Return the figures of `score eval` for probabilities that are all in memory."""
    facts = RowFacts.of(truth, probabilities)
    ranking = facts.ranking(probabilities.shape[1])
    ranking.add(probabilities, answered=probabilities.max(axis=1) > 0)
    return figures_of(truth, predicted, facts, ranking.curves(), names)


def figures_of(
    truth: Array, predicted: Array, facts: RowFacts, curves: list[Curve | None], names: list[str]
) -> dict[str, Any]:
    """Compare classes with the truth. A row without a prediction counts as wrong.

    `names` may go on past the model's classes, to labels that it never saw. The areas and the
    calibration error cover the rows that have probabilities.
    """
    answered = predicted != NO_CLASS
    counts = ClassCounts.of(truth, predicted, len(names))
    classes = counts.figures(names, curves)
    # With two classes, the convention is to report the areas of the second.
    averaged = [classes[names[1]]] if len(curves) == 2 else list(classes.values())
    sizes, confidence, hits = calibration_bins(facts.top_probability, facts.top_is_right)
    return {
        "rows": len(truth),
        "accuracy": float(counts.right.sum() / len(truth)),
        "macro_f1": counts.f1_scores()["macro_f1"],
        **mean_areas(averaged),
        "calibration_error": float(abs(confidence - hits).sum() / max(sizes.sum(), 1)),
        "unscored": int((~answered).sum()),
        "classes": classes,
        "confusion_matrix": _confusion_matrix(truth[answered], predicted[answered], len(names)),
    }


def mean_areas(classes: Collection[dict[str, Any]]) -> dict[str, float | None]:
    """Average the areas under the curves, over those of some classes that have them."""
    areas: dict[str, float | None] = {}
    for name in ("roc_auc", "pr_auc"):
        present = [of_class[name] for of_class in classes if of_class[name] is not None]
        areas[name] = sum(present) / len(present) if present else None
    return areas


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
    bins = np.zeros((3, CALIBRATION_BINS))
    _fill_bins(np.ascontiguousarray(probabilities, np.float32).ravel(), is_true.ravel(), bins)
    return bins


@kernel
def _fill_bins(probabilities: Array, is_true: Array, bins: Array) -> None:
    count = bins.shape[1]
    for case in range(len(probabilities)):
        probability = probabilities[case]
        at = max(0, min(int(probability * np.float32(count)), count - 1))
        bins[0, at] += 1
        bins[1, at] += probability
        bins[2, at] += is_true[case]


def _confusion_matrix(truth: Array, predicted: Array, classes: int) -> list[list[int]]:
    """Fill in only the cells that occur, since nearly all of a large matrix is zero."""
    matrix = [[0] * classes for _ in range(classes)]
    cells, counts = np.unique(truth.astype(np.int64) * classes + predicted, return_counts=True)
    for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
        row, column = divmod(cell, classes)
        matrix[row][column] = count
    return matrix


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


def r_squared(truth: Array, predicted: Array) -> float | None:
    """Return the share of the truth's variance that is explained, unless it has none."""
    spread = np.ptp(truth)
    if not spread:
        return None
    return float(1 - np.square((predicted - truth) / spread).mean() / (truth / spread).var())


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

"""The definition of each metric, which validation and `score eval` share."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel
from scorer.evaluation.intervals import Figures
from scorer.evaluation.ranking import Curve, Ranking
from scorer.model.labels import NO_CLASS

CALIBRATION_BINS = 15


class ClassCounts(NamedTuple):
    """Each class's true positives, predicted rows and true rows. The rows may be weighted."""

    right: Array
    predicted: Array
    support: Array

    @staticmethod
    def of(
        truth: Array, predicted: Array, classes: int, weights: Array | None = None
    ) -> "ClassCounts":
        """Count rows that each have one class. A prediction may be NO_CLASS."""

        def count(numbers: Array, rows: Array | slice) -> Array:
            return np.bincount(numbers[rows], None if weights is None else weights[rows], classes)

        return ClassCounts(
            right=count(truth, truth == predicted),
            predicted=count(predicted, predicted != NO_CLASS),
            support=count(truth, slice(None)),
        )

    @staticmethod
    def of_bits(
        truth: Array, predicted: Array, labels: int, weights: Array | None = None
    ) -> "ClassCounts":
        """Count rows that each have a bit for every label, packed by `np.packbits`."""
        weights = np.ones(len(truth)) if weights is None else weights.astype(np.float64)
        counts = np.zeros((3, 8 * truth.shape[1]))
        for bits, totals in zip((truth & predicted, predicted, truth), counts, strict=True):
            _count_bits(bits, weights, totals)
        return ClassCounts(*counts[:, :labels])

    def accuracy(self) -> float:
        return float(self.right.sum() / self.support.sum())

    def f1_scores(self) -> dict[str, float]:
        """Return micro and macro F1. A label that is never true or predicted is left out."""
        sizes = self.support + self.predicted
        used = sizes > 0
        if not used.any():  # Every list is empty, and rightly so.
            return {"micro_f1": 1.0, "macro_f1": 1.0}
        return {
            "micro_f1": float(2 * self.right.sum() / sizes.sum()),
            "macro_f1": float((2 * self.right[used] / sizes[used]).mean()),
        }

    def by_class(
        self, names: list[str], curves: Sequence[Curve | None] = ()
    ) -> dict[str, dict[str, Any]]:
        """Return each class's figures. One that the model never saw has no curve."""
        classes = {}
        for number, name in enumerate(names):
            right, predicted, support = (int(counts[number]) for counts in self)
            classes[name] = {
                "precision": right / max(predicted, 1),
                "recall": right / max(support, 1),
                "f1": 2 * right / max(support + predicted, 1),
                "support": support,
                **mean_areas(curves[number : number + 1]),
            }
        return classes


@kernel
def _count_bits(bits: Array, weights: Array, totals: Array) -> None:
    """Sum the columns of a matrix that `np.packbits` has packed. Most of its bytes are zero."""
    for row in range(bits.shape[0]):
        for column in range(bits.shape[1]):
            byte = bits[row, column]
            if byte:
                for bit in range(8):
                    totals[8 * column + bit] += weights[row] * ((byte >> (7 - bit)) & 1)


def confusion_matrix(truth: Array, predicted: Array, classes: int) -> list[list[int]]:
    """Fill in only the cells that occur, since nearly all of a large matrix is zero."""
    matrix = [[0] * classes for _ in range(classes)]
    cells = (truth.astype(np.int64) * classes + predicted)[predicted != NO_CLASS]
    cells, counts = np.unique(cells, return_counts=True)
    for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
        row, column = divmod(cell, classes)
        matrix[row][column] = count
    return matrix


class KeyProbabilities(NamedTuple):
    """The two probabilities of each single-label row that the metrics need to keep."""

    truth: Array
    true_probability: Array  # Zero for a label that the model never saw.
    top_probability: Array
    top_is_right: Array

    @staticmethod
    def of(truth: Array, probabilities: Array) -> "KeyProbabilities":
        """Leave out blank and unreadable rows, whose probabilities are all zero."""
        rows, classes = np.arange(len(truth)), probabilities.shape[1]
        likeliest = probabilities.argmax(axis=1)
        top_probability = probabilities[rows, likeliest]
        true_probability = probabilities[rows, truth.clip(max=classes - 1)]
        true_probability[truth >= classes] = 0
        columns = truth, true_probability, top_probability, likeliest == truth
        has_probabilities = top_probability > 0
        return KeyProbabilities(*(values[has_probabilities] for values in columns))

    @staticmethod
    def join(parts: Iterable["KeyProbabilities"]) -> "KeyProbabilities":
        return KeyProbabilities(*map(np.concatenate, zip(*parts, strict=True)))

    def curves(self, classes: int, batches: Iterable[Array]) -> list[Curve | None]:
        """Return each class's curve against the rest, from a pass over all the probabilities."""
        known = self.truth < classes
        ranking = Ranking(self.truth[known], self.true_probability[known], classes)
        for probabilities in batches:
            ranking.add(probabilities, answered=probabilities.max(axis=1) > 0)
        return ranking.curves()

    def figures(self, curves: Sequence[Curve | None]) -> Figures:
        """Return the areas under the curves, and the expected calibration error."""
        sizes, confidence, hits = calibration_bins(self.top_probability, self.top_is_right)
        return {
            # With two classes, the convention is to report the areas of the second.
            **mean_areas(curves[1:] if len(curves) == 2 else curves),
            "calibration_error": float(abs(confidence - hits).sum() / max(sizes.sum(), 1)),
        }


def mean_areas(curves: Sequence[Curve | None]) -> Figures:
    """Average the areas under the curves, over the classes that have one."""
    present = [curve for curve in curves if curve]
    if not present:
        return {"roc_auc": None, "pr_auc": None}
    return {
        "roc_auc": sum(curve.roc_auc() for curve in present) / len(present),
        "pr_auc": sum(curve.average_precision() for curve in present) / len(present),
    }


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


def regression_figures(truth: Array, predicted: Array) -> Figures:
    errors = predicted - truth
    return {
        "pearson": pearson(truth, predicted),
        "spearman": pearson(_ranks(truth), _ranks(predicted)),
        "mae": float(abs(errors).mean()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
        "r2": _r_squared(truth, predicted),
    }


def _r_squared(truth: Array, predicted: Array) -> float | None:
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
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Array = (counts.cumsum() - (counts - 1) / 2)[inverse]
    return ranks

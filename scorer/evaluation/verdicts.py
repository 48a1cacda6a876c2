"""A model's predictions beside the true labels, in one form for every task.

Validation and `score eval` both build `Verdicts`, so they get the same figures and intervals.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.figures import FIGURES, bounds_of
from scorer.evaluation.intervals import Figures, Interval, intervals_around
from scorer.evaluation.metrics import ClassCounts, regression_figures
from scorer.model.labels import NO_CLASS

LIST_FIGURES = ("micro_f1", "macro_f1", "exact_match")
NUMBER_FIGURES = ("pearson", "spearman", "r2", "mae", "rmse")


class Verdicts(NamedTuple):
    """How a model did on each row."""

    answered: Array  # Whether each row has a prediction.
    errors: Array  # How wrong each row is. Zero is right, and a missing prediction is the worst.
    measure: Callable[[Array], Figures]  # Returns the figures of the rows with these numbers.
    label: Callable[[int], Any]
    prediction: Callable[[int], Any]
    # Given some row numbers, this returns the verdicts of the best constant answer for those rows.
    constant: Callable[[Array], "Verdicts"]
    main_figure: str  # A model is compared with a constant answer by this figure.
    gated: tuple[str, ...]  # `--max-drop` watches these figures.
    # Whether a missing prediction counts as wrong, so that it can never raise a figure.
    penalizes_abstaining: bool = False
    rounding: float = 0.0  # Two errors that are this close count as equal.

    def intervals(self, figures: dict[str, Any], names: Sequence[str]) -> dict[str, Interval]:
        chosen = {name: figures[name] for name in names}
        return intervals_around(chosen, self.measure, len(self.errors), bounds_of(names))


def class_verdicts(
    truth: Array, predicted: Array, names: list[str], forced: Array | None = None
) -> Verdicts:
    """Judge class numbers. `forced` has the predictions without `--min-confidence`, if given."""

    def measure(rows: Array) -> Figures:
        counts = ClassCounts.of(truth[rows], predicted[rows], len(names))
        figures: Figures = {"accuracy": counts.accuracy()}
        if forced is not None:
            figures |= coverage_figures(counts)
            forced_counts = ClassCounts.of(truth[rows], forced[rows], len(names))
            figures["forced_accuracy"] = forced_counts.accuracy()
        return figures | {"macro_f1": counts.f1_scores()["macro_f1"]}

    def constant(rows: Array) -> Verdicts:
        commonest = np.bincount(truth[rows]).argmax()
        return class_verdicts(truth, np.full_like(truth, commonest), names)

    # Accuracy hardly notices the loss of a rare class, and macro F1 does.
    gated: tuple[str, ...] = ("accuracy", "macro_f1")
    if forced is not None:  # An overconfident model abstains less, which raises its accuracy.
        gated += ("forced_accuracy",)
    return Verdicts(
        answered=predicted != NO_CLASS,
        errors=(predicted != truth).astype(np.int8),
        measure=measure,
        label=lambda row: names[truth[row]],
        prediction=lambda row: None if predicted[row] == NO_CLASS else names[predicted[row]],
        constant=constant,
        main_figure="accuracy",
        gated=gated,
        penalizes_abstaining=True,
    )


def coverage_figures(counts: ClassCounts) -> Figures:
    answered, right = int(counts.predicted.sum()), int(counts.right.sum())
    return {
        "coverage": answered / int(counts.support.sum()),
        "answered_accuracy": right / answered if answered else None,
    }


def list_verdicts(truth: Array, predicted: Array, answered: Array, names: list[str]) -> Verdicts:
    """Judge lists of labels, packed by `np.packbits`. A row's error counts its wrong labels."""
    errors = np.where(answered, np.bitwise_count(truth ^ predicted).sum(axis=1), np.inf)

    def measure(rows: Array) -> Figures:
        if not len(rows):
            return dict.fromkeys(LIST_FIGURES)
        counts = ClassCounts.of_bits(truth[rows], predicted[rows], len(names))
        return {**counts.f1_scores(), "exact_match": float((errors[rows] == 0).mean())}

    def named(bits: Array) -> list[str]:
        return list(compress(names, np.unpackbits(bits)))

    def constant(rows: Array) -> Verdicts:
        support = ClassCounts.of_bits(truth[rows], truth[rows], len(names)).support
        bits = np.packbits(_best_constant_list(support, len(rows)))
        return list_verdicts(truth, np.tile(bits, (len(truth), 1)), np.ones_like(answered), names)

    return Verdicts(
        answered=answered,
        errors=errors,
        measure=measure,
        label=lambda row: named(truth[row]),
        prediction=lambda row: named(predicted[row]) if answered[row] else None,
        constant=constant,
        main_figure="micro_f1",
        gated=("micro_f1", "macro_f1"),
    )


def _best_constant_list(support: Array, rows: int) -> Array:
    """Mark the labels that have the highest micro F1 when they are given to every row.

    Adding a label raises F1 if its rate is above half of the F1 so far, so the best list is
    the commonest labels, up to some length.
    """
    commonest_first = np.argsort(-support, kind="stable")[: np.count_nonzero(support)]
    lengths = np.arange(1, len(commonest_first) + 1)
    f1 = 2 * support[commonest_first].cumsum() / (support.sum() + lengths * rows)
    best_length = np.r_[0, f1].argmax()
    return np.isin(np.arange(len(support)), commonest_first[:best_length])


def number_verdicts(truth: Array, predicted: Array, answered: Array) -> Verdicts:
    """Judge a regression. A row without a prediction has no error, and is in no figure."""

    def measure(rows: Array) -> Figures:
        rows = rows[answered[rows]]
        if not len(rows):
            return dict.fromkeys(NUMBER_FIGURES)
        return regression_figures(truth[rows], predicted[rows])

    def constant(rows: Array) -> Verdicts:
        mean = truth[rows[answered[rows]]].mean()
        return number_verdicts(truth, np.full_like(truth, mean), answered)

    return Verdicts(
        answered=answered,
        errors=np.where(answered, abs(predicted - truth), np.inf),
        measure=measure,
        label=lambda row: float(truth[row]),
        prediction=lambda row: float(predicted[row]) if answered[row] else None,
        constant=constant,
        main_figure="rmse",
        gated=("r2",),  # A correlation would not notice that every prediction is twice too high.
    )


def paired_figures(
    new: Verdicts, old: Verdicts, rows: Array, repeats: Array | None = None
) -> dict[str, dict[str, Any]]:
    """Return each figure's `old` and `new` value on some rows, its `change` and its `interval`.

    Each of `rows` counts as many times as `repeats` says.
    """

    def both(some: Array) -> tuple[Figures, Figures]:
        chosen = rows[some] if repeats is None else rows[some].repeat(repeats[some])
        return new.measure(chosen), old.measure(chosen)

    new_figures, old_figures = both(np.arange(len(rows)))
    changes = _changes(new_figures, old_figures)
    bounds = {name: [low - high, high - low] for name, (low, high) in bounds_of(changes).items()}
    intervals = intervals_around(changes, lambda some: _changes(*both(some)), len(rows), bounds)
    return {
        name: {
            "old": old_figures[name],
            "new": new_figures[name],
            "change": change,
            "interval": intervals.get(name),
        }
        for name, change in changes.items()
    }


def _changes(new: Figures, old: Figures) -> Figures:
    changes: Figures = {}
    for name, after in new.items():
        before = old[name]
        changes[name] = None if after is None or before is None else after - before
    return changes


def against_constant(verdicts: Verdicts, repeats: Array | None = None) -> dict[str, Any]:
    """Compare a model with the best answer that ignores the text, such as the commonest class.

    That answer is `beaten` only if the whole 95% interval of the model's `gain` is above 0, since
    a model that has learnt nothing is often a little ahead by chance.
    """
    rows, name = np.arange(len(verdicts.errors)), verdicts.main_figure
    constant = verdicts.constant(rows if repeats is None else rows.repeat(repeats))
    paired = paired_figures(verdicts, constant, rows, repeats)[name]
    sign = -1 if FIGURES[name].has_label_units else 1  # For an error, lower is better.
    return {
        "prediction": constant.prediction(int(constant.answered.argmax())),
        "figure": name,
        "value": paired["old"],
        "gain": sign * paired["change"],
        "beaten": all(sign * end > 0 for end in paired["interval"]),
    }

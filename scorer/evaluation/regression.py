"""Measure and explain a regression."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation import charts, page
from scorer.evaluation.evaluator import Evaluator, Measured, Request, Targets, Verdicts
from scorer.evaluation.explanation import occluded
from scorer.evaluation.figures import Table, excerpts, notes
from scorer.evaluation.intervals import Figures
from scorer.evaluation.metrics import regression_figures
from scorer.model.tasks.regression import Regression

CORRELATION, ERROR = [-1.0, 1.0], [0.0, math.inf]
BOUNDS = {"pearson": CORRELATION, "spearman": CORRELATION, "mae": ERROR, "rmse": ERROR}
BOUNDS["r2"] = [-math.inf, 1.0]


class RegressionEvaluator(Evaluator):
    # A correlation would not notice that every prediction is twice too high, so R squared is first.
    compared = ("r2", "pearson", "spearman", "mae", "rmse")

    @property
    def task(self) -> Regression:
        assert isinstance(self.model.member.task, Regression)
        return self.model.member.task

    def measure(self, rows: Targets, request: Request) -> Measured:
        """A row without a prediction has no error to measure, so it is counted and left out."""
        scores = self.model.scores(rows.texts, self.model.threads)
        answered = np.flatnonzero(scores.answered)
        self.require_text(rows, len(answered))
        predicted = self.task.numbers(scores.probabilities[:, 0])
        errors = np.where(scores.answered, abs(predicted - rows.truth), 0)

        def measure(some: Array) -> Figures:
            some = some[scores.answered[some]]
            if not len(some):
                return dict.fromkeys(self.compared)
            truth = rows.truth[some]
            unexplained = np.square(errors[some]).mean() / truth.var() if np.ptp(truth) else None
            r2 = None if unexplained is None else float(1 - unexplained)
            return {**regression_figures(truth, predicted[some]), "r2": r2}

        def prediction(row: int) -> float | None:
            return float(predicted[row]) if scores.answered[row] else None

        verdicts = Verdicts(errors, measure, lambda row: float(rows.truth[row]), prediction)
        figures: dict[str, Any] = {
            **self.row_counts(rows, scores.answered, int(scores.unreadable.sum())),
            **measure(answered),
        }
        figures["intervals"] = verdicts.intervals(figures, self.compared, BOUNDS)
        return Measured(figures, verdicts, partial(self._sections, rows, predicted, answered))

    def _sections(self, rows: Targets, predicted: Array, answered: Array) -> dict[str, str]:
        errors = abs(predicted - rows.truth)[answered]
        table: Table = [["label", "prediction", *self.model.manifest.columns]]
        for row in answered[np.argsort(-errors, kind="stable")[: page.SHOWN_MISTAKES]].tolist():
            numbers = self.shown(float(rows.truth[row])), self.shown(float(predicted[row]))
            table.append([*numbers, *excerpts(rows.texts, row)])
        plots = [
            charts.prediction_against_truth(rows.truth[answered], predicted[answered]),
            *charts.model_charts(rows.texts, self.model.manifest),
        ]
        return {"Plots": page.plot_grid(plots), "Largest errors": page.table(table)}

    def shown_figure(self, name: str, value: float) -> str:
        is_error = BOUNDS[name] == ERROR
        return str(self.shown(value)) if is_error else super().shown_figure(name, value)

    def shown(self, value: Any, sign: str = "") -> Any:
        """Show a number with enough decimals for four digits of the labels' spread."""
        if not isinstance(value, float):
            return value
        decimals = max(0, 3 - math.floor(math.log10(self.task.settings.scale)))
        return f"{value:{sign}.{decimals}f}"

    def report(self, figures: dict[str, Any]) -> tuple[list[str], list[Table]]:
        return notes(figures), []

    def explain(
        self, texts: Sequence[str], prediction: Any, escalated: bool
    ) -> list[dict[str, Any]]:
        """A row with nothing left to read has a standard score of 0, which is the mean."""
        if prediction is None:
            return []
        found = occluded(self.model.runner(self.model.threads), self.model.file, texts)
        standard_scores = found.scores.probabilities[:, 0].astype(np.float64)
        return found.influences(standard_scores * self.task.settings.scale)

    def effect_title(self, prediction: Any, influence: dict[str, Any]) -> str:
        return "change in the prediction"

    def shown_effect(self, effect: float) -> str:
        return str(self.shown(effect, "+"))

"""Measure and explain a regression."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.evaluator import Evaluator, Measured, Request, Targets, Verdicts
from scorer.evaluation.explanation import occluded
from scorer.evaluation.figures import FIGURES, bounds_of
from scorer.evaluation.intervals import Figures
from scorer.evaluation.metrics import r_squared, regression_figures
from scorer.evaluation.report import charts, page
from scorer.evaluation.report.tables import Number, Table
from scorer.model.decision import Decision
from scorer.model.scores import Scores
from scorer.model.tasks.regression import Regression

BOUNDS = bounds_of(["pearson", "spearman", "r2", "mae", "rmse"])
ROUNDING = 1e-5  # A standard score may differ by this much from one batch to another.


class RegressionEvaluator(Evaluator):
    @property
    def task(self) -> Regression:
        assert isinstance(self.model.member.task, Regression)
        return self.model.member.task

    def judge(self, rows: Targets, decision: Decision) -> Verdicts:
        scores, predicted = self._predict(rows)
        return self._verdicts(rows.truth, predicted, scores.answered)

    def measure(self, rows: Targets, request: Request) -> Measured:
        scores, predicted = self._predict(rows)
        verdicts = self._verdicts(rows.truth, predicted, scores.answered)
        figures: dict[str, Any] = {
            **self.row_counts(rows, scores.answered, int(scores.unreadable.sum())),
            **verdicts.measure(np.arange(len(predicted))),
        }
        figures["intervals"] = verdicts.intervals(figures, list(BOUNDS))
        return Measured(figures, verdicts, partial(self._sections, rows, predicted, verdicts))

    def _predict(self, rows: Targets) -> tuple[Scores, Array]:
        scores = self.model.scores(rows.texts, self.model.threads)
        self.require_text(rows, int(scores.answered.sum()))
        return scores, self.task.numbers(scores.probabilities[:, 0])

    def _verdicts(self, truth: Array, predicted: Array, answered: Array) -> Verdicts:
        def measure(some: Array) -> Figures:
            """A row without a prediction has no error to measure, so it is left out."""
            some = some[answered[some]]
            if not len(some):
                return dict.fromkeys(BOUNDS)
            sides = truth[some], predicted[some]
            return {**regression_figures(*sides), "r2": r_squared(*sides)}

        return Verdicts(
            answered=answered,
            errors=np.where(answered, abs(predicted - truth), np.inf),
            measure=measure,
            label=lambda row: float(truth[row]),
            prediction=lambda row: float(predicted[row]) if answered[row] else None,
            classes={},
            rounding=ROUNDING * self.task.settings.scale,
            # A correlation would not notice that every prediction is twice too high.
            gated=("r2",),
        )

    def tables(self, figures: dict[str, Any]) -> list[Table]:
        return []

    def _sections(self, rows: Targets, predicted: Array, verdicts: Verdicts) -> dict[str, str]:
        def cells(row: int) -> list[Any]:
            return [self.shown(verdicts.label(row)), self.shown(verdicts.prediction(row))]

        answered = verdicts.answered
        plots = [
            charts.prediction_against_truth(rows.truth[answered], predicted[answered]),
            *charts.model_charts(rows.texts, self.model.manifest),
        ]
        table = self.mistakes_table(rows, answered, verdicts.errors, ["label", "prediction"], cells)
        return {"Plots": page.plot_grid(plots), "Largest errors": page.table(table)}

    def shown_figure(self, name: str, value: float, sign: str = "") -> str:
        if FIGURES[name].has_label_units:
            return self._in_label_units(value, sign)
        return super().shown_figure(name, value, sign)

    def shown(self, value: Any) -> Any:
        return self._in_label_units(value) if isinstance(value, float) else value

    def _in_label_units(self, value: float, sign: str = "") -> Number:
        """Write a number with enough decimals for four digits of the labels' spread."""
        decimals = max(0, 3 - math.floor(math.log10(self.task.settings.scale)))
        return Number(f"{value:{sign}.{decimals}f}")

    def explain(
        self, texts: Sequence[str], prediction: Any, escalated: bool
    ) -> list[dict[str, Any]]:
        """A row with nothing left to read has a standard score of 0, which is the mean."""
        found = occluded(self.model.runner(self.model.threads), self.model.file, texts)
        standard_scores = found.scores.probabilities[:, 0].astype(np.float64)
        return found.influences(standard_scores * self.task.settings.scale)

    def effect_title(self, prediction: Any, influence: dict[str, Any]) -> str:
        return "change in the prediction"

    def shown_effect(self, effect: float) -> str:
        return self._in_label_units(effect, "+")

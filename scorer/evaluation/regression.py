"""Measure and explain a regression."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation import charts, page
from scorer.evaluation.evaluator import Evaluator, Measured, Targets
from scorer.evaluation.explanation import occluded
from scorer.evaluation.figures import TITLES, Table, notes
from scorer.evaluation.metrics import regression_figures
from scorer.model.decision import Decision
from scorer.model.tasks.regression import Regression


class RegressionEvaluator(Evaluator):
    @property
    def task(self) -> Regression:
        assert isinstance(self.model.member.task, Regression)
        return self.model.member.task

    def measure(
        self, rows: Targets, decision: Decision, metric: str | None, below: float | None
    ) -> Measured:
        """A row without a prediction has no error to measure, so it is counted and left out."""
        scores = self.model.scores(rows.texts, self.model.threads)
        answered = np.flatnonzero(scores.answered)
        self.require_text(rows, len(answered))
        predicted = self.task.numbers(scores.probabilities[:, 0])
        figures = {
            **self.row_counts(rows, scores.answered, int(scores.unreadable.sum())),
            **regression_figures(rows.truth[answered], predicted[answered]),
        }
        return Measured(figures, partial(self._page, figures, rows, predicted, answered))

    def _page(
        self, figures: dict[str, Any], rows: Targets, predicted: Array, answered: Array
    ) -> bytes:
        errors = abs(predicted - rows.truth)[answered]
        table: Table = [["label", "prediction", *self.model.manifest.columns]]
        for row in answered[np.argsort(-errors, kind="stable")[: page.SHOWN_MISTAKES]].tolist():
            numbers = self.shown(float(rows.truth[row])), self.shown(float(predicted[row]))
            table.append([*numbers, *page.excerpts(rows.texts, row)])
        plots = [
            charts.prediction_against_truth(rows.truth[answered], predicted[answered]),
            *charts.model_charts(rows.texts, self.model.manifest),
        ]
        sections = {"Plots": page.plot_grid(plots), "Largest errors": page.table(table)}
        return page.document(figures, self.headline(figures), sections)

    def headline(self, figures: dict[str, Any]) -> dict[str, Any]:
        errors = {TITLES[name]: self.shown(figures[name]) for name in ("mae", "rmse")}
        return super().headline(figures) | errors

    def shown(self, value: Any, sign: str = "") -> Any:
        """Show a number with enough decimals for four digits of the labels' spread."""
        if not isinstance(value, float):
            return value
        decimals = max(0, 3 - math.floor(math.log10(self.task.settings.scale)))
        return f"{value:{sign}.{decimals}f}"

    def report(self, figures: dict[str, Any]) -> tuple[list[str], list[Table]]:
        return notes(figures), [[[title, value] for title, value in self.headline(figures).items()]]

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

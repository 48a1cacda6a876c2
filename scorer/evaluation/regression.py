"""Evaluate a regression."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.evaluation import Evaluation
from scorer.evaluation.report import charts, page, tables
from scorer.evaluation.verdicts import NUMBER_FIGURES, against_constant, number_verdicts
from scorer.model.labels import Labels
from scorer.model.scores import Scores
from scorer.model.tasks.regression import Regression

ROUNDING = 1e-5  # A standard score may differ by this much from one batch to another.


class RegressionEvaluation(Evaluation):
    """The truth and the predictions are numbers in the labels' own units."""

    task: Regression

    @staticmethod
    def truth_of(
        labels: Labels, codes: Array, values: Sequence[Any], source: str
    ) -> tuple[Array, list[str]]:
        return np.array(values, np.float64)[codes], labels.names

    def judge(self, scored: Iterator[tuple[slice, Scores]]) -> None:
        scores = Scores.join([scores for _, scores in scored])
        self.predicted = self.task.numbers(scores.probabilities[:, 0])
        verdicts = number_verdicts(self.rows.truth, self.predicted, scores.answered)
        self.verdicts = verdicts._replace(rounding=ROUNDING * self.task.settings.scale)

    def figures(self) -> dict[str, Any]:
        figures = self.verdicts.measure(np.arange(len(self.predicted)))
        return {
            **figures,
            "intervals": self.verdicts.intervals(figures, NUMBER_FIGURES),
            "constant": against_constant(self.verdicts),
        }

    def sections(self, figures: dict[str, Any]) -> dict[str, str]:
        verdicts, answered = self.verdicts, self.verdicts.answered

        def cells(row: int) -> list[Any]:
            numbers = verdicts.label(row), verdicts.prediction(row)
            return [tables.shown_value(self.task, number) for number in numbers]

        plots = [
            charts.prediction_against_truth(self.rows.truth[answered], self.predicted[answered]),
            *charts.model_charts(self.rows.texts, self.model.manifest),
        ]
        table = self.mistakes_table(answered, verdicts.errors, ["label", "prediction"], cells)
        return {"Plots": page.plot_grid(plots), "Largest errors": page.table(table)}

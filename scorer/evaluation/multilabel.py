"""Evaluate a multi-label model."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.evaluation import Evaluation
from scorer.evaluation.intervals import wilson_interval
from scorer.evaluation.metrics import ClassCounts, calibration_bins, mean_areas
from scorer.evaluation.ranking import Curve, Ranking
from scorer.evaluation.report import charts, page, tables
from scorer.evaluation.report.tables import Table
from scorer.evaluation.verdicts import against_constant, list_verdicts
from scorer.model.labels import Labels
from scorer.model.scores import Scores
from scorer.model.tasks.multilabel import MultiLabel


class MultiLabelEvaluation(Evaluation):
    """The truth and the predictions have a bit for each label, packed as `np.packbits` does."""

    task: MultiLabel
    counts: ClassCounts

    @staticmethod
    def truth_of(
        labels: Labels, codes: Array, values: Sequence[Any], source: str
    ) -> tuple[Array, list[str]]:
        uses = [(code, label) for code in np.unique(codes).tolist() for label in values[code]]
        used_labels = list(dict.fromkeys(label for _, label in uses))
        numbers, names = labels.extended(used_labels, source)
        number_of = dict(zip(used_labels, numbers, strict=True))
        bits = np.zeros((len(values), math.ceil(len(names) / 8)), np.uint8)
        for code, label in uses:
            byte, bit = divmod(number_of[label], 8)
            bits[code, byte] |= 128 >> bit
        return bits[codes], names

    def judge(self, scored: Iterator[tuple[slice, Scores]]) -> None:
        """A row without a prediction counts as one that was given no label."""
        truth, names = self.rows.truth, self.rows.names
        self.thresholds = self.task.thresholds(self.decision)
        self.predicted = np.zeros_like(truth)
        answered = np.empty(len(truth), bool)
        # The curves turn at the probabilities that the answered rows got for their true labels.
        true_labels, true_probabilities = [], []
        for batch, scores in scored:
            answered[batch] = scores.answered
            bits = np.packbits(scores.probabilities >= self.thresholds, axis=1)
            self.predicted[batch, : bits.shape[1]] = bits
            is_true = self._unpacked(truth[batch])
            is_true[~scores.answered] = False
            cells = np.flatnonzero(is_true)
            true_labels.append(cells % len(self.thresholds))
            true_probabilities.append(scores.probabilities.take(cells))
        self.predicted[~answered] = 0
        self.positives = np.concatenate(true_labels), np.concatenate(true_probabilities)
        self.counts = ClassCounts.of_bits(truth, self.predicted, len(names))
        self.verdicts = list_verdicts(truth, self.predicted, answered, names)

    def _unpacked(self, bits: Array) -> Array:
        """Return a boolean for each row and each of the model's own labels."""
        return np.unpackbits(bits, axis=1, count=len(self.task.labels)).view(bool)

    @cached_property
    def curves(self) -> list[Curve | None]:
        ranking = Ranking(*self.positives, len(self.task.labels))
        for _, scores in self.scored():
            ranking.add(scores.probabilities, scores.answered)
        return ranking.curves()

    def figures(self) -> dict[str, Any]:
        names, rows = self.rows.names, len(self.predicted)
        classes = self.counts.by_class(names, self.curves)
        for name, threshold in zip(names, self.thresholds, strict=False):
            classes[name]["threshold"] = float(str(threshold))  # This keeps float32's few digits.
        figures: dict[str, Any] = {
            **self.verdicts.measure(np.arange(rows)),
            **mean_areas(self.curves),
            "classes": classes,
            "unknown_labels": names[len(self.task.labels) :],
        }
        figures["intervals"] = self.verdicts.intervals(figures, ["micro_f1", "macro_f1"])
        figures["intervals"]["exact_match"] = wilson_interval(figures["exact_match"], rows)
        figures["constant"] = against_constant(self.verdicts)
        return figures

    def sections(self, figures: dict[str, Any]) -> dict[str, str]:
        bins, worst_errors = [], []
        for batch, scores in self.scored():
            is_true, answered = self._unpacked(self.rows.truth[batch]), scores.answered
            bins.append(calibration_bins(scores.probabilities[answered], is_true[answered]))
            is_wrong = is_true != self._unpacked(self.predicted[batch])
            worst_errors.append(_worst_errors(scores.probabilities, is_true, is_wrong))
        panels = [
            page.panel("Weakest labels", tables.weakest_table(figures, page.LEADING_ROWS)),
            page.panel("Commonest mistakes", _commonest_mistakes(self.counts, self.rows.names)),
            charts.reliability(np.sum(bins, axis=0), "share that is true"),
        ]
        plots = [
            *charts.commonest_curves(self.rows.names, self.curves),
            *charts.model_charts(self.rows.texts, self.model.manifest),
        ]
        return {
            "Where it goes wrong": page.side_by_side(panels),
            "Plots": page.plot_grid(plots),
            "Most confident mistakes": page.table(self._mistakes(np.concatenate(worst_errors))),
            "All labels": page.table(tables.class_table(figures)),
        }

    def _mistakes(self, worst_errors: Array) -> Table:
        verdicts = self.verdicts

        def cells(row: int) -> list[Any]:
            lists = verdicts.label(row), verdicts.prediction(row)
            return [tables.shown_value(self.task, labels) for labels in lists]

        is_wrong = verdicts.answered & (verdicts.errors > 0)
        return self.mistakes_table(is_wrong, worst_errors, ["labels", "prediction"], cells)


def _commonest_mistakes(counts: ClassCounts, names: list[str]) -> Table:
    missed, wrongly_given = counts.support - counts.right, counts.predicted - counts.right
    mistakes = missed + wrongly_given
    table: Table = [["label", "rows missed", "wrongly given"]]
    for number in np.argsort(-mistakes, kind="stable")[: page.LEADING_ROWS]:
        if mistakes[number]:
            table.append([names[number], int(missed[number]), int(wrongly_given[number])])
    return table


def _worst_errors(probabilities: Array, is_true: Array, is_wrong: Array) -> Array:
    """Return the largest error in a probability, among each row's wrong labels."""
    cells = np.flatnonzero(is_wrong)
    errors = abs(probabilities.take(cells) - is_true.take(cells))
    worst = np.zeros(len(probabilities), np.float32)
    np.maximum.at(worst, cells // probabilities.shape[1], errors)
    return worst

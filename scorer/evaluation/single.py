"""Evaluate a single-label model."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.evaluation import Evaluation
from scorer.evaluation.intervals import Interval, wilson_interval
from scorer.evaluation.metrics import (
    ClassCounts,
    KeyProbabilities,
    calibration_bins,
    confusion_matrix,
)
from scorer.evaluation.ranking import Curve
from scorer.evaluation.report import charts, page, tables
from scorer.evaluation.report.tables import Table
from scorer.evaluation.tradeoffs import Coverage
from scorer.evaluation.verdicts import against_constant, class_verdicts, coverage_figures
from scorer.model.decision import Decision
from scorer.model.labels import NO_CLASS, Labels
from scorer.model.scores import Scores

MAX_PAGE_MATRIX = 30  # A confusion matrix of more classes cannot be read.


class SingleLabelEvaluation(Evaluation):
    """The truth and the predictions are class numbers."""

    counts: ClassCounts

    @staticmethod
    def truth_of(
        labels: Labels, codes: Array, values: Sequence[Any], source: str
    ) -> tuple[Array, list[str]]:
        used_codes = np.unique(codes)
        numbers, names = labels.extended([values[code] for code in used_codes], source)
        class_of_code = np.zeros(len(values), np.int64)
        class_of_code[used_codes] = numbers
        return class_of_code[codes], names

    def judge(self, scored: Iterator[tuple[slice, Scores]]) -> None:
        decision, truth, names = self.decision, self.rows.truth, self.rows.names
        self.predicted = np.empty(len(truth), np.int64)
        self.confidence = np.empty(len(truth), np.float32)
        # With --min-confidence, this is what would be predicted without it.
        self.forced = np.empty_like(self.predicted) if decision.min_confidence else None
        self.right_runners_up = 0  # The rows whose label is in the --top, but is not first.
        without_abstaining = Decision(thresholds=decision.thresholds)
        key_probabilities = []
        for batch, scores in scored:
            outcome = self.task.decide(scores, decision)
            self.predicted[batch] = outcome["classes"]
            self.confidence[batch] = outcome["confidence"]
            if self.forced is not None:
                self.forced[batch] = self.task.decide(scores, without_abstaining)["classes"]
            if decision.top > 1:
                self.right_runners_up += int((outcome["next_classes"] == truth[batch, None]).sum())
            key_probabilities.append(KeyProbabilities.of(truth[batch], scores.probabilities))
        self.key_probabilities = KeyProbabilities.join(key_probabilities)
        self.counts = ClassCounts.of(truth, self.predicted, len(names))
        self.verdicts = class_verdicts(truth, self.predicted, names, self.forced)

    @cached_property
    def curves(self) -> list[Curve | None]:
        batches = (scores.probabilities for _, scores in self.scored())
        return self.key_probabilities.curves(len(self.task.labels), batches)

    def figures(self) -> dict[str, Any]:
        truth, names, counts = self.rows.truth, self.rows.names, self.counts
        has_unknown_label = self._has_unknown_label()
        figures: dict[str, Any] = {
            "accuracy": counts.accuracy(),
            "macro_f1": counts.f1_scores()["macro_f1"],
            **self.key_probabilities.figures(self.curves),
            "classes": counts.by_class(names, self.curves),
            "confusion_matrix": confusion_matrix(truth, self.predicted, len(names)),
            "unknown_labels": names[len(self.task.labels) :],
            "unknown_label_rows": int(has_unknown_label.sum()),
            "unknown_label_answered": int(self.verdicts.answered[has_unknown_label].sum()),
            **coverage_figures(counts),
        }
        if self.decision.top > 1:
            right = int(counts.right.sum()) + self.right_runners_up
            figures["top_k"] = self.decision.top
            figures["top_k_accuracy"] = right / len(truth)
        figures["intervals"] = self._intervals(figures)
        # Abstaining lowers accuracy, so it is ignored in the comparison with a constant answer.
        never_abstaining = self.predicted if self.forced is None else self.forced
        figures["constant"] = against_constant(class_verdicts(truth, never_abstaining, names))
        return figures

    def _has_unknown_label(self) -> Array:
        return self.rows.truth >= len(self.task.labels)

    def _intervals(self, figures: dict[str, Any]) -> dict[str, Interval]:
        rows = dict.fromkeys(["accuracy", "coverage", "top_k_accuracy"], len(self.predicted))
        rows["answered_accuracy"] = int(self.verdicts.answered.sum())
        shares = [name for name in rows if figures.get(name) is not None]
        intervals = {name: wilson_interval(figures[name], rows[name]) for name in shares}
        return intervals | self.verdicts.intervals(figures, ["macro_f1"])

    def coverage(self) -> Coverage:
        is_right = self.predicted == self.rows.truth
        answered = self.verdicts.answered
        return Coverage.of(self.confidence, answered, is_right, self._has_unknown_label())

    def sections(self, figures: dict[str, Any]) -> dict[str, str]:
        """Lead with what stays readable however many classes there are."""
        panels = [
            page.panel("Weakest classes", tables.weakest_table(figures, page.LEADING_ROWS)),
            page.panel("Commonest confusions", tables.confusions_table(figures, page.LEADING_ROWS)),
            charts.coverage_plot(self.coverage(), figures.get("target")),
        ]
        sections = {"Where it goes wrong": page.side_by_side(panels)}
        if "cascade" in figures:
            sections["Cascade"] = page.table(tables.cascade_table(figures["cascade"]))
        kept = self.key_probabilities
        bins = calibration_bins(kept.top_probability, kept.top_is_right)
        plots = [
            *charts.class_curves(self.rows.names, self.curves),
            charts.reliability(bins, "accuracy"),
            *charts.model_charts(self.rows.texts, self.model.manifest),
        ]
        sections["Plots"] = page.plot_grid(plots)
        sections["Most confident mistakes"] = page.table(self._mistakes())
        sections["All classes"] = page.table(tables.class_table(figures))
        if len(self.rows.names) <= MAX_PAGE_MATRIX:
            sections["Confusion matrix"] = page.shaded_table(tables.confusion_matrix_table(figures))
        return sections

    def _mistakes(self) -> Table:
        verdicts = self.verdicts

        def cells(row: int) -> list[Any]:
            return [float(self.confidence[row]), verdicts.label(row), verdicts.prediction(row)]

        is_wrong = (self.predicted != self.rows.truth) & (self.predicted != NO_CLASS)
        headings = ["confidence", "label", "prediction"]
        return self.mistakes_table(is_wrong, self.confidence, headings, cells)

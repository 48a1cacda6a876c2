"""Measure and explain a single-label model."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.coverage import Coverage
from scorer.evaluation.evaluator import Evaluator, Measured, Request, Targets, Verdicts
from scorer.evaluation.explanation import occluded
from scorer.evaluation.intervals import Figures, wilson_interval
from scorer.evaluation.metrics import (
    ClassCounts,
    RowFacts,
    calibration_bins,
    figures_of,
    fnc_score,
)
from scorer.evaluation.ranking import Curve
from scorer.evaluation.report import charts, page, tables
from scorer.evaluation.report.tables import Table
from scorer.evaluation.tradeoff import trade_off
from scorer.model.decision import Decision
from scorer.model.labels import NO_CLASS
from scorer.model.scorers import Cascade
from scorer.model.scores import Scores

# A confusion matrix of more classes cannot be read in the terminal, or on the page.
MAX_TERMINAL_MATRIX, MAX_PAGE_MATRIX = 12, 30


class _Decided(NamedTuple):
    """What the first pass keeps of the rows."""

    predicted: Array
    confidence: Array
    forced: Array | None  # With --min-confidence, what would be predicted without it.
    facts: RowFacts
    right_runners_up: int  # So many rows have their label among the further ones of --top.
    unreadable: int


class SingleLabelEvaluator(Evaluator):
    metrics = frozenset(["fnc"])

    def check_metric(self, metric: str) -> None:
        self._unrelated()

    def _unrelated(self) -> int:
        return self.model.manifest.labels.number("unrelated", "--metric fnc")

    def judge(self, rows: Targets, decision: Decision) -> Verdicts:
        return _verdicts(rows, self._decide(rows, self.scored_batches(rows).once(), decision))

    def measure(self, rows: Targets, request: Request) -> Measured:
        model, decision = self.model, request.decision
        classes = len(model.manifest.labels)
        scored, cascade = self.scored_batches(rows), None
        if isinstance(model.member, Cascade):
            run = model.runner(model.threads)
            scored, cascade = trade_off(model.member, run, rows, decision, request.below)

        # The first pass keeps a few numbers for each row. The second, for the curves, needs all.
        decided = self._decide(rows, scored, decision)
        ranking = decided.facts.ranking(classes)
        for _, scores in scored:
            ranking.add(scores.probabilities, scores.answered)
        curves = ranking.curves()

        verdicts = _verdicts(rows, decided)
        figures = {
            **self.row_counts(rows, verdicts.answered, decided.unreadable),
            **figures_of(rows.truth, decided.predicted, decided.facts, curves, rows.names),
            "unknown_labels": rows.names[classes:],
            **_abstaining_figures(rows.truth, decided.predicted),
            **self._requested_figures(rows, decided, request),
        }
        if cascade:
            figures["cascade"] = cascade
        figures["intervals"] = _share_intervals(figures) | verdicts.intervals(figures, ["macro_f1"])
        return Measured(figures, verdicts, partial(self._sections, figures, rows, decided, curves))

    def _decide(
        self, rows: Targets, scored: Iterable[tuple[slice, Scores]], decision: Decision
    ) -> _Decided:
        task, truth = self.model.member.task, rows.truth
        predicted = np.empty(len(truth), np.int64)
        confidence = np.empty(len(truth), np.float32)
        forced = np.empty_like(predicted) if decision.min_confidence else None
        without_abstaining = Decision(thresholds=decision.thresholds)
        facts_by_batch = []
        right_runners_up = unreadable = 0
        for batch, scores in scored:
            outcome = task.decide(scores, decision)
            predicted[batch] = outcome["classes"]
            confidence[batch] = outcome["confidence"]
            if forced is not None:
                forced[batch] = task.decide(scores, without_abstaining)["classes"]
            if decision.top > 1:
                right_runners_up += int((outcome["next_classes"] == truth[batch, None]).sum())
            facts_by_batch.append(RowFacts.of(truth[batch], scores.probabilities))
            unreadable += int(scores.unreadable.sum())
        facts = RowFacts.join(facts_by_batch)
        self.require_text(rows, len(facts.truth) + unreadable)
        return _Decided(predicted, confidence, forced, facts, right_runners_up, unreadable)

    def _requested_figures(
        self, rows: Targets, decided: _Decided, request: Request
    ) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        if request.decision.top > 1:
            right = int((decided.predicted == rows.truth).sum()) + decided.right_runners_up
            figures["top_k"] = request.decision.top
            figures["top_k_accuracy"] = right / len(rows.truth)
        if request.metric:
            figures["fnc_score"] = fnc_score(rows.truth, decided.predicted, self._unrelated())
        if request.target_accuracy:
            figures["target"] = _coverage(rows, decided).target(request.target_accuracy)
        return figures

    def tables(self, figures: dict[str, Any]) -> list[Table]:
        found = [tables.class_table(figures)]
        if len(figures["classes"]) <= MAX_TERMINAL_MATRIX:
            found.append(tables.confusion_matrix_table(figures))
        else:
            found.append(tables.confusions_table(figures, MAX_TERMINAL_MATRIX))
        if "cascade" in figures:
            found.append(tables.cascade_table(figures["cascade"]))
        return found

    def _sections(
        self, figures: dict[str, Any], rows: Targets, decided: _Decided, curves: list[Curve | None]
    ) -> dict[str, str]:
        """Lead with what stays readable however many classes there are."""
        panels = [
            page.panel("Weakest classes", tables.weakest_table(figures, page.LEADING_ROWS)),
            page.panel("Commonest confusions", tables.confusions_table(figures, page.LEADING_ROWS)),
            charts.coverage_plot(_coverage(rows, decided), figures.get("target")),
        ]
        sections = {"Where it goes wrong": page.side_by_side(panels)}
        if "cascade" in figures:
            sections["Cascade"] = page.table(tables.cascade_table(figures["cascade"]))
        bins = calibration_bins(decided.facts.top_probability, decided.facts.top_is_right)
        plots = [
            *charts.class_curves(rows.names, curves),
            charts.reliability(bins, "accuracy"),
            *charts.model_charts(rows.texts, self.model.manifest),
        ]
        sections["Plots"] = page.plot_grid(plots)
        sections["Most confident mistakes"] = page.table(self._mistakes(rows, decided))
        sections["All classes"] = page.table(tables.class_table(figures))
        if len(rows.names) <= MAX_PAGE_MATRIX:
            sections["Confusion matrix"] = page.shaded_table(tables.confusion_matrix_table(figures))
        return sections

    def _mistakes(self, rows: Targets, decided: _Decided) -> Table:
        predicted, confidence = decided.predicted, decided.confidence

        def cells(row: int) -> list[Any]:
            return [float(confidence[row]), rows.names[rows.truth[row]], rows.names[predicted[row]]]

        is_wrong = (predicted != rows.truth) & (predicted != NO_CLASS)
        headings = ["confidence", "label", "prediction"]
        return self.mistakes_table(rows, is_wrong, confidence, headings, cells)

    def explain(
        self, texts: Sequence[str], prediction: Any, escalated: bool
    ) -> list[dict[str, Any]]:
        file = self.model.member.answerer(escalated).file
        predicted_class = file.manifest.labels.number(prediction, "--explain")
        found = occluded(self.model.runner(self.model.threads), file, texts)
        probabilities = found.scores.probabilities.astype(np.float64) + 1e-30
        # With nothing left to read, the best guess is the mix of classes in training, if known.
        training = file.manifest.statistics
        probabilities[~found.scores.answered] = training.class_rows if training else 1
        others = np.delete(probabilities, predicted_class, axis=1).sum(axis=1)
        return found.influences(np.log(probabilities[:, predicted_class] / others))

    def effect_title(self, prediction: Any, influence: dict[str, Any]) -> str:
        return f"log odds of {prediction}"


def _verdicts(rows: Targets, decided: _Decided) -> Verdicts:
    truth, names, predicted, forced = rows.truth, rows.names, decided.predicted, decided.forced

    def measure(some: Array) -> Figures:
        counts = ClassCounts.of(truth[some], predicted[some], len(names))
        figures: Figures = {"accuracy": int(counts.right.sum()) / len(some)}
        if forced is not None:
            figures |= _abstaining_figures(truth[some], predicted[some])
            figures["forced_accuracy"] = float((forced[some] == truth[some]).mean())
        return figures | {"macro_f1": counts.f1_scores()["macro_f1"]}

    def prediction(row: int) -> str | None:
        return None if predicted[row] == NO_CLASS else names[predicted[row]]

    return Verdicts(
        answered=predicted != NO_CLASS,
        errors=(predicted != truth).astype(np.int8),
        measure=measure,
        label=lambda row: names[truth[row]],
        prediction=prediction,
        classes=ClassCounts.of(truth, predicted, len(names)).figures(names),
        # Under --min-confidence, a worse model could get more rows right by being surer of itself.
        gated=("accuracy",) if forced is None else ("accuracy", "forced_accuracy"),
        penalizes_abstaining=True,
    )


def _abstaining_figures(truth: Array, predicted: Array) -> Figures:
    answered, right = int((predicted != NO_CLASS).sum()), int((predicted == truth).sum())
    return {
        "coverage": answered / len(truth),
        "answered_accuracy": right / answered if answered else None,
    }


def _coverage(rows: Targets, decided: _Decided) -> Coverage:
    predicted = decided.predicted
    return Coverage.of(decided.confidence, predicted != NO_CLASS, predicted == rows.truth)


def _share_intervals(figures: dict[str, Any]) -> dict[str, list[float]]:
    rows = dict.fromkeys(["accuracy", "coverage", "top_k_accuracy"], figures["rows"])
    rows["answered_accuracy"] = figures["rows"] - figures["unscored"]
    present = [name for name in rows if figures.get(name) is not None]
    return {name: wilson_interval(figures[name], rows[name]) for name in present}

"""Measure and explain a multi-label model."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel
from scorer.evaluation.evaluator import Evaluator, Measured, Request, Targets, Verdicts
from scorer.evaluation.explanation import occluded
from scorer.evaluation.intervals import Figures, wilson_interval
from scorer.evaluation.metrics import ClassCounts, calibration_bins, mean_areas
from scorer.evaluation.ranking import Curve, Ranking
from scorer.evaluation.report import charts, page, tables
from scorer.evaluation.report.tables import Table
from scorer.evaluation.scored_batches import ScoredBatches
from scorer.model.decision import Decision
from scorer.model.scores import Scores
from scorer.model.tasks.multilabel import MultiLabel

# A float32 probability says nothing of the odds beyond these.
LEAST_PROBABILITY = 1e-7
COMPARED = ("micro_f1", "macro_f1", "exact_match")


class _Decided(NamedTuple):
    """What the first pass keeps of the rows."""

    answered: Array
    given: Array  # The predicted labels, as bits like those of the truth.
    true_labels: Array  # Each true label of an answered row, if the model knows that label.
    true_probabilities: Array  # The probability that each of those got.
    unreadable: int


class MultiLabelEvaluator(Evaluator):
    @property
    def task(self) -> MultiLabel:
        assert isinstance(self.model.member.task, MultiLabel)
        return self.model.member.task

    def judge(self, rows: Targets, decision: Decision) -> Verdicts:
        return _verdicts(rows, self._decide(rows, self.scored_batches(rows).once(), decision))

    def measure(self, rows: Targets, request: Request) -> Measured:
        thresholds = self.task.thresholds(request.decision)
        scored = self.scored_batches(rows)
        decided = self._decide(rows, scored, request.decision)
        ranking = Ranking(decided.true_labels, decided.true_probabilities, len(thresholds))
        for _, scores in scored:
            ranking.add(scores.probabilities, scores.answered)
        curves = ranking.curves()

        counts = _class_counts(rows.truth, decided.given, len(rows.names))
        classes = counts.figures(rows.names, curves)
        for name, threshold in zip(rows.names, thresholds, strict=False):
            classes[name]["threshold"] = float(str(threshold))  # This keeps float32's few digits.
        verdicts = _verdicts(rows, decided)
        exact_match = float((verdicts.errors == 0).mean())
        figures = {
            **self.row_counts(rows, decided.answered, decided.unreadable),
            **counts.f1_scores(),
            "exact_match": exact_match,
            **mean_areas(classes.values()),
            "classes": classes,
            "unknown_labels": rows.names[len(thresholds) :],
        }
        figures["intervals"] = verdicts.intervals(figures, ["micro_f1", "macro_f1"])
        figures["intervals"]["exact_match"] = wilson_interval(exact_match, len(rows.truth))
        sections = partial(self._sections, figures, rows, scored, decided, curves)
        return Measured(figures, verdicts, sections)

    def _decide(
        self, rows: Targets, scored: Iterable[tuple[slice, Scores]], decision: Decision
    ) -> _Decided:
        """A row without a prediction counts as one that was given no label."""
        thresholds = self.task.thresholds(decision)
        answered = np.empty(len(rows.truth), bool)
        given = np.zeros_like(rows.truth)
        true_labels, true_probabilities, unreadable = [], [], 0
        for batch, scores in scored:
            answered[batch] = scores.answered
            bits = np.packbits(scores.probabilities >= thresholds, axis=1)
            given[batch, : bits.shape[1]] = bits
            is_true = _unpacked(rows.truth[batch], len(thresholds))
            is_true[~scores.answered] = False
            cells = np.flatnonzero(is_true)
            true_labels.append(cells % len(thresholds))
            true_probabilities.append(scores.probabilities.take(cells))
            unreadable += int(scores.unreadable.sum())
        given[~answered] = 0
        self.require_text(rows, int(answered.sum()) + unreadable)
        positives = np.concatenate(true_labels), np.concatenate(true_probabilities)
        return _Decided(answered, given, *positives, unreadable)

    def tables(self, figures: dict[str, Any]) -> list[Table]:
        return [tables.class_table(figures)]

    def _sections(
        self,
        figures: dict[str, Any],
        rows: Targets,
        scored: ScoredBatches,
        decided: _Decided,
        curves: list[Curve | None],
    ) -> dict[str, str]:
        bins, worst_errors = [], []
        for batch, scores in scored:
            is_true = _unpacked(rows.truth[batch], len(curves))
            answered = scores.answered
            bins.append(calibration_bins(scores.probabilities[answered], is_true[answered]))
            is_wrong = is_true != _unpacked(decided.given[batch], len(curves))
            worst_errors.append(_worst_errors(scores.probabilities, is_true, is_wrong))
        counts = _class_counts(rows.truth, decided.given, len(rows.names))
        panels = [
            page.panel("Weakest labels", tables.weakest_table(figures, page.LEADING_ROWS)),
            page.panel("Commonest mistakes", _commonest_mistakes(counts, rows.names)),
            charts.reliability(np.sum(bins, axis=0), "share that is true"),
        ]
        plots = [
            *charts.commonest_curves(rows.names, curves),
            *charts.model_charts(rows.texts, self.model.manifest),
        ]
        mistakes = self._mistakes(rows, decided, np.concatenate(worst_errors))
        return {
            "Where it goes wrong": page.side_by_side(panels),
            "Plots": page.plot_grid(plots),
            "Most confident mistakes": page.table(mistakes),
            "All labels": page.table(tables.class_table(figures)),
        }

    def _mistakes(self, rows: Targets, decided: _Decided, worst_errors: Array) -> Table:
        def cells(row: int) -> list[Any]:
            return [
                self.shown(_named(bits[row], rows.names)) for bits in (rows.truth, decided.given)
            ]

        is_wrong = decided.answered & (rows.truth != decided.given).any(axis=1)
        return self.mistakes_table(rows, is_wrong, worst_errors, ["labels", "prediction"], cells)

    def explain(
        self, texts: Sequence[str], prediction: Any, escalated: bool
    ) -> list[dict[str, Any]]:
        """Explain each predicted label in turn or, if there is none, the likeliest."""
        manifest = self.model.manifest
        found = occluded(self.model.runner(self.model.threads), self.model.file, texts)
        probabilities = found.scores.probabilities.astype(np.float64)
        # With nothing left to read, the best guess is each label's rate in training.
        training = manifest.statistics
        rates = np.divide(training.class_rows, max(1, training.rows)) if training else 0.5
        probabilities[~found.scores.answered] = rates
        probabilities = probabilities.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        log_odds = np.log(probabilities / (1 - probabilities))
        numbers = [manifest.labels.number(label, "--explain") for label in prediction]
        return [
            {"label": manifest.labels.values[number], **influence}
            for number in numbers or [int(log_odds[0].argmax())]
            for influence in found.influences(log_odds[:, number])
        ]

    def effect_title(self, prediction: Any, influence: dict[str, Any]) -> str:
        return f"log odds of {influence['label']}"


def _verdicts(rows: Targets, decided: _Decided) -> Verdicts:
    """A row's error is the number of its labels that are missing or should not be there."""
    truth, names, given, answered = rows.truth, rows.names, decided.given, decided.answered
    errors = np.where(answered, np.bitwise_count(truth ^ given).sum(axis=1), np.inf)

    def measure(some: Array) -> Figures:
        if not len(some):
            return dict.fromkeys(COMPARED)
        counts = _class_counts(truth[some], given[some], len(names))
        return {**counts.f1_scores(), "exact_match": float((errors[some] == 0).mean())}

    return Verdicts(
        answered=answered,
        errors=errors,
        measure=measure,
        label=lambda row: _named(truth[row], names),
        prediction=lambda row: _named(given[row], names) if answered[row] else None,
        classes=_class_counts(truth, given, len(names)).figures(names),
        gated=("micro_f1",),
    )


def _commonest_mistakes(counts: ClassCounts, names: list[str]) -> Table:
    missed, wrongly_given = counts.support - counts.right, counts.chosen - counts.right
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


def _unpacked(bits: Array, labels: int) -> Array:
    return np.unpackbits(bits, axis=-1, count=labels).view(bool)


def _named(bits: Array, names: list[str]) -> list[str]:
    return list(compress(names, _unpacked(bits, len(names))))


def _class_counts(truth: Array, given: Array, labels: int) -> ClassCounts:
    counts = np.zeros((3, 8 * truth.shape[1]), np.int64)
    for bits, totals in zip((truth & given, given, truth), counts, strict=True):
        _count_bits(bits, totals)
    return ClassCounts(*counts[:, :labels])


@kernel
def _count_bits(bits: Array, totals: Array) -> None:
    """Sum the columns of a matrix that `np.packbits` has packed. Most of its bytes are zero."""
    for row in range(bits.shape[0]):
        for column in range(bits.shape[1]):
            byte = bits[row, column]
            if byte:
                for bit in range(8):
                    totals[8 * column + bit] += (byte >> (7 - bit)) & 1

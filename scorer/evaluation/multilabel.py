"""Measure and explain a multi-label model."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation import charts, page
from scorer.evaluation.evaluator import Evaluator, Measured, Request, Targets, Verdicts
from scorer.evaluation.explanation import occluded
from scorer.evaluation.figures import Table, class_table, excerpts, notes
from scorer.evaluation.intervals import SAMPLE_ROWS, Figures, wilson_interval
from scorer.evaluation.metrics import (
    batches_of,
    calibration_bins,
    class_figures,
    f1_scores,
    mean_of,
)
from scorer.evaluation.plots import COLOURS
from scorer.evaluation.ranking import Curve, Ranking
from scorer.evaluation.result import ScoredBatches
from scorer.model.decision import Decision
from scorer.model.tasks.multilabel import MultiLabel

# A float32 probability says nothing of the odds beyond these.
LEAST_PROBABILITY = 1e-7
SAMPLE_CELLS = 2**23  # With many labels, the intervals are measured on fewer rows.


class _Counts(NamedTuple):
    """What one pass over the rows finds."""

    right: Array  # This and the next two have a count of rows for each label.
    chosen: Array
    support: Array
    answered: Array  # This and the next two have an item for each row.
    given: Array  # The predicted labels, as bits like those of the truth.
    worst_error: Array  # The largest error in a probability, among a row's wrong labels.
    unreadable: int
    ranking: Ranking


class MultiLabelEvaluator(Evaluator):
    compared = ("micro_f1", "macro_f1", "exact_match")

    @property
    def task(self) -> MultiLabel:
        assert isinstance(self.model.member.task, MultiLabel)
        return self.model.member.task

    def measure(self, rows: Targets, request: Request) -> Measured:
        decision = request.decision
        thresholds = self.task.thresholds(decision)
        scored = ScoredBatches(batches_of(len(rows.truth), len(rows.names)), self.scoring(rows))
        counts = self._count(rows, scored, thresholds)
        self.require_text(rows, int(counts.answered.sum()) + counts.unreadable)
        for _, scores in scored:
            counts.ranking.add(scores.probabilities[scores.answered])
        curves = [counts.ranking.curve(number) for number in range(len(thresholds))]

        classes = class_figures(counts.right, counts.chosen, counts.support, curves, rows.names)
        for name, threshold in zip(rows.names, thresholds, strict=False):
            classes[name]["threshold"] = float(str(threshold))  # This keeps float32's few digits.
        figures = {
            **self.row_counts(rows, counts.answered, counts.unreadable),
            **f1_scores(counts.right, counts.chosen, counts.support),
            "exact_match": float((counts.answered & (counts.worst_error < 0)).mean()),
            "roc_auc": mean_of([of_class["roc_auc"] for of_class in classes.values()]),
            "pr_auc": mean_of([of_class["pr_auc"] for of_class in classes.values()]),
            "classes": classes,
            "unknown_labels": rows.names[len(thresholds) :],
        }
        verdicts = _verdicts(rows, counts)
        figures["intervals"] = verdicts.intervals(figures, ["micro_f1", "macro_f1"], {})
        figures["intervals"]["exact_match"] = wilson_interval(
            figures["exact_match"], len(rows.truth)
        )
        sections = partial(self._sections, figures, rows, scored, counts, curves, decision)
        return Measured(figures, verdicts, sections)

    def _count(self, rows: Targets, scored: ScoredBatches, thresholds: Array) -> _Counts:
        """A row without a prediction counts as one that was given no label."""
        known = len(thresholds)
        right, chosen, support = np.zeros((3, len(rows.names)), np.int64)
        answered, worst_error = np.empty(len(rows.truth), bool), np.empty(len(rows.truth))
        given_bits = np.empty_like(rows.truth)
        true_classes, true_probabilities, unreadable = [], [], 0
        for batch, scores in scored:
            truth = _truth(rows, batch)
            probabilities = np.pad(scores.probabilities, [(0, 0), (0, len(rows.names) - known)])
            given = np.zeros_like(truth)
            given[:, :known] = (scores.probabilities >= thresholds) & scores.answered[:, None]
            given_bits[batch] = np.packbits(given, axis=1)
            right += (given & truth).sum(0)
            chosen += given.sum(0)
            support += truth.sum(0)
            answered[batch] = scores.answered
            worst_error[batch] = abs(probabilities - truth).max(1, where=given != truth, initial=-1)
            positives = truth[:, :known] & scores.answered[:, None]
            true_classes.append(positives.nonzero()[1])
            true_probabilities.append(scores.probabilities[positives])
            unreadable += int(scores.unreadable.sum())
        ranking = Ranking(np.concatenate(true_classes), np.concatenate(true_probabilities), known)
        return _Counts(
            right, chosen, support, answered, given_bits, worst_error, unreadable, ranking
        )

    def _sections(
        self,
        figures: dict[str, Any],
        rows: Targets,
        scored: ScoredBatches,
        counts: _Counts,
        curves: list[Curve | None],
        decision: Decision,
    ) -> dict[str, str]:
        bins = []
        for batch, scores in scored:
            truth = _truth(rows, batch)[scores.answered, : len(curves)]
            bins.append(
                calibration_bins(scores.probabilities[scores.answered].ravel(), truth.ravel())
            )
        commonest = np.argsort(-counts.support[: len(curves)], kind="stable")[: len(COLOURS)]
        plots = [
            *charts.curve_plots([(rows.names[number], curves[number]) for number in commonest]),
            charts.reliability(np.sum(bins, axis=0), "share that is true"),
            *charts.model_charts(rows.texts, self.model.manifest),
        ]
        return {
            "Weakest labels": page.weakest(figures),
            "Plots": page.plot_grid(plots),
            "Most confident mistakes": page.table(self._mistakes(rows, counts, decision)),
            "All labels": page.table(class_table(figures)),
        }

    def _mistakes(self, rows: Targets, counts: _Counts, decision: Decision) -> Table:
        wrong = np.flatnonzero(counts.answered & (counts.worst_error >= 0))
        worst = wrong[np.argsort(-counts.worst_error[wrong], kind="stable")[: page.SHOWN_MISTAKES]]
        table: Table = [["labels", "prediction", *self.model.manifest.columns]]
        for row in worst.tolist():
            one = slice(row, row + 1)
            _, classes, _ = self.task.lists(self.task.decide(self.scoring(rows)(one), decision))
            labels = ", ".join(compress(rows.names, _truth(rows, one)[0]))
            prediction = ", ".join(rows.names[number] for number in classes)
            table.append([labels, prediction, *excerpts(rows.texts, row)])
        return table

    def report(self, figures: dict[str, Any]) -> tuple[list[str], list[Table]]:
        return notes(figures), [class_table(figures)]

    def explain(
        self, texts: Sequence[str], prediction: Any, escalated: bool
    ) -> list[dict[str, Any]]:
        """Explain each predicted label in turn or, if there is none, the likeliest."""
        if prediction is None:
            return []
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


def _truth(rows: Targets, batch: slice) -> Array:
    return np.unpackbits(rows.truth[batch], axis=1, count=len(rows.names)).view(bool)


def _verdicts(rows: Targets, counts: _Counts) -> Verdicts:
    """A row's error is the number of its labels that are missing or should not be there."""
    errors = np.bitwise_count(rows.truth ^ counts.given).sum(1)

    def marks(bits: Array) -> Array:
        return np.unpackbits(bits, axis=-1, count=len(rows.names))

    def measure(some: Array) -> Figures:
        truth, given = rows.truth[some], counts.given[some]
        right, chosen, support = (marks(bits).sum(0) for bits in (truth & given, given, truth))
        exact_match = float((counts.answered[some] & (errors[some] == 0)).mean())
        return {**f1_scores(right, chosen, support), "exact_match": exact_match}

    def label(row: int) -> list[str]:
        return list(compress(rows.names, marks(rows.truth[row])))

    def prediction(row: int) -> list[str] | None:
        return (
            list(compress(rows.names, marks(counts.given[row]))) if counts.answered[row] else None
        )

    most_rows = min(SAMPLE_ROWS, SAMPLE_CELLS // len(rows.names))
    return Verdicts(errors, measure, label, prediction, most_rows)

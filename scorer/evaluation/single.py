"""Measure and explain a single-label model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.coverage import Coverage
from scorer.evaluation.evaluator import Evaluator, Measured, Request, Targets, Verdicts
from scorer.evaluation.explanation import occluded
from scorer.evaluation.figures import (
    Table,
    cascade_table,
    class_table,
    mistakes_table,
    notes,
)
from scorer.evaluation.intervals import Figures, wilson_interval
from scorer.evaluation.metrics import (
    RowFacts,
    batches_of,
    class_curves,
    f1_scores,
    figures_of,
    fnc_score,
)
from scorer.evaluation.page import single_label_sections
from scorer.evaluation.result import Evaluation, ScoredBatches
from scorer.evaluation.tradeoff import trade_off
from scorer.model.decision import Decision
from scorer.model.labels import NO_CLASS
from scorer.model.scorers import Cascade

MAX_MATRIX = 12  # With more classes, a list of the commonest mistakes is easier to read.


class SingleLabelEvaluator(Evaluator):
    metrics = frozenset(["fnc"])
    compared = ("accuracy", "macro_f1")

    def check_metric(self, metric: str) -> None:
        self._unrelated()

    def _unrelated(self) -> int:
        return self.model.manifest.labels.number("unrelated", "--metric fnc")

    def measure(self, rows: Targets, request: Request) -> Measured:
        decision = request.decision
        model, truth, names = self.model, rows.truth, rows.names
        classes = len(model.manifest.labels)
        scored, cascade = self._scored_batches(rows, decision, request.below)

        # The first pass keeps a few numbers for each row. The second, for the curves, needs all.
        predicted = np.empty(len(truth), np.int64)
        confidence = np.empty(len(truth), np.float32)
        facts_by_batch = []
        unreadable = runners_up = 0
        for batch, scores in scored:
            outcome = model.member.task.decide(scores, decision)
            predicted[batch] = outcome["classes"]
            confidence[batch] = outcome["confidence"]
            if decision.top > 1:
                runners_up += int((outcome["next_classes"] == truth[batch, None]).sum())
            facts_by_batch.append(RowFacts.of(truth[batch], scores.probabilities))
            unreadable += int(scores.unreadable.sum())
        facts = RowFacts.join(facts_by_batch)
        self.require_text(rows, len(facts.truth) + unreadable)
        curves = class_curves(facts, scored.probabilities(), classes)

        figures = {
            **self.row_counts(rows, predicted != NO_CLASS, unreadable),
            **figures_of(truth, predicted, facts, curves, names),
            "unknown_labels": names[classes:],
        }
        is_answered, is_right = predicted != NO_CLASS, predicted == truth
        answered = int(is_answered.sum())
        figures["coverage"] = answered / len(truth)
        figures["answered_accuracy"] = int(is_right.sum()) / answered if answered else None
        if decision.top > 1:
            figures["top_k"] = decision.top
            figures["top_k_accuracy"] = (int(is_right.sum()) + runners_up) / len(truth)
        if cascade:
            figures["cascade"] = cascade
        if request.metric:
            figures["fnc_score"] = fnc_score(truth, predicted, self._unrelated())
        if request.target_accuracy:
            coverage = Coverage.of(confidence, is_answered, is_right)
            figures["target"] = coverage.target(request.target_accuracy)
        verdicts = _verdicts(truth, predicted, names)
        figures["intervals"] = _share_intervals(figures) | verdicts.intervals(
            figures, ["macro_f1"], {}
        )
        found = Evaluation(figures, rows.texts, truth, predicted, confidence, facts, curves, scored)
        return Measured(figures, verdicts, partial(single_label_sections, found, model.manifest))

    def _scored_batches(
        self, rows: Targets, decision: Decision, below: float | None
    ) -> tuple[ScoredBatches, dict[str, Any] | None]:
        """Return the rows' scores and, if the model is a cascade, the figures of its trade-off."""
        model = self.model
        batches = batches_of(len(rows.truth), len(model.manifest.labels))
        if isinstance(model.member, Cascade):
            run = model.runner(model.threads)
            score_cascade, cascade = trade_off(model.member, run, rows, decision, below)
            return ScoredBatches(batches, score_cascade), cascade
        return ScoredBatches(batches, self.scoring(rows)), None

    def report(self, figures: dict[str, Any]) -> tuple[list[str], list[Table]]:
        names = list(figures["classes"])
        matrix = figures["confusion_matrix"]
        if len(names) > MAX_MATRIX:
            confusions = mistakes_table(figures, MAX_MATRIX)
        else:
            confusions = [["label \\ prediction", *names]]
            confusions += [[name, *row] for name, row in zip(names, matrix, strict=True)]
        tables = [class_table(figures), confusions]
        if "cascade" in figures:
            tables.append(cascade_table(figures["cascade"]))
        return notes(figures), tables

    def explain(
        self, texts: Sequence[str], prediction: Any, escalated: bool
    ) -> list[dict[str, Any]]:
        if prediction is None:
            return []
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


def _verdicts(truth: Array, predicted: Array, names: list[str]) -> Verdicts:
    def measure(some: Array) -> Figures:
        wanted, given = truth[some], predicted[some]
        classes = wanted[wanted == given], given[given != NO_CLASS], wanted
        right, chosen, support = (np.bincount(found, minlength=len(names)) for found in classes)
        macro_f1 = f1_scores(right, chosen, support)["macro_f1"]
        return {"accuracy": int(right.sum()) / len(some), "macro_f1": macro_f1}

    def prediction(row: int) -> str | None:
        return None if predicted[row] == NO_CLASS else names[predicted[row]]

    return Verdicts(predicted != truth, measure, lambda row: names[truth[row]], prediction)


def _share_intervals(figures: dict[str, Any]) -> dict[str, list[float]]:
    rows = dict.fromkeys(["accuracy", "coverage", "top_k_accuracy"], figures["rows"])
    rows["answered_accuracy"] = figures["rows"] - figures["unscored"]
    present = [name for name in rows if figures.get(name) is not None]
    return {name: wilson_interval(figures[name], rows[name]) for name in present}

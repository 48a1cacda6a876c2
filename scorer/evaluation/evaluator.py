"""The interface that each task implements for evaluation and explanations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.evaluation.figures import bounds_of
from scorer.evaluation.intervals import Figures, Interval, intervals_around
from scorer.evaluation.report.tables import Table, excerpts, headline_table
from scorer.evaluation.scored_batches import ScoredBatches, batches_of
from scorer.model.decision import Decision
from scorer.model.loaded import Model
from scorer.model.scores import Scores

SHOWN_MISTAKES = 25


class Targets(NamedTuple):
    """The rows that have a label."""

    columns: list[str]
    texts: list[pa.Array]
    truth: Array  # The task's `targets` gives this and the names.
    names: list[str]
    positions: Array  # Where each row is in the data.
    unlabelled: int  # This many rows were left out.
    source: str


class Verdicts(NamedTuple):
    """How a model did on each row, for intervals and for a comparison with another model."""

    answered: Array  # Whether each row has a prediction.
    errors: Array  # How wrong each row is. Zero is right, and a missing prediction is the worst.
    measure: Callable[[Array], Figures]  # Given some row numbers, it returns figures to compare.
    label: Callable[[int], Any]
    prediction: Callable[[int], Any]
    classes: dict[str, dict[str, Any]]  # Each class's figures, if the task has classes.
    gated: tuple[str, ...]  # `--max-drop` watches these figures.
    # Whether a missing prediction can never raise a gated figure, as it cannot raise an accuracy.
    penalizes_abstaining: bool = False
    rounding: float = 0.0  # Two errors that are this close count as equal.

    def intervals(self, figures: dict[str, Any], names: Sequence[str]) -> dict[str, Interval]:
        chosen = {name: figures[name] for name in names}
        return intervals_around(chosen, self.measure, len(self.errors), bounds_of(names))


class Request(NamedTuple):
    """The options of an evaluation that a task acts on."""

    decision: Decision
    metric: str | None = None
    below: float | None = None
    target_accuracy: float | None = None


class Measured(NamedTuple):
    figures: dict[str, Any]  # `score eval --json` prints these.
    verdicts: Verdicts
    sections: Callable[[], dict[str, str]]  # This gives the page's HTML, by its headings.


@dataclass(frozen=True)
class Evaluator(ABC):
    """The counterpart of a `Task`, with its metrics and its reports."""

    model: Model
    metrics: ClassVar[frozenset[str]] = frozenset()  # `--metric` can add these.

    def check_metric(self, metric: str) -> None:  # noqa: B027
        """Refuse one of `metrics` that this model's labels do not allow."""

    @abstractmethod
    def measure(self, rows: Targets, request: Request) -> Measured: ...

    @abstractmethod
    def judge(self, rows: Targets, decision: Decision) -> Verdicts:
        """Return only the verdicts, which is all that is needed of a baseline."""

    @abstractmethod
    def tables(self, figures: dict[str, Any]) -> list[Table]:
        """Return the tables that `score eval` prints after the headline."""

    @abstractmethod
    def explain(
        self, texts: Sequence[str], prediction: Any, escalated: bool
    ) -> list[dict[str, Any]]:
        """Return an answered row's words with their effects on it, the largest first."""

    @abstractmethod
    def effect_title(self, prediction: Any, influence: dict[str, Any]) -> str:
        """Say what the effect of one word of an explanation measures."""

    def shown_effect(self, effect: float) -> str:
        return f"{effect:+.2f}"

    def shown(self, value: Any) -> Any:
        """Prepare a value of a result column for a table that people read."""
        if not isinstance(value, list):
            return value
        items = (f"{item:.4f}" if isinstance(item, float) else str(item) for item in value)
        return f"[{', '.join(items)}]"

    def shown_figure(self, name: str, value: float, sign: str = "") -> str:
        return f"{value:{sign}.4f}"

    def headline(self, figures: dict[str, Any]) -> Table:
        return headline_table(figures, self.shown_figure)

    def mistakes_table(
        self,
        rows: Targets,
        is_wrong: Array,
        severity: Array,
        headings: list[str],
        cells: Callable[[int], list[Any]],
    ) -> Table:
        """List the worst of the wrong rows, with their place in the data, `cells` and texts."""
        wrong = np.flatnonzero(is_wrong)
        worst = wrong[np.argsort(-severity[wrong], kind="stable")[:SHOWN_MISTAKES]]
        table: Table = [["row", *headings, *rows.columns]]
        for row in worst.tolist():
            table.append([int(rows.positions[row]), *cells(row), *excerpts(rows.texts, row)])
        return table

    def scored_batches(self, rows: Targets) -> ScoredBatches:
        def score(batch: slice) -> Scores:
            return self.model.scores([column[batch] for column in rows.texts], self.model.threads)

        return ScoredBatches(batches_of(len(rows.truth), len(rows.names)), score)

    def require_text(self, rows: Targets, with_text: int) -> None:
        if not with_text:
            raise ScoreError(
                f"No labelled row of {rows.source} has any text in {listing(rows.columns)}; "
                "check --text."
            )

    def row_counts(self, rows: Targets, answered: Array, unreadable: int) -> dict[str, Any]:
        """Return the figures that say what was measured."""
        return {
            "model": self.model.file.name,
            "device": self.model.device,
            "rows": len(answered),
            "unscored": int((~answered).sum()),
            "unreadable": unreadable,
            "unlabelled": rows.unlabelled,
        }

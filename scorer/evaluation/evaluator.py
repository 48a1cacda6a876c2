"""The interface that each task implements for evaluation and explanations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError
from scorer.evaluation.figures import Table, overall
from scorer.evaluation.intervals import SAMPLE_ROWS, Figures, Interval, intervals_around
from scorer.model.decision import Decision
from scorer.model.loaded import Model
from scorer.model.scores import Scores


class Targets(NamedTuple):
    """The rows that have a label."""

    texts: list[pa.Array]
    truth: Array  # The task's `targets` gives this and the names.
    names: list[str]
    positions: Array  # Where each row is in the data.
    unlabelled: int  # This many rows were left out.
    source: str


class Verdicts(NamedTuple):
    """How a model did on each row, for intervals and for a comparison with another model."""

    errors: Array  # How wrong each row's prediction is. Zero is right.
    measure: Callable[[Array], Figures]  # This gives the `compared` figures of some row numbers.
    label: Callable[[int], Any]
    prediction: Callable[[int], Any]
    most_rows: int = SAMPLE_ROWS  # `measure` is quick for up to this many rows.

    def intervals(
        self, figures: dict[str, Any], names: Sequence[str], bounds: Mapping[str, Interval]
    ) -> dict[str, Interval]:
        chosen = {name: figures[name] for name in names}
        return intervals_around(chosen, self.measure, len(self.errors), bounds, self.most_rows)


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
    compared: ClassVar[tuple[str, ...]]  # `--baseline` compares these, and gates on the first.

    def check_metric(self, metric: str) -> None:  # noqa: B027
        """Refuse one of `metrics` that this model's labels do not allow."""

    @abstractmethod
    def measure(self, rows: Targets, request: Request) -> Measured: ...

    @abstractmethod
    def report(self, figures: dict[str, Any]) -> tuple[list[str], list[Table]]:
        """Return the sentences that `score eval` prints, and the tables after the headline."""

    @abstractmethod
    def explain(
        self, texts: Sequence[str], prediction: Any, escalated: bool
    ) -> list[dict[str, Any]]:
        """Return a row's words with their effects on its prediction, the largest first."""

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

    def shown_figure(self, name: str, value: float) -> str:
        return f"{value:.4f}"

    def headline(self, figures: dict[str, Any]) -> Table:
        """Return the overall figures, with their intervals."""
        table: Table = [["figure", "value", "95% interval"]]
        for name, title in overall(figures).items():
            value, ends = figures[name], figures["intervals"].get(name, [])
            shown = None if value is None else self.shown_figure(name, value)
            table.append([title, shown, " to ".join(self.shown_figure(name, end) for end in ends)])
        return table

    def scoring(self, rows: Targets) -> Callable[[slice], Scores]:
        def score(batch: slice) -> Scores:
            return self.model.scores([column[batch] for column in rows.texts], self.model.threads)

        return score

    def require_text(self, rows: Targets, with_text: int) -> None:
        if not with_text:
            raise ScoreError(f"No labelled row of {rows.source} has any text; check --text.")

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

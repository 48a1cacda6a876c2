"""What a kind of prediction has to say for itself when it is measured and explained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError
from scorer.evaluation.figures import Table, overall
from scorer.model.decision import Decision
from scorer.model.loaded import Model
from scorer.model.scores import Scores


class Targets(NamedTuple):
    """The rows that have a label."""

    texts: list[pa.Array]
    truth: Array  # The task's `targets` gives this and the names.
    names: list[str]
    unlabelled: int  # This many rows were left out.
    source: str


class Measured(NamedTuple):
    figures: dict[str, Any]  # `score eval --json` prints these.
    page: Callable[[], bytes]


@dataclass(frozen=True)
class Evaluator(ABC):
    """The counterpart of a `Task`, with its metrics and its reports."""

    model: Model
    metrics: ClassVar[frozenset[str]] = frozenset()  # `--metric` can add these.

    def check_metric(self, metric: str) -> None:  # noqa: B027
        """Refuse one of `metrics` that this model's labels do not allow."""

    @abstractmethod
    def measure(
        self, rows: Targets, decision: Decision, metric: str | None, below: float | None
    ) -> Measured: ...

    @abstractmethod
    def report(self, figures: dict[str, Any]) -> tuple[list[str], list[Table]]:
        """Return the sentences and the tables that `score eval` prints."""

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

    def headline(self, figures: dict[str, Any]) -> dict[str, Any]:
        """Return the overall figures by their titles."""
        return overall(figures)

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

"""What a kind of prediction has to say for itself when it is measured and explained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.evaluation.figures import Table
from scorer.model.decision import Decision
from scorer.model.loaded import Model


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
    effect: ClassVar[str]  # This is what an explanation measures, as in "{effect} of spam".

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

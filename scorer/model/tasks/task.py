"""The interface that each task implements for scoring."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import UsageError
from scorer.model.decision import Decision
from scorer.model.labels import Label, Labels
from scorer.model.schema import TaskSettings, Training
from scorer.model.scores import Scores

# What was decided for some rows. Each array has an item for each row along its first axis, and
# that is all that a journal needs to know in order to store it.
Outcome: TypeAlias = dict[str, Array]
# A few numbers about some predictions. The tallies of two batches add up item by item.
Tally: TypeAlias = Sequence[float]

# A difference of up to this many standard errors is put down to sampling. It is the usual limit of
# a control chart, because a gate is applied to many files, night after night.
STANDARD_ERRORS = 3


class Drift(NamedTuple):
    """One measure of some rows, beside the same measure of the training rows."""

    input: Any
    training: Any
    drift: float  # It runs from 0, for no difference, to 1.
    beyond_chance: float  # This is what is left of it after allowing for sampling.


class Task(ABC):
    """One kind of prediction, for a model with these labels."""

    title: ClassVar[str]  # Messages call a model "a {title} model".
    format_version: ClassVar[int]  # This is the first model format that has the task.
    flags: ClassVar[frozenset[str]]  # These options have a meaning for it.
    agreed: ClassVar[str] = "labels"  # A message says "agrees on 99% of the {agreed}".

    def __init__(self, labels: Labels, settings: TaskSettings | None = None) -> None:
        self.labels, self.settings = labels, settings or TaskSettings()

    def check_settings(self) -> None:  # noqa: B027
        """Raise a ValueError if the stored settings do not fit the labels."""

    def facts(self) -> dict[str, Any]:
        """Return what `score info` says of the predictions."""
        return {"labels": self.labels.values, "label_type": self.labels.type}

    def require(self, flag: str) -> None:
        if flag not in self.flags:
            raise UsageError(f"{flag} has no meaning for a {self.title} model; leave it out.")

    def check(self, decision: Decision) -> None:
        """Refuse a decision that this model cannot make."""
        for flag in decision.flags():
            self.require(flag)

    @abstractmethod
    def targets(self, codes: Array, values: Sequence[Any], source: str) -> tuple[Array, list[str]]:
        """Match a file's labels, `values[codes]`, to the model's.

        Return each row's target, and the labels' names: the model's, then any that it never saw.
        """

    @abstractmethod
    def decide(self, scores: Scores, decision: Decision) -> Outcome:
        """Choose each row's prediction. A blank or unreadable row gets none."""

    @abstractmethod
    def types(self, decision: Decision) -> dict[str, pa.DataType]:
        """Return the result columns' types by their names, without the prefix."""

    @abstractmethod
    def columns(self, outcome: Outcome, coded: bool) -> list[pa.Array]:
        """Return the result columns. With `coded`, strings may come dictionary-encoded."""

    def overridden(self, thresholds: Array, decision: Decision) -> Array:
        """Return a copy of each label's threshold, with those that the decision gives."""
        thresholds = thresholds.copy()
        spellings: dict[int, Label] = {}
        for label, threshold in decision.thresholds.items():
            number = self.labels.number(label, "--threshold")
            earlier = spellings.setdefault(number, label)
            if decision.thresholds[earlier] != threshold:
                raise UsageError(
                    f"--threshold gives different values to {earlier!r} and {label!r}, which are "
                    "the same label; keep one."
                )
            thresholds[number] = threshold
        return thresholds

    def probability_types(self, decision: Decision) -> dict[str, pa.DataType]:
        names = self.labels.names if decision.probabilities else []
        return {f"prob_{name}": pa.float32() for name in names}

    def probability_columns(self, outcome: Outcome) -> list[pa.Array]:
        if "probabilities" not in outcome:
            return []
        by_label = outcome["probabilities"].T.copy()
        return [to_arrow(values, outcome["answered"]) for values in by_label]

    @abstractmethod
    def agreement(self, expected: Array, found: Array) -> float:
        """Return how far two sets of a graph's outputs make the same predictions, from 0 to 1."""

    def clarity(self, outputs: Array) -> Array:
        """Return a number for each row, which is lower where its prediction is a toss-up."""
        return np.zeros(len(outputs))

    def certainty(self, scores: Scores) -> Array:
        """Return each row's certainty from 0 to 1. Only a task with `--escalate` needs it."""
        raise NotImplementedError

    @abstractmethod
    def tally(self, outcome: Outcome) -> Tally:
        """Return what receipts, gates and the summary keep of the predictions."""

    @abstractmethod
    def is_tally(self, stored: Tally) -> bool:
        """Say whether a receipt's numbers can be a tally of this model."""

    @abstractmethod
    def predicted_rows(self, tally: Tally) -> int:
        """Count the rows that got a prediction. An empty tally stands for no rows."""

    @abstractmethod
    def label_counts(self, tally: Tally) -> dict[str, int]:
        """Say how often each label was predicted, for the summary's `classes`."""

    @abstractmethod
    def drift(self, tally: Tally, training: Training) -> dict[str, Drift]:
        """Compare the predictions with the training labels."""

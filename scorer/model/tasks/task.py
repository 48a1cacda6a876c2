"""What scoring needs to know of a task: how a graph's outputs become result columns.

A task also has an `Evaluation` and a `TrainingTask`. They are in the layers above, so that scoring
imports neither the reports nor PyTorch.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import UsageError, require
from scorer.model.decision import Decision
from scorer.model.labels import Label, Labels
from scorer.model.schema import TaskSettings
from scorer.model.scores import Scores

# The predictions for some rows. Every array has one item per row along its first axis, so a
# journal can store and concatenate outcomes without knowing the task.
Outcome: TypeAlias = dict[str, Array]
# Totals over some predictions, which add up item by item. The first is the number of rows with a
# prediction, and then comes one total for each of the graph's outputs. A single-label tally omits
# the first, which is the sum of the others.
Tally: TypeAlias = Sequence[float]


class Task(ABC):
    """One kind of prediction, with a model's labels and its stored settings."""

    title: ClassVar[str]  # Messages call a model "a {title} model".
    format_version: ClassVar[int]  # The first model format that has the task.
    flags: ClassVar[frozenset[str]]  # The command-line options that apply to it.
    has_probabilities: ClassVar[bool] = True  # Whether the graph's outputs are probabilities.
    agreed: ClassVar[str] = "labels"  # A message says "agrees on 99% of the {agreed}".

    def __init__(self, labels: Labels, settings: TaskSettings | None = None) -> None:
        self.labels, self.settings = labels, settings or TaskSettings()

    def check_settings(self) -> None:
        """Raise a ValueError if the stored settings do not fit the labels."""
        for name in ("thresholds", "label_rates", "label_columns"):
            fits = len(getattr(self.settings, name)) in (0, len(self.labels))
            require(fits, f"task_settings.{name} does not match the labels")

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

    def output_named(self, name: str) -> int | None:
        """Return the graph's output that a user means by a name, if there is one."""
        return self.labels.match([name])[0]

    def numbers(self, outputs: Array) -> Array:
        """Return a graph's outputs as the result columns show them."""
        return outputs

    @abstractmethod
    def decide(self, scores: Scores, decision: Decision) -> Outcome:
        """Choose each row's prediction. A blank or unreadable row gets none."""

    @abstractmethod
    def types(self, decision: Decision) -> dict[str, pa.DataType]:
        """Return the result columns' types by their names, without the prefix."""

    @abstractmethod
    def columns(self, outcome: Outcome, coded: bool) -> list[pa.Array]:
        """Return the result columns. With `coded`, strings may come dictionary-encoded."""

    def override_thresholds(self, thresholds: Array, decision: Decision) -> Array:
        """Return a copy of the labels' thresholds, with those of `--threshold` in their place."""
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
        """Return how certain each row's prediction is, as a number that is lower for less."""
        return np.zeros(len(outputs))

    @abstractmethod
    def tally(self, outcome: Outcome) -> Tally:
        """Return what receipts, gates and the summary keep of the predictions."""

    def is_tally(self, stored: Tally) -> bool:
        """Say whether a receipt's numbers have the form of this model's tally."""
        are_counts = all(type(number) is int and number >= 0 for number in stored)
        return are_counts and len(stored) == 1 + len(self.labels)

    def predicted_rows(self, tally: Tally) -> int:
        """Count the rows that got a prediction. An empty tally stands for no rows."""
        return int(tally[0]) if tally else 0

    def label_counts(self, tally: Tally) -> dict[str, int]:
        """Say how often each label was predicted, for the summary's `classes`."""
        counts = tally[-len(self.labels) :] or [0] * len(self.labels)
        return dict(zip(self.labels.names, map(int, counts), strict=True))

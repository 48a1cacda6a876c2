"""From probabilities to the columns that a user gets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings, to_arrow
from scorer.compute.kernels import kernel
from scorer.errors import UsageError
from scorer.model.file import ModelFile
from scorer.model.labels import NO_CLASS, Label, Labels

NO_THRESHOLD = -1.0


class Scores(NamedTuple):
    """What a model says of each row."""

    probabilities: Array  # The shape is [rows, classes]. A blank or unreadable row has zeros.
    blank: Array  # The row has no text.
    cut: Array  # The model read only part of the row.
    words: Array  # How many words the row has.
    unknown: Array  # How many of those words the vocabulary lacks.
    escalated: Array  # A cascade's second model was asked.
    unreadable: Array  # The row has text, but the model knows too little of it to answer.

    def unsure(self, below: float) -> Array:
        """Mark the rows to escalate. Below 1 means all, though a probability can round to 1."""
        doubted = (self.probabilities.max(1) < below) | (below == 1) | self.unreadable
        unsure: Array = doubted & ~self.blank
        return unsure

    def overruled(self, rows: Array, second: "Scores") -> "Scores":
        """Take a second model's word on some rows."""
        changed = {}
        for name in ("probabilities", "cut", "unreadable"):
            changed[name] = getattr(self, name).copy()
            changed[name][rows] = getattr(second, name)
        escalated = self.escalated.copy()
        escalated[rows] = True
        return self._replace(**changed, escalated=escalated)

    def take(self, rows: Array) -> "Scores":
        return Scores(*(values[rows] for values in self))

    @staticmethod
    def join(parts: list["Scores"]) -> "Scores":
        if len(parts) == 1:
            return parts[0]
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))


class Outcome(NamedTuple):
    """What is reported of each row."""

    classes: Array  # NO_CLASS for a blank row, or where the model abstains
    confidence: Array  # the probability of the best candidate
    blank: Array  # The row is blank or unreadable, so all its results are null.
    probabilities: Array  # [rows, classes] if they are reported, else [rows, 0]
    escalated: Array


@dataclass(frozen=True, kw_only=True)
class Decision:
    """How a class is chosen, and what is reported of it."""

    probabilities: bool = False
    thresholds: Mapping[Label, float] = field(default_factory=dict)
    min_confidence: float = 0.0
    prefix: str = ""

    def __post_init__(self) -> None:
        for value in (*self.thresholds.values(), self.min_confidence):
            if not 0 <= value <= 1:
                raise UsageError(
                    f"--threshold and --min-confidence take a probability from 0 to 1, not {value}."
                )

    def names(self, file: ModelFile) -> list[str]:
        extra = (
            [f"prob_{name}" for name in file.manifest.labels.names] if self.probabilities else []
        )
        extra += ["answered_by"] if file.escalation else []
        return [self.prefix + name for name in ("prediction", "confidence", *extra)]

    def choose(self, scores: Scores, labels: Labels) -> Outcome:
        """A label with a threshold wins if its probability reaches it, and otherwise cannot."""
        limits = np.full(len(labels), NO_THRESHOLD, np.float32)
        for label, threshold in self.thresholds.items():
            limits[labels.number(label, "--threshold")] = threshold
        unanswered = scores.blank | scores.unreadable
        classes = np.empty(len(unanswered), np.int16)
        confidence = np.empty(len(unanswered), np.float32)
        least = float(np.float32(self.min_confidence))
        _choose(scores.probabilities, unanswered, limits, least, classes, confidence)
        # A copy, so that an outcome does not keep unreported probabilities in memory.
        reported = (
            scores.probabilities if self.probabilities else scores.probabilities[:, :0].copy()
        )
        return Outcome(classes, confidence, unanswered, reported, scores.escalated)

    def schema(self, file: ModelFile) -> pa.Schema:
        labels = file.manifest.labels
        types = [labels.array.type, pa.float32()]
        if self.probabilities:
            types += [pa.float32()] * len(labels)
        if file.escalation:
            types.append(pa.string())
        return pa.schema(zip(self.names(file), types, strict=True))

    def table(self, outcome: Outcome, file: ModelFile, coded: bool = False) -> pa.Table:
        """With `coded`, labels that are strings come dictionary-encoded."""
        classes, confidence, blank, probabilities, escalated = outcome
        labels, scored = file.manifest.labels, ~blank
        columns = [labels.of_classes(classes, coded), to_arrow(confidence, scored)]
        if self.probabilities:
            columns += [to_arrow(values, scored) for values in probabilities.T.copy()]
        if file.escalation:
            answerers = from_strings(file.answerers).cast(pa.string())
            columns.append(answerers.take(to_arrow(escalated.view(np.int8), scored)))
        return pa.Table.from_arrays(columns, self.names(file))


@kernel
def _choose(
    probabilities: Array,
    blank: Array,
    limits: Array,
    least: float,
    classes: Array,
    confidence: Array,
) -> None:
    for row in range(len(blank)):
        best, most = 0, -np.inf
        for label in range(len(limits)):
            merit = np.float64(probabilities[row, label])
            if limits[label] != NO_THRESHOLD:
                merit += 2 if merit >= limits[label] else -2
            best, most = label if merit > most else best, max(merit, most)
        confidence[row] = probabilities[row, best]
        classes[row] = NO_CLASS if blank[row] | (most < 0) | (confidence[row] < least) else best

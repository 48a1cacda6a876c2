"""Multi-label classification: a row has any number of labels, each decided on its own."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow, validity_bitmap
from scorer.compute.kernels import brief_kernel, kernel
from scorer.model.decision import Decision
from scorer.model.scores import Scores
from scorer.model.tasks.task import Outcome, Tally, Task

USUAL_THRESHOLD = 0.5  # An imported model brings no thresholds.
CHOICE = np.dtype([("label", np.int32), ("confidence", np.float32)])


class MultiLabel(Task):
    """The outcome packs each row's labels and their probabilities into one byte string.

    The strings are as wide as the batch's longest list. When a journal concatenates batches of
    different widths, NumPy pads the narrower strings with zeros.
    """

    title = "multi-label"
    format_version = 2
    flags = frozenset(["--probabilities", "--threshold"])

    def facts(self) -> dict[str, Any]:
        thresholds = self.settings.thresholds or [USUAL_THRESHOLD] * len(self.labels)
        return super().facts() | {
            "thresholds": dict(zip(self.labels.names, thresholds, strict=True))
        }

    def check(self, decision: Decision) -> None:
        super().check(decision)
        self.thresholds(decision)

    def thresholds(self, decision: Decision) -> Array:
        if not decision.thresholds:
            return self._stored_thresholds
        return self.override_thresholds(self._stored_thresholds, decision)

    @cached_property
    def _stored_thresholds(self) -> Array:
        return np.full(len(self.labels), self.settings.thresholds or USUAL_THRESHOLD, np.float32)

    def decide(self, scores: Scores, decision: Decision) -> Outcome:
        probabilities, answered = scores.probabilities, scores.answered
        thresholds = self.thresholds(decision)
        lengths = np.empty(len(answered), np.int16)
        longest = _count(probabilities, answered, thresholds, lengths)
        choices = np.zeros((len(answered), max(1, longest)), CHOICE)
        _choose(probabilities, thresholds, lengths, choices)
        outcome: Outcome = {
            "choices": choices.view(f"S{choices.shape[1] * CHOICE.itemsize}")[:, 0],
            "lengths": lengths,
            "answered": answered,
        }
        if decision.probabilities:
            outcome["probabilities"] = probabilities
        return outcome

    def lists(self, outcome: Outcome) -> tuple[Array, Array, Array]:
        """Return where each row's list starts, and the lists' classes and probabilities."""
        lengths, packed = outcome["lengths"], outcome["choices"]
        choices = packed.view(CHOICE).reshape(len(packed), packed.itemsize // CHOICE.itemsize)
        offsets = np.empty(len(lengths) + 1, np.int32)
        total = _accumulate(lengths, offsets)
        classes, confidence = np.empty(total, np.int16), np.empty(total, np.float32)
        _flatten(choices, offsets, classes, confidence)
        return offsets, classes, confidence

    def types(self, decision: Decision) -> dict[str, pa.DataType]:
        types = {
            "prediction": pa.list_(self.labels.array.type),
            "confidence": pa.list_(pa.float32()),
        }
        return types | self.probability_types(decision)

    def columns(self, outcome: Outcome, coded: bool) -> list[pa.Array]:
        offsets, classes, confidence = self.lists(outcome)
        buffers = [validity_bitmap(outcome["answered"]), pa.py_buffer(offsets)]
        columns = [
            pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])
            for items in (self.labels.of_classes(classes, coded), to_arrow(confidence))
        ]
        return columns + self.probability_columns(outcome)

    def agreement(self, expected: Array, found: Array) -> float:
        """Take the mean of each row's F1, so that the many labels that both omit do not count."""
        before, after = expected >= self._stored_thresholds, found >= self._stored_thresholds
        sizes = before.sum(1) + after.sum(1)
        return float(1 - ((before != after).sum(1) / sizes.clip(1)).mean())

    def clarity(self, outputs: Array) -> Array:
        margins: Array = abs(outputs - self._stored_thresholds).min(1)
        return margins

    def tally(self, outcome: Outcome) -> Tally:
        _, classes, _ = self.lists(outcome)
        label_rows = np.bincount(classes, minlength=len(self.labels))
        return [int(np.count_nonzero(outcome["answered"])), *label_rows.tolist()]


@kernel
def _count(probabilities: Array, answered: Array, thresholds: Array, lengths: Array) -> int:
    """Count each row's labels that reach their thresholds, and return the highest count."""
    longest = 0
    for row in range(len(answered)):
        values = probabilities[row]
        count = np.int32(0)
        for label in range(len(thresholds)):
            count += np.int32(values[np.uintp(label)] >= thresholds[np.uintp(label)])
        lengths[row] = count if answered[row] else 0
        longest = max(longest, lengths[row])
    return longest


@kernel
def _choose(probabilities: Array, thresholds: Array, lengths: Array, choices: Array) -> None:
    """List the labels that reach their thresholds, likeliest first, by an insertion sort."""
    for row in range(len(lengths)):
        values, chosen = probabilities[row], choices[row]
        label = 0
        for count in range(lengths[row]):
            while not values[np.uintp(label)] >= thresholds[np.uintp(label)]:
                label += 1
            probability = values[np.uintp(label)]
            rank = count
            while rank and probability > chosen[rank - 1]["confidence"]:
                chosen[rank] = chosen[rank - 1]
                rank -= 1
            chosen[rank]["label"] = label
            chosen[rank]["confidence"] = probability
            label += 1


@brief_kernel
def _accumulate(lengths: Array, offsets: Array) -> int:
    """Write where each list starts, and return their total length."""
    total = offsets[0] = 0
    for row in range(len(lengths)):
        total += lengths[row]
        offsets[row + 1] = total
    return total


@kernel
def _flatten(choices: Array, offsets: Array, classes: Array, confidence: Array) -> None:
    for row in range(len(choices)):
        start = offsets[row]
        for rank in range(offsets[row + 1] - start):
            classes[start + rank] = choices[row, rank]["label"]
            confidence[start + rank] = choices[row, rank]["confidence"]

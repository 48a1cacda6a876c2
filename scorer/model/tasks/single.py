"""Single-label classification: each row belongs to exactly one class."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.compute.kernels import kernel
from scorer.errors import UsageError
from scorer.model.decision import Decision
from scorer.model.labels import NO_CLASS
from scorer.model.scores import Scores
from scorer.model.tasks.task import Outcome, Tally, Task

NO_THRESHOLD = -1.0


class SingleLabel(Task):
    """The outcome has each row's class, or NO_CLASS, and the tally has the rows of each class."""

    title = "single-label"
    format_version = 1
    flags = frozenset(["--probabilities", "--threshold", "--min-confidence", "--top", "--escalate"])

    def check(self, decision: Decision) -> None:
        super().check(decision)
        if decision.thresholds:
            self._thresholds(decision)
        if decision.top > len(self.labels):
            raise UsageError(
                f"--top asks for {decision.top} labels, and the model has only "
                f"{len(self.labels)}; ask for fewer."
            )

    def decide(self, scores: Scores, decision: Decision) -> Outcome:
        """A label with a threshold wins if its probability reaches it, and otherwise cannot."""
        probabilities = scores.probabilities
        answered = scores.answered
        classes = np.empty(len(answered), np.int16)
        confidence = np.empty(len(answered), np.float32)
        if decision.thresholds:
            _choose(probabilities, answered, self._thresholds(decision), classes, confidence)
        else:
            _argmax(probabilities, probabilities.view(np.int32), answered, classes, confidence)
        outcome: Outcome = {"classes": classes, "confidence": confidence, "answered": answered}
        if decision.top > 1:
            shape = len(answered), decision.top - 1
            outcome["next_classes"] = next_classes = np.empty(shape, np.int16)
            outcome["next_confidence"] = next_confidence = np.empty(shape, np.float32)
            _runners_up(probabilities, classes, next_classes, next_confidence)
        if decision.min_confidence:
            classes[confidence < np.float32(decision.min_confidence)] = NO_CLASS
        if decision.top > 1:
            next_classes[classes == NO_CLASS] = NO_CLASS
        if decision.probabilities:
            outcome["probabilities"] = probabilities
        return outcome

    def _thresholds(self, decision: Decision) -> Array:
        """Return each class's threshold, or NO_THRESHOLD."""
        unset = np.full(len(self.labels), NO_THRESHOLD, np.float32)
        return self.override_thresholds(unset, decision)

    def types(self, decision: Decision) -> dict[str, pa.DataType]:
        label_type, probability_type = self.labels.array.type, pa.float32()
        types = {"prediction": label_type, "confidence": probability_type}
        for rank in range(2, decision.top + 1):
            types[f"prediction_{rank}"] = label_type
            types[f"confidence_{rank}"] = probability_type
        return types | self.probability_types(decision)

    def columns(self, outcome: Outcome, coded: bool) -> list[pa.Array]:
        labels, answered = self.labels, outcome["answered"]
        columns = [
            labels.of_classes(outcome["classes"], coded),
            to_arrow(outcome["confidence"], answered),
        ]
        if "next_classes" in outcome:
            ranks = zip(outcome["next_classes"].T, outcome["next_confidence"].T, strict=True)
            for classes, confidence in ranks:
                columns += [labels.of_classes(classes, coded), to_arrow(confidence, answered)]
        return columns + self.probability_columns(outcome)

    def agreement(self, expected: Array, found: Array) -> float:
        return float((found.argmax(1) == expected.argmax(1)).mean())

    def clarity(self, outputs: Array) -> Array:
        highest: Array = outputs.max(1)
        return highest

    def tally(self, outcome: Outcome) -> Tally:
        classes = outcome["classes"]
        tally: Tally = np.bincount(classes[classes != NO_CLASS], None, len(self.labels)).tolist()
        return tally

    def is_tally(self, stored: Tally) -> bool:
        return super().is_tally([0, *stored])

    def predicted_rows(self, tally: Tally) -> int:
        return int(sum(tally))


@kernel
def _argmax(
    probabilities: Array, bits: Array, answered: Array, classes: Array, confidence: Array
) -> None:
    """Find each row's first highest probability.

    Floats that are not negative have the same order as their bits. The highest integer, and then
    the lowest position that holds it, are two reductions that vectorize where an argmax does not.
    The caller makes the view, since loading a kernel that calls an array's method takes 0.2 s.
    """
    count = np.int32(bits.shape[1])
    for row in range(len(answered)):
        values = bits[row]
        highest = values[0]
        for label in range(count):
            highest = max(highest, values[np.uintp(label)])
        best = count
        for label in range(count):
            best = min(best, np.int32(label) if values[np.uintp(label)] == highest else count)
        confidence[row] = probabilities[row, best]
        classes[row] = best if answered[row] else NO_CLASS


@kernel
def _choose(
    probabilities: Array, answered: Array, thresholds: Array, classes: Array, confidence: Array
) -> None:
    """Take the argmax, with a class ranked first if it reaches its threshold and last if not."""
    for row in range(len(answered)):
        best, best_merit = 0, -np.inf
        for label in range(len(thresholds)):
            merit = np.float64(probabilities[row, label])
            if thresholds[label] != NO_THRESHOLD:
                merit += 2 if merit >= thresholds[label] else -2
            best = label if merit > best_merit else best
            best_merit = max(merit, best_merit)
        confidence[row] = probabilities[row, best]
        classes[row] = best if answered[row] and best_merit >= 0 else NO_CLASS


@kernel
def _runners_up(probabilities: Array, winners: Array, classes: Array, confidence: Array) -> None:
    """Keep each row's likeliest classes besides its winner, in order, by an insertion sort."""
    last = classes.shape[1] - 1
    for row in range(len(winners)):
        for rank in range(last + 1):
            classes[row, rank] = NO_CLASS
            confidence[row, rank] = -np.inf
        winner = winners[row]
        if winner == NO_CLASS:  # No class reached its threshold, so the likeliest is the first.
            winner = 0
            for label in range(probabilities.shape[1]):
                if probabilities[row, label] > probabilities[row, winner]:
                    winner = label
        for label in range(probabilities.shape[1]):
            probability = probabilities[row, label]
            if probability <= confidence[row, last] or label == winner:
                continue
            rank = last
            while rank and probability > confidence[row, rank - 1]:
                classes[row, rank] = classes[row, rank - 1]
                confidence[row, rank] = confidence[row, rank - 1]
                rank -= 1
            classes[row, rank] = label
            confidence[row, rank] = probability

"""What was seen in some rows, how it compares with the training data, and the quality gates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.jobs.options import Options
from scorer.model.decision import Outcome, Scores
from scorer.model.labels import NO_CLASS
from scorer.model.manifest import Manifest


class Counts(NamedTuple):
    rows: int = 0
    blank: int = 0
    unmatched: int = 0
    truncated: int = 0
    words: int = 0
    unknown_words: int = 0
    classes: Sequence[int] = ()
    escalated: int = 0

    @staticmethod
    def of(scores: Scores, outcome: Outcome, unmatched: Array) -> "Counts":
        chosen = outcome.classes[outcome.classes != NO_CLASS]
        sums = (scores.blank & ~unmatched, unmatched, scores.cut, scores.words, scores.unknown)
        classes = np.bincount(chosen, minlength=scores.probabilities.shape[1])
        numbers = [len(unmatched), *(int(v.sum()) for v in sums)]
        return Counts._make([*numbers, classes.tolist(), int(scores.escalated.sum())])

    @staticmethod
    def total(parts: Sequence["Counts"]) -> "Counts":
        if not (filled := [part for part in parts if part.rows]):
            return Counts()
        *numbers, classes, escalated = zip(*filled, strict=True)
        return Counts._make([*map(sum, numbers), np.sum(classes, axis=0).tolist(), sum(escalated)])

    @property
    def unscored(self) -> int:
        """Rows that the model could not be run on."""
        return self.blank + self.unmatched

    def drift(self, manifest: Manifest) -> dict[str, dict[str, Any]]:
        """Compare with the training data. Each drift runs from 0, the same, to 1."""
        if self.rows == self.unscored or not manifest.training:
            return {}
        training = manifest.training
        length, usual_length = self.words / (self.rows - self.unscored), training["mean_words"]
        unknown, usual_unknown = (
            self.unknown_words / max(1, self.words),
            training["unknown_word_rate"],
        )
        mix, usual_mix = (
            np.divide(n, max(1, sum(n))) for n in (self.classes, training["class_rows"])
        )
        names = manifest.labels.names
        return {
            "mean_words": _compared(
                length, usual_length, abs(length - usual_length) / max(length, usual_length, 1e-9)
            ),
            "unknown_word_rate": _compared(unknown, usual_unknown, max(0, unknown - usual_unknown)),
            "class_mix": _compared(
                dict(zip(names, mix.tolist(), strict=True)),
                dict(zip(names, usual_mix.tolist(), strict=True)),
                float(abs(mix - usual_mix).sum() / 2),
            ),
        }

    def tripped_gate(self, manifest: Manifest, options: Options) -> str | None:
        share = self.unscored / max(1, self.rows)
        if options.max_unscored is not None and share > options.max_unscored:
            return f"{share:.2%} of rows are unscored, over --max-unscored {options.max_unscored:g}"
        for name, figures in self.drift(manifest).items():
            if options.max_drift is not None and figures["drift"] > options.max_drift:
                return (
                    f"{name.replace('_', ' ')} has drifted by {figures['drift']:.3f}, "
                    f"over --max-drift {options.max_drift:g}"
                )
        return None


def _compared(here: Any, training: Any, drift: float) -> dict[str, Any]:
    return {"input": here, "training": training, "drift": drift}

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
    """Version 1 receipts list these by position, so a new field goes last."""

    rows: int = 0
    blank: int = 0
    unmatched: int = 0
    truncated: int = 0
    words: int = 0
    unknown_words: int = 0
    classes: Sequence[int] = ()
    escalated: int = 0
    unreadable: int = 0

    @staticmethod
    def of(scores: Scores, outcome: Outcome, unmatched: Array) -> "Counts":
        chosen = outcome.classes[outcome.classes != NO_CLASS]
        return Counts(
            rows=len(unmatched),
            blank=int(np.count_nonzero(scores.blank & ~unmatched)),
            unmatched=int(np.count_nonzero(unmatched)),
            truncated=int(np.count_nonzero(scores.cut)),
            words=int(scores.words.sum()),
            unknown_words=int(scores.unknown.sum()),
            classes=np.bincount(chosen, minlength=scores.probabilities.shape[1]).tolist(),
            escalated=int(np.count_nonzero(scores.escalated)),
            unreadable=int(np.count_nonzero(scores.unreadable & ~scores.blank)),
        )

    @staticmethod
    def total(parts: Sequence["Counts"]) -> "Counts":
        filled = [part for part in parts if part.rows]
        if len(filled) <= 1:
            return filled[0] if filled else Counts()
        columns = dict(zip(Counts._fields, zip(*filled, strict=True), strict=True))
        classes = np.sum(columns.pop("classes"), axis=0).tolist()
        return Counts(classes=classes, **{name: sum(values) for name, values in columns.items()})

    @property
    def unscored(self) -> int:
        """Count the rows that gave the model nothing to go on."""
        return self.blank + self.unmatched + self.unreadable

    def drift(self, manifest: Manifest) -> dict[str, dict[str, Any]]:
        """Compare with the training data. Each drift runs from 0, the same, to 1."""
        if self.rows == self.unscored or not manifest.training:
            return {}
        training = manifest.training
        length = self.words / (self.rows - self.blank - self.unmatched)
        usual_length = training["mean_words"]
        unknown = self.unknown_words / max(1, self.words)
        usual_unknown = training["unknown_word_rate"]
        mix = np.divide(self.classes, max(1, sum(self.classes)))
        usual_mix = np.divide(training["class_rows"], max(1, sum(training["class_rows"])))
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

    def tripped_gate(self, manifest: Manifest, options: Options, bad_rows: int) -> str | None:
        share = (self.unscored + bad_rows) / max(1, self.rows + bad_rows)
        if options.max_unscored is not None and share > options.max_unscored:
            kind = "malformed or unscored" if bad_rows else "unscored"
            return f"{share:.2%} of rows are {kind}, over --max-unscored {options.max_unscored:g}"
        if options.max_drift is None:
            return None
        for name, figures in self.drift(manifest).items():
            if figures["drift"] > options.max_drift:
                return (
                    f"{name.replace('_', ' ')} has drifted by {figures['drift']:.3f}, "
                    f"over --max-drift {options.max_drift:g}"
                )
        return None


def _compared(here: Any, training: Any, drift: float) -> dict[str, Any]:
    return {"input": here, "training": training, "drift": drift}

"""What a run did."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from scorer.arrays import Array
from scorer.decision import NO_CLASS, Scores
from scorer.model import Model


@dataclass(frozen=True)
class Counts:
    rows: int
    blank: int
    truncated: int
    classes: Array

    @classmethod
    def none(cls, classes: int) -> Self:
        return cls(0, 0, 0, np.zeros(classes, np.int64))

    @classmethod
    def of(cls, scores: Scores, classes: Array) -> Self:
        counts = np.bincount(classes[classes != NO_CLASS], minlength=scores.probabilities.shape[1])
        return cls(len(classes), int(scores.blank.sum()), int(scores.cut.sum()), counts)

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: v + getattr(other, name) for name, v in vars(self).items()})


@dataclass(frozen=True)
class Summary:
    """What `scorer.run` returns, and `score run --json` prints."""

    input: str
    output: str
    model: str
    model_sha256: str
    device: str
    rows: int
    scored: int
    blank: int  # no text
    abstained: int
    truncated: int
    classes: dict[str, int]
    seconds: float
    rows_per_second: float

    @classmethod
    def of(cls, counts: Counts, model: Model, source: Path, output: Path, seconds: float) -> Self:
        scored = int(counts.classes.sum())
        return cls(
            input=str(source),
            output=str(output),
            model=model.file.name,
            model_sha256=model.file.sha256,
            device=model.device,
            rows=counts.rows,
            scored=scored,
            blank=counts.blank,
            abstained=counts.rows - counts.blank - scored,
            truncated=counts.truncated,
            classes=dict(zip(model.manifest.labels.names, counts.classes.tolist(), strict=True)),
            seconds=round(seconds, 3),
            rows_per_second=round(counts.rows / seconds, 1),
        )

    def __str__(self) -> str:
        common = sorted(self.classes.items(), key=lambda item: -item[1])
        shown = [f"{name} {count:,}" for name, count in common[:6]]
        if len(common) > 6:
            shown.append(f"and {len(common) - 6} more classes")
        lines = [
            f"Wrote {self.rows:,} rows to {self.output} in {self.seconds:.1f} s "
            f"({self.rows_per_second:,.0f} rows/s), with model {self.model} on {self.device}.",
            f"Predictions: {', '.join(shown)}.",
        ]
        for count, remark in (
            (self.blank, "No text, so no prediction"),
            (self.abstained, "Not confident enough for a prediction"),
            (self.truncated, "Longer than the model reads"),
        ):
            if count:
                lines.append(f"{remark}: {count:,}.")
        return "\n".join(lines)

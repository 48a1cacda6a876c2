"""What a run did."""

from dataclasses import dataclass
from typing import Any, Self

from scorer.errors import listing
from scorer.jobs.counts import Counts
from scorer.jobs.worker import FileResult
from scorer.model.file import ModelFile

UNSCORED = {
    "blank": "No text, so no prediction",
    "unmatched": "No match in the joined file, so no prediction",
    "unreadable": "Not English that the built-in model can read, so no prediction",
    "abstained": "Not confident enough for a prediction",
}


@dataclass(frozen=True)
class Summary:
    """What `scorer.run` returns and `score run --json` prints. Rows are those of this run."""

    output: str
    model: str
    model_sha256: str
    device: str | None  # It is None if no model had to be loaded.
    text_columns: list[str]
    files: dict[str, int]
    rows: int
    scored: int
    unscored: dict[str, int]
    escalated: dict[str, Any] | None  # Only a cascade has this.
    truncated: int
    bad_rows: int
    resumed_rows: int
    classes: dict[str, int]
    drift: dict[str, dict[str, Any]]
    problems: list[dict[str, str]]
    orphans: list[str]  # The inputs of these outputs are gone.
    not_current: list[dict[str, str]]  # These files of other runs withhold _SUCCESS.
    pending: list[dict[str, str]]  # A dry run says what it would score, and why.
    seconds: float
    rows_per_second: float

    @classmethod
    def of(cls, results: list[FileResult], file: ModelFile, seconds: float, **rest: Any) -> Self:
        worked = [result for result in results if result.status != "skipped"]
        counts, names = Counts.total([r.counts for r in worked]), file.manifest.labels.names
        scored, statuses = sum(counts.classes), [result.status for result in results]
        return cls(
            model=file.name,
            model_sha256=file.sha256,
            device=", ".join(sorted({r.device for r in results if r.device})) or None,
            text_columns=list(dict.fromkeys(name for r in results for name in r.text_columns)),
            files={name: statuses.count(name) for name in ("scored", "skipped", "failed", "gated")},
            rows=counts.rows,
            scored=scored,
            unscored={
                "blank": counts.blank,
                "unmatched": counts.unmatched,
                "unreadable": counts.unreadable,
                "abstained": counts.rows - counts.unscored - scored,
            },
            escalated=None
            if file.escalation is None
            else {
                "model": file.escalation.file.name,
                "model_sha256": file.escalation.file.sha256,
                "below": file.escalation.below,
                "rows": counts.escalated,
            },
            truncated=counts.truncated,
            bad_rows=sum(result.bad_rows for result in results),
            resumed_rows=sum(result.resumed_rows for result in results),
            classes=dict(zip(names, counts.classes or [0] * len(names), strict=True)),
            drift=counts.drift(file.manifest),
            problems=[
                {"input": str(r.state.files.source), "status": r.status, "problem": r.problem}
                for r in results
                if r.problem
            ],
            seconds=round(seconds, 3),
            rows_per_second=round(counts.rows / seconds, 1),
            **rest,
        )

    def __str__(self) -> str:
        lines = [f"Would score {item['input']}: {item['reason']}." for item in self.pending]
        if self.device:
            lines.append(
                f"Scored {self.rows:,} rows in {self.seconds:.1f} s ({self.rows_per_second:,.0f} "
                f"rows/s) with model {self.model} on {self.device}."
            )
        else:
            lines.append(f"Scored nothing with model {self.model}.")
        files = {name: count for name, count in self.files.items() if count}
        if files == {"scored": 1}:
            lines.append(f"Output: {self.output}")
        elif files:
            words = {"skipped": "already up to date", "gated": "stopped by a gate"}
            listed = ", ".join(f"{n:,} {words.get(name, name)}" for name, n in files.items())
            lines.append(f"Output: {self.output} (files: {listed})")
        if self.device and self.text_columns:
            plural = "s" if len(self.text_columns) > 1 else ""
            lines.append(f"Text column{plural}: {listing(self.text_columns)}")
        if self.scored:
            common = sorted(self.classes.items(), key=lambda item: -item[1])
            more = f", and {len(common) - 6} more classes" if len(common) > 6 else ""
            lines.append(f"Predictions: {', '.join(f'{k} {n:,}' for k, n in common[:6])}{more}")
        if self.escalated and self.rows:
            name, below, rows = (self.escalated[key] for key in ("model", "below", "rows"))
            lines.append(f"Below {below:g}, so sent to {name}: {rows:,} ({rows / self.rows:.1%})")
        if self.drift:
            length, unknown, mix = self.drift.values()
            lines.append(
                f"Against training: {length['input']:,.0f} words a row "
                f"({length['training']:,.0f}), "
                f"{unknown['input']:.1%} unknown ({unknown['training']:.1%}), "
                f"class mix {mix['drift']:.1%} apart"
            )
        remarks = {UNSCORED[cause]: count for cause, count in self.unscored.items()} | {
            "Longer than the model reads": self.truncated,
            "Malformed rows set aside": self.bad_rows,
            "Taken from an earlier, unfinished run": self.resumed_rows,
        }
        return "\n".join(lines + [f"{text}: {n:,}" for text, n in remarks.items() if n])

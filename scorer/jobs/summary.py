"""What a run did."""

import math
import time
from dataclasses import dataclass
from typing import Any

from scorer.compute.progress import STAGES
from scorer.errors import listing
from scorer.jobs.conditions import RowFilter
from scorer.jobs.counts import Counts, ModelCounts
from scorer.jobs.folder import OutputFolder
from scorer.jobs.options import Options
from scorer.jobs.plan import Plan
from scorer.jobs.result import FileResult
from scorer.jobs.review import Pending
from scorer.model.file import BUILT_IN
from scorer.model.scorers import OneModel, Scorer

SHOWN_CLASSES = 6
UNSCORED = {
    "blank": "No text, so no prediction",
    "unmatched": "No match in the joined file, so no prediction",
    "unreadable": "Too few words that the model knows, so no prediction",
    "abstained": "Not confident enough for a prediction",
}
NOT_ENGLISH = "Not English that the built-in model can read, so no prediction"


@dataclass(frozen=True)
class Summary:
    """What `scorer.run` returns and `score run --json` prints. Rows are those of this run.

    With several models, `models` has the facts of each, and the other fields describe the first.
    `kept`, `rejected` and `percentiles` cover the files that were already up to date too.
    """

    output: str
    rejects: str | None
    shard: str | None
    model: str
    model_sha256: str
    device: str | None  # None if no model had to be loaded.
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
    models: dict[str, dict[str, Any]]
    kept: int | None  # None without conditions.
    rejected: dict[str, int]  # The rows that failed each condition, and none before it.
    percentiles: dict[str, dict[str, float]]  # Of each tested figure, by the percentage.
    problems: list[dict[str, str]]
    orphans: list[str]  # Outputs whose input is gone.
    not_current: list[dict[str, str]]  # Files of other runs that withhold _SUCCESS.
    pending: list[dict[str, str]]  # What a dry run would score, and why.
    seconds: float
    rows_per_second: float  # The rows that were resumed do not count.
    stage_seconds: dict[str, float]

    def __str__(self) -> str:
        lines = [f"Would score {item['input']}: {item['reason']}." for item in self.pending]
        names = [facts["model"] for facts in self.models.values()] or [self.model]
        models = f"{'models' if len(names) > 1 else 'model'} {', '.join(names)}"
        if self.device:
            lines.append(
                f"Scored {self.rows:,} rows in {self.seconds:.1f} s ({self.rows_per_second:,.0f} "
                f"rows/s) with {models} on {self.device}."
            )
        else:
            lines.append(f"Scored nothing with {models}.")
        files = {name: count for name, count in self.files.items() if count}
        if files == {"scored": 1}:
            lines.append(f"Output: {self.output}")
        elif files:
            words = {"skipped": "already up to date", "gated": "stopped by a gate"}
            listed = ", ".join(f"{n:,} {words.get(name, name)}" for name, n in files.items())
            lines.append(f"Output: {self.output} (files: {listed})")
        if files and self.rejects:
            lines.append(f"Rejects: {self.rejects}")
        if self.device and self.text_columns:
            plural = "s" if len(self.text_columns) > 1 else ""
            lines.append(f"Text column{plural}: {listing(self.text_columns)}")
        for name, facts in (self.models or {"": vars(self)}).items():
            lines += [f"[{name}] {line}" if name else line for line in _lines(facts, self.rows)]
        remarks = {
            "Malformed rows set aside": self.bad_rows,
            "Taken from an earlier, unfinished run": self.resumed_rows,
        }
        lines += _counted(remarks) + self._filter_lines()
        if self.shard:
            what = "This was" if files or self.pending else "No file belongs to"
            lines.append(f"{what} shard {self.shard}. A last run without --shard writes _SUCCESS.")
        return "\n".join(lines)

    def _filter_lines(self) -> list[str]:
        kept = self.kept or 0
        rows = kept + sum(self.rejected.values())
        if not rows:
            return []
        lines = [f"Kept: {kept:,} of {rows:,} rows ({kept / rows:.1%})"]
        for condition, count in self.rejected.items():
            lines.append(f"Rejected by {condition}: {count:,} ({count / rows:.1%})")
        for name, percentiles in self.percentiles.items():
            if percentiles:
                lines.append(f"Percentiles of {name}: {_deciles(percentiles)}")
        return lines


def summarize(
    plan: Plan,
    results: list[FileResult],
    pending: list[Pending],
    folders: list[OutputFolder],
    scorer: Scorer,
    options: Options,
    started: float,
) -> Summary:
    """`pending` lists what a dry run would score, and `started` is from `time.perf_counter`."""
    seconds = time.perf_counter() - started
    counts = Counts.total([result.counts for result in results if result.status != "skipped"])
    statuses = [result.status for result in results]
    facts = {name: _facts(member, own) for name, member, own in counts.by_member(scorer)}
    timings = [result.stage_seconds for result in results if result.stage_seconds]
    resumed_rows = sum(result.resumed_rows for result in results)
    others = [folder.others for folder in folders]
    blockers = {name: why for found in others[::-1] for name, why in found.blockers.items()}
    orphans = [orphan.state for found in others for orphan in found.orphans if orphan.can_prune]
    row_filter = RowFilter(options.where, scorer)
    selections = [r.selection for r in results if r.selection and not r.problem]
    return Summary(
        output=str(plan.output),
        rejects=str(plan.rejects.output) if plan.rejects else None,
        shard=str(options.shard) if options.shard else None,
        **next(iter(facts.values())),
        models={name: own for name, own in facts.items() if name},
        device=", ".join(sorted({r.device for r in results if r.device})) or None,
        text_columns=list(dict.fromkeys(name for r in results for name in r.text_columns)),
        files={name: statuses.count(name) for name in ("scored", "skipped", "failed", "gated")},
        rows=counts.rows,
        bad_rows=sum(result.bad_rows for result in results),
        resumed_rows=resumed_rows,
        kept=sum(selection.kept for selection in selections) if options.where else None,
        rejected=row_filter.rejected_rows(selections),
        percentiles=row_filter.percentiles(selections),
        problems=[
            {"input": str(r.state.files.source), "status": r.status, "problem": r.problem}
            for r in results
            if r.problem
        ],
        orphans=[str(state.files.output) for state in orphans],
        not_current=[{"file": name, "reason": reason} for name, reason in sorted(blockers.items())],
        pending=[
            {"input": str(item.state.files.source), "reason": item.reason} for item in pending
        ],
        seconds=round(seconds, 3),
        rows_per_second=round((counts.rows - resumed_rows) / seconds, 1),
        stage_seconds={s: round(sum(timing[s] for timing in timings), 3) for s in STAGES},
    )


def _facts(member: OneModel, counts: ModelCounts) -> dict[str, Any]:
    """Return the part of a summary that differs from model to model."""
    scored = member.task.predicted_rows(counts.tally)
    return {
        "model": member.name,
        "model_sha256": member.file.sha256,
        "scored": scored,
        "unscored": {
            "blank": counts.blank,
            "unmatched": counts.unmatched,
            "unreadable": counts.unreadable,
            "abstained": counts.rows - counts.unscored - scored,
        },
        "escalated": member.escalation(counts.escalated),
        "truncated": counts.truncated,
        "classes": member.task.label_counts(counts.tally),
        "drift": {name: measure._asdict() for name, measure in counts.drift(member).items()},
    }


def _lines(facts: dict[str, Any], rows: int) -> list[str]:
    """Put one model's facts into words."""
    lines = []
    if facts["scored"] and facts["classes"]:
        lines.append(f"Predictions: {_commonest(facts['classes'])}")
    if facts["escalated"] and rows:
        name, below, sent = (facts["escalated"][key] for key in ("model", "below", "rows"))
        lines.append(f"Below {below:g}, so sent to {name}: {sent:,} ({sent / rows:.1%})")
    if drift := dict(facts["drift"]):
        length, unknown = drift.pop("mean_words"), drift.pop("unknown_word_rate")
        parts = [
            f"{length['input']:,.0f} words a row ({length['training']:,.0f})",
            f"{unknown['input']:.1%} unknown ({unknown['training']:.1%})",
        ]
        for name, measure in drift.items():
            parts.append(f"{name.replace('_', ' ')} {measure['drift']:.1%} apart")
        lines.append(f"Against training: {', '.join(parts)}")
    last_model = (facts["escalated"] or facts)["model"]
    wording = UNSCORED | ({"unreadable": NOT_ENGLISH} if last_model == BUILT_IN else {})
    remarks = {wording[cause]: count for cause, count in facts["unscored"].items()}
    remarks["Longer than the model reads"] = facts["truncated"]
    return lines + _counted(remarks)


def _commonest(classes: dict[str, int]) -> str:
    """List the classes by their counts. If there are many, leave out those never predicted."""
    common = sorted(classes.items(), key=lambda item: -item[1])
    if len(common) > SHOWN_CLASSES:
        common = [(label, count) for label, count in common if count]
    shown = ", ".join(f"{label} {count:,}" for label, count in common[:SHOWN_CLASSES])
    hidden = len(common) - SHOWN_CLASSES
    return f"{shown}, and {hidden:,} more" if hidden > 0 else shown or "none"


def _deciles(percentiles: dict[str, float]) -> str:
    """Show every tenth percentile, rounded to a hundredth of its distance from its neighbours.

    Probabilities that cluster near 1 then keep the digits that a threshold needs.
    """
    percents, values = list(percentiles), list(percentiles.values())
    shown = []
    for at, (percent, value) in enumerate(zip(percents, values, strict=True)):
        if int(percent) % 10 == 0:
            gap = min(value - values[at - 1], values[at + 1] - value)
            rounded = round(value, 2 - math.floor(math.log10(gap))) if gap > 0 else value
            shown.append(f"{percent}% {rounded}")
    return ", ".join(shown)


def _counted(remarks: dict[str, int]) -> list[str]:
    return [f"{text}: {count:,}" for text, count in remarks.items() if count]

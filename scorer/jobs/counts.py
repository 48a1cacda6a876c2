"""Counts of the rows that were scored, blank or cut, and the quality gates that check them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.jobs.drift import Drift, measure_drift
from scorer.jobs.options import Options
from scorer.model.file import BUILT_IN
from scorer.model.scorers import Answer, OneModel, Scorer
from scorer.model.tasks.task import Tally


class ModelCounts(NamedTuple):
    """One model's counts. Version 1 receipts list these by position, so a new field goes last."""

    rows: int = 0
    blank: int = 0
    unmatched: int = 0
    truncated: int = 0
    words: int = 0
    unknown_words: int = 0
    tally: Tally = ()  # Only the model's task knows what these numbers mean.
    escalated: int = 0
    unreadable: int = 0
    # The tally of `Answer.usual_outcome`, if there is one. Drift is measured on it.
    usual_tally: Tally = ()

    @staticmethod
    def of(member: OneModel, answer: Answer, unmatched: Array) -> "ModelCounts":
        scores, usual = answer.scores, answer.usual_outcome
        return ModelCounts(
            rows=len(unmatched),
            blank=int(np.count_nonzero(scores.blank & ~unmatched)),
            unmatched=int(np.count_nonzero(unmatched)),
            truncated=int(np.count_nonzero(scores.cut)),
            words=int(scores.words.sum()),
            unknown_words=int(scores.unknown.sum()),
            tally=member.task.tally(answer.outcome),
            escalated=int(np.count_nonzero(scores.escalated)),
            unreadable=int(np.count_nonzero(scores.unreadable & ~scores.blank)),
            usual_tally=() if usual is None else member.task.tally(usual),
        )

    @staticmethod
    def total(parts: Sequence["ModelCounts"]) -> "ModelCounts":
        columns = dict(zip(ModelCounts._fields, zip(*parts, strict=True), strict=True))
        tally = _add_tallies(columns.pop("tally"))
        usual_tally = _add_tallies(columns.pop("usual_tally"))
        sums = {name: sum(values) for name, values in columns.items()}
        return ModelCounts(tally=tally, usual_tally=usual_tally, **sums)

    def is_well_formed(self) -> bool:
        """Say whether counts that were read from a receipt are numbers of the right kinds."""
        for name, value in self._asdict().items():
            if name.endswith("tally"):
                if not all(
                    type(number) in (int, float) and abs(number) < math.inf for number in value
                ):
                    return False
            elif type(value) is not int or value < 0:
                return False
        return True

    @property
    def unscored(self) -> int:
        """Count the rows that had no text that the model could read."""
        return self.blank + self.unmatched + self.unreadable

    def drift(self, member: OneModel) -> dict[str, Drift]:
        if self.rows == self.unscored:
            return {}
        rows = self.rows - self.blank - self.unmatched
        tally = self.usual_tally or self.tally
        return measure_drift(member.manifest, rows, self.words, self.unknown_words, tally)

    def tripped_gate(self, member: OneModel, options: Options, bad_rows: int) -> str | None:
        share = (self.unscored + bad_rows) / max(1, self.rows + bad_rows)
        if options.max_unscored is not None and share > options.max_unscored:
            kind = "malformed or unscored" if bad_rows else "unscored"
            return f"{share:.2%} of rows are {kind}, over --max-unscored {options.max_unscored:g}"
        if options.max_drift is None:
            return None
        for name, measure in self.drift(member).items():
            if measure.beyond_chance > options.max_drift:
                return (
                    f"{name.replace('_', ' ')} has drifted by {measure.beyond_chance:.3f} beyond "
                    f"chance, over --max-drift {options.max_drift:g}"
                )
        return None


class Counts(NamedTuple):
    """The counts of each of a scorer's members. The list may be empty if there are no rows."""

    models: Sequence[ModelCounts] = ()

    @staticmethod
    def of(scorer: Scorer, answers: Sequence[Answer], unmatched: Array) -> "Counts":
        pairs = zip(scorer.members.values(), answers, strict=True)
        return Counts([ModelCounts.of(member, answer, unmatched) for member, answer in pairs])

    @staticmethod
    def total(parts: Sequence["Counts"]) -> "Counts":
        filled = [part for part in parts if part.rows]
        if len(filled) <= 1:
            return filled[0] if filled else Counts()
        by_model = zip(*(part.models for part in filled), strict=True)
        return Counts([ModelCounts.total(counts) for counts in by_model])

    @property
    def rows(self) -> int:
        return self.models[0].rows if self.models else 0

    def by_member(self, scorer: Scorer) -> Iterator[tuple[str, OneModel, ModelCounts]]:
        for number, (name, member) in enumerate(scorer.members.items()):
            yield name, member, self.models[number] if self.rows else ModelCounts()

    def fits(self, scorer: Scorer) -> bool:
        """Say whether stored counts have the form that this scorer produces."""
        if not self.rows:
            return True
        return len(self.models) == len(scorer.members) and all(
            counts.rows == self.rows
            and member.task.is_tally(counts.tally)
            and (not counts.usual_tally or member.task.is_tally(counts.usual_tally))
            for _, member, counts in self.by_member(scorer)
        )

    def tripped_gate(self, scorer: Scorer, options: Options, bad_rows: int) -> str | None:
        for name, member, counts in self.by_member(scorer):
            if gate := counts.tripped_gate(member, options, bad_rows):
                return f"for model {name!r}, {gate}" if name else gate
        return None

    def why_nothing_scored(self, scorer: Scorer, bad_rows: int, source: object) -> str | None:
        """Return a message if there are rows, and some model could score none of them."""
        if bad_rows and not self.rows:
            return f"No row of {source} is well formed; run without --bad-rows to see why."
        for name, member, counts in self.by_member(scorer):
            if counts.rows and counts.unscored >= counts.rows:
                opening = f"For model {name!r}, no" if name else "No"
                return f"{opening} row of {source} {_missing_text_advice(member, counts)}."
        return None


def _add_tallies(tallies: Sequence[Tally]) -> Tally:
    """The sum is empty if any tally is, as the `usual_tally` of an older receipt is."""
    if not all(tallies):
        return ()
    return [sum(numbers) for numbers in zip(*tallies, strict=True)]


def _missing_text_advice(member: OneModel, counts: ModelCounts) -> str:
    if counts.unreadable:
        cause = "the model knows too few of the words"
        if member.files[-1].name == BUILT_IN:  # In a cascade, the second model has the last try.
            cause = "the built-in model reads only English"
        return (
            f"is readable, because {cause}; name the right column with --text, or train a model "
            "for this text"
        )
    if counts.unmatched:
        return "has text and a match in the joined file; check --on"
    return "has any text; name the right column with --text"

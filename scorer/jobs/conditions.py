"""`--where`: the conditions that a row must meet, and the record of what they selected.

A condition tests a figure, which is a label's probability or a regression's prediction. The figures
travel in the models' outcomes, so a journal saves them along with the predictions.
"""

import hashlib
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.compute.percentiles import Distribution, Sample
from scorer.compute.stored import Count
from scorer.errors import ScoreError, UsageError, listing
from scorer.model.decision import check_probability
from scorer.model.scorers import Answer, OneModel, Scorer
from scorer.model.tasks.task import Outcome, Task

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
# A label may hold such signs itself, as `>50K` does, so the last one is the comparison.
CONDITION = re.compile(r"(?P<subject>.*[^\s<>=].*?)(?P<sign>[<>]=?)(?P<limit>[^<>=]+)", re.DOTALL)
PASSED = -1  # A row's verdict is this, or else the number of the first condition that it fails.
PERCENTS = (1, *range(5, 100, 5), 99)
STORED_VALUES = 500  # A receipt stores this many quantiles of a figure, for a rank error of 0.1%.
STORED_TYPE = np.dtype("<f4")


class Condition(NamedTuple):
    text: str  # As it was typed, which is how `rejected_by` and the summary name it.
    subject: str
    sign: str
    limit: float

    @staticmethod
    def parse(text: object) -> "Condition":
        found = CONDITION.fullmatch(text) if isinstance(text, str) else None
        limit = _number(found["limit"]) if found else math.nan
        if not (found and math.isfinite(limit)):
            raise UsageError(
                "--where takes a label, one of >=, >, <= and <, and a number, all in quotes, as in "
                f"'en>=0.65', not {text!r}."
            )
        return Condition(found[0].strip(), found["subject"].strip(), found["sign"], limit)


def _number(text: str) -> float:
    digits, percent_sign = text.strip().removesuffix("%"), text.strip().endswith("%")
    try:
        return float(digits) / (100 if percent_sign else 1)
    except ValueError:
        return math.nan


class _Figure(NamedTuple):
    member: int
    output: int  # The column of that member's graph.

    @property
    def key(self) -> str:
        """The name of its values in the member's outcome."""
        return f"output{self.output}"


@dataclass(frozen=True)
class Selection:
    """The rows that the conditions kept and rejected in one file, as its receipts store them."""

    kept: Count
    rejected: list[Count]  # For each condition, the rows that failed it first.
    mark: str  # A hash of which rows were kept.
    # For each figure, the number of rows with a result, and quantiles of the graph's output.
    measured: list[Count]
    samples: list[bytes]


class RowFilter:
    """A run's conditions, each with the figure that it tests."""

    def __init__(self, texts: Sequence[str], scorer: Scorer) -> None:
        self.conditions = [Condition.parse(text) for text in texts]
        self._tasks: list[Task] = [member.task for member in scorer.members.values()]
        self._tested = [_figure_named(condition.subject, scorer) for condition in self.conditions]
        self.figures: dict[_Figure, str] = {}  # Each is named as in its first condition.
        for condition, figure in zip(self.conditions, self._tested, strict=True):
            self.figures.setdefault(figure, condition.subject)
            if self._tasks[figure.member].has_probabilities:
                check_probability(condition.limit, f"--where {condition.text!r}")

    def outcomes_with_figures(self, answers: Sequence[Answer]) -> list[Outcome]:
        """Add the tested figures to the outcomes. A row with no result gets NaN, and so fails."""
        outcomes = [dict(answer.outcome) for answer in answers]
        for figure in self.figures:
            scores = answers[figure.member].scores
            values = scores.probabilities[:, figure.output]
            outcomes[figure.member][figure.key] = np.where(scores.answered, values, np.nan)
        return outcomes

    def verdicts(self, outcomes: Sequence[Outcome]) -> Array:
        """Return the number of the first condition that each row fails, or PASSED."""
        passes = []
        for condition, figure in zip(self.conditions, self._tested, strict=True):
            numbers = self._tasks[figure.member].numbers(outcomes[figure.member][figure.key])
            # The limit is cast to the figure's type, so a float32 shown as 0.65 passes >=0.65.
            passes.append(COMPARISONS[condition.sign](numbers, numbers.dtype.type(condition.limit)))
        verdicts = np.full(len(passes[0]), PASSED, np.int32)
        for number in reversed(range(len(passes))):
            verdicts[~passes[number]] = number
        return verdicts

    def fits(self, selection: Selection | None, rows: int) -> bool:
        """Say whether a stored selection is consistent with these conditions and this row count."""
        if selection is None or selection.kept + sum(selection.rejected) != rows:
            return False
        sizes = [min(count, STORED_VALUES) * STORED_TYPE.itemsize for count in selection.measured]
        return (
            len(selection.rejected) == len(self.conditions)
            and len(selection.measured) == len(self.figures)
            and list(map(len, selection.samples)) == sizes
        )

    def rejected_rows(self, selections: Sequence[Selection]) -> dict[str, int]:
        return {
            condition.text: sum(selection.rejected[number] for selection in selections)
            for number, condition in enumerate(self.conditions)
        }

    def percentiles(self, selections: Sequence[Selection]) -> dict[str, dict[str, float]]:
        """Return each figure's percentiles, over the rows of some files that have a result."""
        found: dict[str, dict[str, float]] = {}
        for number, (figure, name) in enumerate(self.figures.items()):
            distribution = Distribution()
            for selection in selections:
                values = np.frombuffer(selection.samples[number], STORED_TYPE)
                distribution.add(Sample(values, selection.measured[number]))
            found[name] = {}
            if distribution.rows:
                numbers = self._tasks[figure.member].numbers(distribution.percentiles(PERCENTS))
                for percent, value in zip(PERCENTS, numbers, strict=True):
                    found[name][str(percent)] = float(str(value))  # This keeps a float32 short.
        return found


class SelectionCounter:
    """Adds up the verdicts and the figures of a file's batches, which come in order."""

    def __init__(self, row_filter: RowFilter) -> None:
        self._rows = np.zeros(1 + len(row_filter.conditions), np.int64)  # Kept, and then rejected.
        self._digest = hashlib.sha256()
        self._distributions = {figure: Distribution() for figure in row_filter.figures}

    def add(self, verdicts: Array, outcomes: Sequence[Outcome]) -> None:
        self._rows += np.bincount(verdicts - PASSED, minlength=len(self._rows))
        self._digest.update((verdicts == PASSED).tobytes())
        for figure, distribution in self._distributions.items():
            values = outcomes[figure.member][figure.key]
            values = values[~np.isnan(values)]
            distribution.add(Sample(values, len(values)))

    def selection(self) -> Selection:
        kept, *rejected = self._rows.tolist()
        samples = [found.sample(STORED_VALUES) for found in self._distributions.values()]
        return Selection(
            kept=kept,
            rejected=rejected,
            mark=self._digest.hexdigest()[:24],
            measured=[sample.rows for sample in samples],
            samples=[sample.values.astype(STORED_TYPE).tobytes() for sample in samples],
        )


def _figure_named(subject: str, scorer: Scorer) -> _Figure:
    """Read `NAME:LABEL`, a regression's `NAME`, or a label that only one of the models has."""
    names = [name or Path(member.name).stem for name, member in scorer.members.items()]
    members = list(scorer.members.values())
    found = []
    for number, (name, member) in enumerate(zip(names, members, strict=True)):
        if subject.startswith(f"{name}:"):
            output = member.task.output_named(subject.removeprefix(f"{name}:"))
            if output is not None:
                return _Figure(number, output)
        is_its_name = subject == name and not member.task.has_probabilities
        output = 0 if is_its_name else member.task.output_named(subject)
        if output is not None:
            found.append(_Figure(number, output))
    if len(found) == 1:
        return found[0]
    if found:
        choices = [_full_name(names[at], members[at], output) for at, output in found]
        raise UsageError(
            f"--where names {subject!r}, which could be {listing(choices)}; say which."
        )

    # If the subject starts with a model's name, only that model's figures are offered.
    pairs = list(zip(names, members, strict=True))
    meant = [pair for pair in pairs if f"{subject}:".startswith(f"{pair[0]}:")] or pairs
    choices = [
        _full_name(name, member, output)
        for name, member in sorted(meant, key=lambda pair: len(pair[1].task.labels))
        for output in range(len(member.task.labels))
    ]
    raise ScoreError(
        f"--where names {subject!r}, which is neither a model's label nor a regression's name; "
        f"choose from {listing(choices)}."
    )


def _full_name(name: str, member: OneModel, output: int) -> str:
    task = member.task
    return f"{name}:{task.labels.names[output] if task.has_probabilities else 'prediction'}"

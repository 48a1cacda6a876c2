"""The models of a run: one model, a cascade of two, or several side by side.

These classes hold model files but load no graph. So they are cheap to send to a cluster, and a
rerun can compare their hashes without loading anything. `Model` loads the graphs, and passes in a
function that runs them.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings, to_arrow
from scorer.errors import ScoreError, UsageError, listing
from scorer.model.decision import USUAL_DECISION, Decision, check_probability
from scorer.model.file import ModelFile
from scorer.model.labels import Label
from scorer.model.scores import Scores
from scorer.model.tasks.task import Outcome
from scorer.tables.columns import TextColumns

Texts: TypeAlias = list[pa.Array]  # There is an array for each of a model's text columns.
RunGraph: TypeAlias = Callable[[ModelFile, Texts], Scores]

BELOW = 0.9  # The default of --below.
# Few rows reach a cascade's second model, so a cascade's batch may be this many times as large as
# that model's own.
ESCALATED_BATCHES = 4


class Answer(NamedTuple):
    """One model's scores for a batch, and the predictions that were decided from them."""

    scores: Scores
    outcome: Outcome
    # If a threshold or a second model may have changed the predictions, these are the ones that
    # the first model makes by default.
    usual_outcome: Outcome | None = None


class OneModel:
    """Turns texts into scores, scores into predictions, and predictions into columns."""

    def __init__(self, file: ModelFile) -> None:
        self.file, self.manifest = file, file.manifest
        self.name = file.name
        self.identity = file.sha256  # A hash of all that decides the results, besides the options.
        self.files = [file]
        self.task = file.manifest.scoring_task

    def __reduce__(self) -> tuple[Any, ...]:
        return OneModel, (self.file,)

    def decisions(self, decision: Decision) -> list[Decision]:
        self.task.check(decision)
        return [decision]

    def provenance(self) -> dict[str, Any]:
        """Return what an output's metadata says of this model."""
        return {"name": Path(self.name).name, "sha256": self.file.sha256}

    def batch_bytes(self, of_file: Callable[[ModelFile], int]) -> int:
        return of_file(self.file)

    def load_keywords(self) -> dict[str, Any]:
        """Return the keywords of `load`, or the options of a command, that open it again."""
        return {"model": self.name}

    def escalating(self, second: "OneModel | None", below: float | None) -> "OneModel":
        """Return a cascade, if there is a second model."""
        if second is not None:
            return Cascade(self.file, second, BELOW if below is None else below)
        if below is not None:
            raise UsageError("--below needs a model to send the rows to; add --escalate.")
        return self

    def escalation(self, rows: int) -> dict[str, Any] | None:
        """Return what a summary says of the rows that went to a second model."""
        return None

    def answerer(self, escalated: bool) -> "OneModel":
        """Return the model that answered a row."""
        return self

    def scores(self, run: RunGraph, texts: Texts) -> Scores:
        return run(self.file, texts)

    def answer(self, run: RunGraph, texts: Texts, decision: Decision) -> Answer:
        scores = self.scores(run, texts)
        outcome = self.decide(scores, decision)
        if decision.thresholds or decision.min_confidence:
            return Answer(scores, outcome, self.task.decide(scores, USUAL_DECISION))
        return Answer(scores, outcome)

    def decide(self, scores: Scores, decision: Decision) -> Outcome:
        return self.task.decide(scores, decision)

    def types(self, decision: Decision) -> dict[str, pa.DataType]:
        return {decision.prefix + name: kind for name, kind in self.task.types(decision).items()}

    def columns(self, outcome: Outcome, coded: bool) -> list[pa.Array]:
        return self.task.columns(outcome, coded)

    def table(self, scores: Scores, decision: Decision) -> pa.Table:
        columns = self.columns(self.decide(scores, decision), coded=False)
        names = self._usual_names if decision is USUAL_DECISION else list(self.types(decision))
        return pa.Table.from_arrays(columns, names)

    @cached_property
    def _usual_names(self) -> list[str]:
        """Cached, because naming the columns is a measurable part of scoring a single row."""
        return list(self.types(USUAL_DECISION))


class Cascade(OneModel):
    """A second model answers the rows on which the first one's confidence is under `below`."""

    def __init__(self, file: ModelFile, second: OneModel, below: float) -> None:
        super().__init__(file)
        check_probability(below, "--below")
        self.second, self.below = second, float(below)
        self._check()
        names = [file.name, second.name]
        short_names = [Path(name).name for name in names]
        self._answerers = short_names if len(set(short_names)) == len(names) else names
        self.identity = _hash([file.sha256, second.identity, self.below, self._answerers])
        self.files = [file, *second.files]
        positions = {key: number for number, key in enumerate(second.manifest.labels.keys)}
        self._order = [positions[key] for key in self.manifest.labels.keys]

    def _check(self) -> None:
        self.task.require("--escalate")
        mine, theirs, second = self.manifest, self.second.manifest, self.second
        if mine.task != theirs.task:
            raise ScoreError(
                f"{self.name} is a {self.task.title} model and {second.name} is a "
                f"{second.task.title} model; use two of one kind."
            )
        if sorted(mine.labels.keys) != sorted(theirs.labels.keys):
            raise ScoreError(
                f"{self.name} has the labels {listing(mine.labels.names)} and {second.name} has "
                f"{listing(theirs.labels.names)}; train both on the same labels, or rename an "
                "imported model's with `score export --labels`."
            )
        if len(mine.columns) not in theirs.widths:
            raise ScoreError(
                f"{self.name} reads {len(mine.columns)} text column(s), and {second.name} does "
                "not; use two of one kind."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Cascade, (self.file, self.second, self.below)

    def provenance(self) -> dict[str, Any]:
        return super().provenance() | {"escalate": self.second.provenance() | {"below": self.below}}

    def batch_bytes(self, of_file: Callable[[ModelFile], int]) -> int:
        return min(of_file(self.file), ESCALATED_BATCHES * self.second.batch_bytes(of_file))

    def load_keywords(self) -> dict[str, Any]:
        return super().load_keywords() | {"escalate": self.second.name, "below": self.below}

    def escalating(self, second: OneModel | None, below: float | None) -> OneModel:
        if second is None and below is None:
            return self
        return super().escalating(second or self.second, below)

    def escalation(self, rows: int) -> dict[str, Any] | None:
        file = self.second.file
        return {"model": file.name, "model_sha256": file.sha256, "below": self.below, "rows": rows}

    def answerer(self, escalated: bool) -> OneModel:
        return self.second if escalated else self

    def scores(self, run: RunGraph, texts: Texts) -> Scores:
        return self._escalate_unsure(run, run(self.file, texts), texts)

    def answer(self, run: RunGraph, texts: Texts, decision: Decision) -> Answer:
        first = run(self.file, texts)
        scores = self._escalate_unsure(run, first, texts)
        return Answer(
            scores, self.decide(scores, decision), self.task.decide(first, USUAL_DECISION)
        )

    def _escalate_unsure(self, run: RunGraph, first: Scores, texts: Texts) -> Scores:
        return self.escalate(run, first, texts, np.flatnonzero(self.unsure(first, self.below)))

    def unsure(self, first: Scores, below: float) -> Array:
        """Mark the rows to escalate. If `below` is 1, that includes a confidence of exactly 1."""
        doubted = (self.task.clarity(first.probabilities) < below) | (below == 1) | first.unreadable
        unsure: Array = doubted & ~first.blank
        return unsure

    def escalate(self, run: RunGraph, scores: Scores, texts: Texts, rows: Array) -> Scores:
        """Let the second model answer for some rows."""
        if not len(rows):
            return scores
        if len(texts) not in self.second.manifest.widths:
            raise UsageError(
                f"{self.second.name} does not read {len(texts)} texts for a row; check --text."
            )
        found = self.second.scores(run, [column.take(to_arrow(rows)) for column in texts])
        in_own_order = found._replace(probabilities=found.probabilities[:, self._order])
        return scores.overruled(rows, in_own_order)

    def decide(self, scores: Scores, decision: Decision) -> Outcome:
        answerer = scores.escalated.astype(np.int8)
        answerer[~scores.answered] = -1
        return super().decide(scores, decision) | {"answerer": answerer}

    def types(self, decision: Decision) -> dict[str, pa.DataType]:
        return super().types(decision) | {f"{decision.prefix}answered_by": pa.string()}

    def columns(self, outcome: Outcome, coded: bool) -> list[pa.Array]:
        names, answerer = from_strings(self._answerers).cast(pa.string()), outcome["answerer"]
        return [*super().columns(outcome, coded), names.take(to_arrow(answerer, answerer >= 0))]


class Scorer:
    """The models of a run, which are its members. A member's name is the prefix of its columns.

    An ordinary run has one member, whose name is empty. Lists of texts, decisions and answers
    have an item for each member, in order.
    """

    def __init__(self, members: Mapping[str, OneModel]) -> None:
        self.members = members
        self.name = ", ".join(member.name for member in members.values())
        self.files = [file for member in members.values() for file in member.files]
        self._unnamed = members.get("")
        identities = [[name, member.identity] for name, member in members.items()]
        self.identity = self._unnamed.identity if self._unnamed else _hash(identities)

    def provenance(self) -> dict[str, Any]:
        """Return what an output's metadata says of the models that made it."""
        if self._unnamed:
            return self._unnamed.provenance()
        return {"models": {name: member.provenance() for name, member in self.members.items()}}

    def batch_bytes(self, of_file: Callable[[ModelFile], int]) -> int:
        """Return how many bytes of an input to read at once."""
        return min(member.batch_bytes(of_file) for member in self.members.values())

    def input_columns(self, find: Callable[[TextColumns], list[str]]) -> list[list[str]]:
        """Return each member's text columns, as `find` names them in some data."""
        columns = []
        for name, member in self.members.items():
            with _naming_in_errors(name):
                columns.append(find(member.manifest.text_columns))
        return columns

    def schema(self, decisions: Sequence[Decision]) -> pa.Schema:
        fields: list[tuple[str, pa.DataType]] = []
        for member, decision in zip(self.members.values(), decisions, strict=True):
            fields += member.types(decision).items()
        return pa.schema(fields)

    def score_batch(
        self, run: RunGraph, texts: Sequence[Texts], decisions: Sequence[Decision]
    ) -> list[Answer]:
        members = zip(self.members.values(), texts, decisions, strict=True)
        return [member.answer(run, columns, decision) for member, columns, decision in members]

    def result_columns(self, outcomes: Sequence[Outcome], coded: bool) -> list[pa.Array]:
        """Return the columns of `schema`. With `coded`, strings may come dictionary-encoded."""
        columns = []
        for member, outcome in zip(self.members.values(), outcomes, strict=True):
            columns += member.columns(outcome, coded)
        return columns

    def decisions(self, decision: Decision) -> list[Decision]:
        """Check a run's thresholds and other options, and return those of each member."""
        thresholds: dict[str, dict[Label, float]] = {name: {} for name in self.members}
        for typed, threshold in decision.thresholds.items():
            name, label = self._owner_of(typed)
            if thresholds[name].setdefault(label, threshold) != threshold:
                raise UsageError(f"--threshold gives {label!r} two different values; keep one.")
        if self._unnamed:
            return self._unnamed.decisions(replace(decision, thresholds=thresholds[""]))
        decisions = []
        for name, member in self.members.items():
            own = replace(decision, thresholds=thresholds[name], prefix=f"{decision.prefix}{name}_")
            if self._applies_only_to_others("--probabilities", member):
                own = replace(own, probabilities=False)
            if self._applies_only_to_others("--top", member):
                own = replace(own, top=1)
            with _naming_in_errors(name):
                decisions += member.decisions(own)
        names = self.schema(decisions).names
        if len(set(names)) < len(names):
            raise UsageError("Two models' columns would have the same name; rename one with NAME=.")
        return decisions

    def _applies_only_to_others(self, flag: str, member: OneModel) -> bool:
        """Whether an option applies to some of the models, but not to this one."""
        has_a_meaning = any(flag in other.task.flags for other in self.members.values())
        return has_a_meaning and flag not in member.task.flags

    def _owner_of(self, typed: Label) -> tuple[str, Label]:
        """Read `NAME:LABEL`, or a label that only one of the models has, as --where does."""

        def has(member: OneModel, label: Label) -> bool:
            return member.manifest.labels.match([label]) != [None]

        owners = [name for name, member in self.members.items() if has(member, typed)]
        for name, member in self.members.items():
            start = f"{name or Path(member.name).stem}:"
            if isinstance(typed, str) and typed.startswith(start):
                label = typed.removeprefix(start)
                if has(member, label) or not owners:  # Otherwise the colon is part of a label.
                    return name, label
        if self._unnamed:
            return "", typed
        if not owners:
            raise ScoreError(
                f"--threshold names the label {typed!r}, which no model has; see each model's "
                "labels with `score info`."
            )
        if len(owners) > 1:
            example = f"{owners[0]}:{typed}"
            raise UsageError(
                f"The models {listing(owners)} each have the label {typed!r}; tell --threshold "
                f"which one you mean, as in {example!r}."
            )
        return owners[0], typed


@contextmanager
def _naming_in_errors(member: str) -> Iterator[None]:
    try:
        yield
    except ScoreError as error:
        if not member:
            raise
        raise type(error)(f"Model {member!r}: {error}") from None


def _hash(facts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

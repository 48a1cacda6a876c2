"""What scores a batch: a model, by itself or with a second one for the rows it is unsure of.

A scorer holds model files but loads no graph. So it is cheap to send to a cluster, and a rerun
can compare identities without it. Whoever has loaded the graphs lends it a `RunGraph`.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings, to_arrow
from scorer.errors import ScoreError, UsageError, listing
from scorer.model.decision import USUAL_DECISION, Decision, check_probability
from scorer.model.file import ModelFile
from scorer.model.scores import Scores
from scorer.model.tasks.task import Outcome
from scorer.tables.columns import TextColumns

Texts: TypeAlias = list[pa.Array]  # There is an array for each of a model's text columns.

BELOW = 0.9
# A cascade's batch may be this many of its second model's, because few rows go on to that.
ESCALATED_BATCHES = 4


class RunGraph(Protocol):
    def __call__(self, file: ModelFile, columns: Texts) -> Scores:
        """Score some rows with a file's graph."""

    def sharing_tokens(self) -> "RunGraph":
        """Return a runner for one batch, which splits a text once however many files read it."""


class Answer(NamedTuple):
    """What one member made of a batch."""

    scores: Scores
    outcome: Outcome


class Scorer(ABC):
    """Its members each add a prediction to a row. Texts and answers come in their order."""

    name: str
    identity: str  # This is a hash of all that decides the results, besides the options.
    files: list[ModelFile]

    @property
    @abstractmethod
    def members(self) -> Mapping[str, "OneModel"]:
        """Return the members by the names that start their columns. A lone one has no name."""

    @abstractmethod
    def decisions(self, decision: Decision) -> list[Decision]:
        """Check a decision, and say what it means for each member."""

    @abstractmethod
    def provenance(self) -> dict[str, Any]:
        """Return what an output's metadata says of the models that made it."""

    @abstractmethod
    def batch_bytes(self, of_file: Callable[[ModelFile], int]) -> int:
        """Return how much of an input to take at once."""

    @abstractmethod
    def input_columns(self, find: Callable[[TextColumns], list[str]]) -> list[list[str]]:
        """Return each member's text columns, as `find` names them in some data."""

    def schema(self, decisions: Sequence[Decision]) -> pa.Schema:
        fields: list[tuple[str, pa.DataType]] = []
        for member, decision in zip(self.members.values(), decisions, strict=True):
            fields += member.types(decision).items()
        return pa.schema(fields)

    def score_batch(
        self, run: RunGraph, texts: Sequence[Texts], decisions: Sequence[Decision]
    ) -> list[Answer]:
        answers = []
        for member, columns, decision in zip(self.members.values(), texts, decisions, strict=True):
            scores = member.scores(run, columns)
            answers.append(Answer(scores, member.decide(scores, decision)))
        return answers

    def result_columns(self, outcomes: Sequence[Outcome], coded: bool) -> list[pa.Array]:
        """Return the columns of `schema`. With `coded`, strings may come dictionary-encoded."""
        columns = []
        for member, outcome in zip(self.members.values(), outcomes, strict=True):
            columns += member.columns(outcome, coded)
        return columns


class OneModel(Scorer):
    def __init__(self, file: ModelFile) -> None:
        self.file, self.manifest = file, file.manifest
        self.name, self.identity, self.files = file.name, file.sha256, [file]
        self.task = file.manifest.scoring_task

    def __reduce__(self) -> tuple[Any, ...]:
        return OneModel, (self.file,)

    @property
    def members(self) -> Mapping[str, "OneModel"]:
        return {"": self}

    def decisions(self, decision: Decision) -> list[Decision]:
        self.task.check(decision)
        return [decision]

    def provenance(self) -> dict[str, Any]:
        return {"name": Path(self.name).name, "sha256": self.file.sha256}

    def batch_bytes(self, of_file: Callable[[ModelFile], int]) -> int:
        return of_file(self.file)

    def input_columns(self, find: Callable[[TextColumns], list[str]]) -> list[list[str]]:
        return [find(self.manifest.text_columns)]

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
        """These are kept because working them out shows in the time for a single row."""
        return list(self.types(USUAL_DECISION))


class Cascade(OneModel):
    """A second model answers for the rows of which the first is less sure than `below`."""

    def __init__(self, file: ModelFile, second: OneModel, below: float) -> None:
        super().__init__(file)
        check_probability(below, "--below")
        self.second, self.below = second, float(below)
        self._check()
        names = [file.name, second.name]
        short_names = [Path(name).name for name in names]
        self._answerers = short_names if len(set(short_names)) == len(names) else names
        self.identity = identity_of([file.sha256, second.identity, self.below, self._answerers])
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
        first = run(self.file, texts)
        return self.escalate(run, first, texts, np.flatnonzero(self.unsure(first, self.below)))

    def unsure(self, first: Scores, below: float) -> Array:
        """Mark the rows to escalate. If `below` is 1, even a row that rounds to 1 is marked."""
        doubted = (self.task.certainty(first) < below) | (below == 1) | first.unreadable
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


def identity_of(facts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

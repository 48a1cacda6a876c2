"""Several models that score the same rows side by side."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import Any

from scorer.errors import ScoreError, UsageError, listing
from scorer.model.decision import Decision
from scorer.model.file import ModelFile
from scorer.model.labels import Label
from scorer.model.scorers import Answer, OneModel, RunGraph, Scorer, Texts, identity_of
from scorer.tables.columns import TextColumns


class SeveralModels(Scorer):
    """Each member scores every row, and its columns start with its name."""

    def __init__(self, members: Mapping[str, OneModel]) -> None:
        self._members = members
        self.name = ", ".join(member.name for member in members.values())
        self.identity = identity_of([[name, member.identity] for name, member in members.items()])
        self.files = [file for member in members.values() for file in member.files]

    @property
    def members(self) -> Mapping[str, OneModel]:
        return self._members

    def provenance(self) -> dict[str, Any]:
        return {"models": {name: member.provenance() for name, member in self.members.items()}}

    def batch_bytes(self, of_file: Callable[[ModelFile], int]) -> int:
        smallest = min(member.batch_bytes(of_file) for member in self.members.values())
        if len(self.files) == 1 or any(file.manifest.heavy for file in self.files):
            return smallest
        # Light models push each other's tables out of the cache, so they take longer turns.
        return 2 * smallest

    def input_columns(self, find: Callable[[TextColumns], list[str]]) -> list[list[str]]:
        columns = []
        for name, member in self.members.items():
            with _blaming(name):
                columns += member.input_columns(find)
        return columns

    def score_batch(
        self, run: RunGraph, texts: Sequence[Texts], decisions: Sequence[Decision]
    ) -> list[Answer]:
        if any(first == second for first, second in combinations(texts, 2)):
            run = run.sharing_tokens()
        return super().score_batch(run, texts, decisions)

    def decisions(self, decision: Decision) -> list[Decision]:
        thresholds: dict[str, dict[Label, float]] = {name: {} for name in self.members}
        for typed, threshold in decision.thresholds.items():
            name, label = self._owner_of(typed)
            if thresholds[name].setdefault(label, threshold) != threshold:
                raise UsageError(f"--threshold gives {label!r} two different values; keep one.")
        decisions = []
        for name, member in self.members.items():
            own = replace(decision, thresholds=thresholds[name], prefix=f"{decision.prefix}{name}_")
            if self._is_for_others("--probabilities", member):
                own = replace(own, probabilities=False)
            if self._is_for_others("--top", member):
                own = replace(own, top=1)
            with _blaming(name):
                decisions += member.decisions(own)
        names = self.schema(decisions).names
        if len(set(names)) < len(names):
            raise UsageError("Two models' columns would have the same name; rename one with NAME=.")
        return decisions

    def _is_for_others(self, flag: str, member: OneModel) -> bool:
        """Whether a member lacks the columns that an option adds, and another member has them."""
        has_a_meaning = any(flag in other.task.flags for other in self.members.values())
        return has_a_meaning and flag not in member.task.flags

    def _owner_of(self, typed: Label) -> tuple[str, Label]:
        """Read `NAME:LABEL`, or a label that only one of the models has."""
        for name in self.members:
            if isinstance(typed, str) and typed.startswith(f"{name}:"):
                return name, typed.removeprefix(f"{name}:")
        owners = [
            name
            for name, member in self.members.items()
            if member.manifest.labels.match([typed]) != [None]
        ]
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
def _blaming(name: str) -> Iterator[None]:
    """Say which member an error is about."""
    try:
        yield
    except ScoreError as error:
        raise type(error)(f"Model {name!r}: {error}") from None

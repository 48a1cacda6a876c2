"""What the evaluations of all tasks share: the labelled rows, their scores, and their counts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.evaluation.metrics import ClassCounts
from scorer.evaluation.report.tables import Table, excerpts
from scorer.evaluation.verdicts import Verdicts
from scorer.model.decision import Decision
from scorer.model.labels import Labels
from scorer.model.loaded import Model
from scorer.model.scores import Scores

BATCH_CELLS = 2**22  # About this many probabilities are worked on at once.
KEPT_CELLS = 2**25  # This many probabilities, or 128 MiB, are kept from one pass to the next.
SHOWN_MISTAKES = 25


class EvaluatedRows(NamedTuple):
    """The rows of some data that have a label."""

    columns: list[str]
    texts: list[pa.Array]
    truth: Array  # Each row's label, in the form that `Evaluation.truth_of` gives.
    names: list[str]  # The model's labels, and then any in the data that it never saw.
    positions: Array  # Where each row is in the data.
    unlabelled: int  # How many rows were left out for having no label.
    source: str

    def batches(self) -> list[slice]:
        count, step = len(self.truth), BATCH_CELLS // len(self.names) + 1
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def texts_of(self, batch: slice) -> list[pa.Array]:
        return [column[batch] for column in self.texts]

    def is_kept(self, batch: slice) -> bool:
        """Say whether a batch is among the first ones, whose scores fit in memory."""
        return bool(batch.stop * len(self.names) <= KEPT_CELLS)


class Evaluation(ABC):
    """One model's predictions for some labelled rows. Each task has a subclass.

    Its constructor makes one pass over the scores and sets `verdicts`, which is all that a
    baseline needs. `figures` and `sections` may make further passes.
    """

    verdicts: Verdicts
    counts: ClassCounts | None = None  # A regression has no classes to count.

    def __init__(
        self,
        model: Model,
        rows: EvaluatedRows,
        decision: Decision,
        score: Callable[[slice], Scores],
    ) -> None:
        self.model, self.rows, self.decision = model, rows, decision
        self.task = model.member.task
        self._score = score
        self._kept: dict[int, Scores] = {}
        self._unreadable = self._truncated = 0
        self.judge(self._first_pass())

    @staticmethod
    @abstractmethod
    def truth_of(
        labels: Labels, codes: Array, values: Sequence[Any], source: str
    ) -> tuple[Array, list[str]]:
        """Match the data's labels, `values[codes]`, to a model's. Return `truth` and `names`."""

    @abstractmethod
    def judge(self, scored: Iterator[tuple[slice, Scores]]) -> None:
        """Decide on each row's prediction, and set `verdicts`."""

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """Return the task's own part of what `score eval --json` prints."""

    @abstractmethod
    def sections(self, figures: dict[str, Any]) -> dict[str, str]:
        """Return the HTML of the page's sections, by their headings."""

    def scored(self) -> Iterator[tuple[slice, Scores]]:
        """Yield each batch's scores. Those that do not fit in memory are computed on each pass."""
        for batch in self.rows.batches():
            scores = self._kept.get(batch.start) or self._score(batch)
            if self.rows.is_kept(batch):
                self._kept[batch.start] = scores
            yield batch, scores

    def forget_scores(self) -> None:
        self._kept.clear()

    def _first_pass(self) -> Iterator[tuple[slice, Scores]]:
        answered = 0
        for batch, scores in self.scored():
            answered += int(scores.answered.sum())
            self._unreadable += int(scores.unreadable.sum())
            self._truncated += int(scores.cut.sum())
            yield batch, scores
        if not answered + self._unreadable:
            raise ScoreError(
                f"No labelled row of {self.rows.source} has any text in "
                f"{listing(self.rows.columns)}; check --text."
            )

    def row_counts(self) -> dict[str, Any]:
        """Return the figures that say what was measured."""
        return {
            "model": self.model.file.name,
            "device": self.model.device,
            "rows": len(self.rows.truth),
            "unscored": int((~self.verdicts.answered).sum()),
            "unreadable": self._unreadable,
            "unlabelled": self.rows.unlabelled,
            "truncated": self._truncated,
        }

    def mistakes_table(
        self,
        is_wrong: Array,
        severity: Array,
        headings: list[str],
        cells: Callable[[int], list[Any]],
    ) -> Table:
        """List the worst of the wrong rows, with their position in the data, `cells` and texts."""
        wrong = np.flatnonzero(is_wrong)
        worst = wrong[np.argsort(-severity[wrong], kind="stable")[:SHOWN_MISTAKES]]
        rows = self.rows
        table: Table = [["row", *headings, *rows.columns]]
        for row in worst.tolist():
            table.append([int(rows.positions[row]), *cells(row), *excerpts(rows.texts, row)])
        return table

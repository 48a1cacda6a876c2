"""What an evaluation knows of its rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.evaluation.metrics import RowFacts
from scorer.evaluation.ranking import Curve
from scorer.model.scores import Scores

KEPT_CELLS = 2**25  # This many probabilities, or 128 MiB, are kept from one pass to the next.


def is_kept(rows: slice, classes: int) -> bool:
    """Say whether a batch is among the first ones, which fit in the memory for probabilities."""
    return bool(rows.stop * classes <= KEPT_CELLS)


class ScoredBatches:
    """The scores of all the rows, to go through several times in bounded memory.

    The first batches are kept, and any others are scored again on each pass.
    """

    def __init__(self, batches: list[slice], score: Callable[[slice], Scores]) -> None:
        self._batches = batches
        self._score = score
        self._kept: dict[int, Scores] = {}

    def __iter__(self) -> Iterator[tuple[slice, Scores]]:
        for rows in self._batches:
            scores = self._kept.get(rows.start) or self._score(rows)
            if is_kept(rows, scores.probabilities.shape[1]):
                self._kept[rows.start] = scores
            yield rows, scores

    def probabilities(self) -> Iterator[Array]:
        return (scores.probabilities for _, scores in self)


@dataclass(frozen=True)
class Evaluation:
    """The figures, and what the page needs in order to draw plots and to quote mistakes."""

    figures: dict[str, Any]
    texts: list[pa.Array]
    truth: Array
    predicted: Array
    confidence: Array
    facts: RowFacts
    curves: list[Curve | None]  # There is one for each of the model's classes.
    scored: ScoredBatches

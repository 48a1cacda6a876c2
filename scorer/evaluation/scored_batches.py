"""The scores of many rows, to go through several times in bounded memory."""

from collections.abc import Callable, Iterator

from scorer.model.scores import Scores

BATCH_CELLS = 2**22  # About this many probabilities are worked on at once.
KEPT_CELLS = 2**25  # This many probabilities, or 128 MiB, are kept from one pass to the next.


def batches_of(rows: int, classes: int) -> list[slice]:
    step = BATCH_CELLS // classes + 1
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def is_kept(rows: slice, classes: int) -> bool:
    """Say whether a batch is among the first ones, which fit in the memory for probabilities."""
    return bool(rows.stop * classes <= KEPT_CELLS)


class ScoredBatches:
    """The first batches are kept, and any others are scored again on each pass."""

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

    def once(self) -> Iterator[tuple[slice, Scores]]:
        """Go through the batches, and keep none of them."""
        return ((rows, self._score(rows)) for rows in self._batches)

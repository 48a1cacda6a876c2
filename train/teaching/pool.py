"""The texts that an encoder labels for a student: the plain ones, and then the validation rows."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.train.data.dataset import Dataset
from scorer.train.teaching.neighbours import NeighbourGraph


class Pool:
    """The validation rows are here so that they can tell whether label spreading helps."""

    def __init__(
        self, plain: list[pa.Array], data: Dataset, embed: Callable[[pa.Array], Array]
    ) -> None:
        self._task, self._held = data.task, [split.validation for split in data.splits]
        parts = [plain, *(rows.plain_texts() for rows in self._held)]
        self._ends = np.cumsum([len(columns[0]) for columns in parts])
        self.texts = [
            pa.concat_arrays([part.cast(pa.large_binary()) for part in column])
            for column in zip(*parts, strict=True)
        ]
        self.graph = NeighbourGraph(np.hstack(list(map(embed, self.texts))), len(data.labels))

    def of_plain(self, outputs: Array) -> Array:
        return outputs[: self._ends[0]]

    def headline(self, by_split: Sequence[Array]) -> float:
        """Judge each split's outputs for the pool on the validation rows of that split."""
        ranges = zip(by_split, self._ends[:-1], self._ends[1:], strict=True)
        return self._task.headline_value(
            np.concatenate([outputs[start:stop] for outputs, start, stop in ranges]),
            np.concatenate([rows.targets for rows in self._held]),
            np.concatenate([rows.weights for rows in self._held]),
        )

"""Labelled rows, stored so that selecting some of them does not copy their texts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.text.columns import distinct, joined, row_sizes

MAX_CATEGORY_BYTES = 24
MAX_CATEGORIES = 200


@dataclass(frozen=True)
class Rows:
    texts: list[pa.Array]  # Each column is dictionary-encoded, over its distinct texts.
    targets: Array  # Only the task knows their form.
    weights: Array  # How many rows each one counts as.
    # Whether each column is a short category. Equal categories do not make two rows alike.
    is_category: list[bool]

    @classmethod
    def of(cls, texts: Sequence[pa.Array], targets: Array, weights: Array) -> Self:
        encoded = [deduplicated(column) for column in texts]
        is_category = [_is_category(column) for column in encoded]
        if all(is_category):
            is_category = [False] * len(encoded)
        return cls(encoded, targets, weights, is_category)

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def column_bytes(self) -> list[int]:
        return [int(row_sizes(column).sum()) for column in self.texts]

    @property
    def nbytes(self) -> int:
        return sum(self.column_bytes)

    def take(self, rows: Array) -> Self:
        texts = [column.take(to_arrow(rows)) for column in self.texts]
        return replace(self, texts=texts, targets=self.targets[rows], weights=self.weights[rows])

    def sample(self, most_rows: int, most_bytes: int) -> Self:
        """Return these rows if they are within both limits, and else a random part that is."""
        count = min(most_rows, len(self) * most_bytes // max(1, self.nbytes))
        if count >= len(self):
            return self
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[: max(1, count)]))

    def plain_texts(self) -> list[pa.Array]:
        return [joined([column]) for column in self.texts]


class Split(NamedTuple):
    training: Rows
    validation: Rows


def deduplicated(column: pa.Array) -> pa.Array:
    """Dictionary-encode a plain column over its distinct texts."""
    if pa.types.is_dictionary(column.type):
        return column
    texts, rows = distinct(column)
    return pa.DictionaryArray.from_arrays(to_arrow(rows), texts, safe=False)


def _is_category(column: pa.DictionaryArray) -> bool:
    is_few = len(column.dictionary) <= min(MAX_CATEGORIES, math.isqrt(len(column)))
    return is_few and bool(row_sizes(column).mean() <= MAX_CATEGORY_BYTES)

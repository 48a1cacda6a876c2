"""Sparse matrices that multiply quickly in both directions."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel


class Bags:
    """A sparse matrix, stored as each row's column numbers. Without `values`, entries are ones."""

    def __init__(
        self, ids: Tensor, lengths: Tensor, columns: int, values: Tensor | None = None
    ) -> None:
        self.ids, self.lengths, self.columns, self.values = ids, lengths, columns, values
        self.starts = (lengths.cumsum(0) - lengths).to(ids.dtype)

    def to(self, device: torch.device) -> "Bags":
        if self.ids.device == device:
            return self
        values = None if self.values is None else self.values.to(device)
        return Bags(self.ids.to(device), self.lengths.to(device), self.columns, values)

    @property
    def squared(self) -> "Bags":
        if self.values is None:
            return self
        return Bags(self.ids, self.lengths, self.columns, self.values.square())

    @cached_property
    def transposed(self) -> "Bags":
        ids, lengths = self.ids.cpu().numpy(), self.lengths.cpu().numpy()
        values = np.empty(0, np.float32) if self.values is None else self.values.cpu().numpy()
        rows, sorted_values = np.empty_like(ids), np.empty_like(values)
        counts = np.zeros(self.columns, np.int64)
        _transpose(ids, lengths, values, rows, sorted_values, counts, np.empty_like(counts))
        new_values = None if self.values is None else torch.from_numpy(sorted_values)
        found = Bags(torch.from_numpy(rows), torch.from_numpy(counts), len(lengths), new_values)
        return found.to(self.ids.device)

    def __matmul__(self, table: Tensor) -> Tensor:
        product: Tensor = _Product.apply(self, table)  # type: ignore[no-untyped-call]
        return product


@kernel
def _transpose(
    ids: Array,
    lengths: Array,
    values: Array,
    rows: Array,
    sorted_values: Array,
    counts: Array,
    next_slot: Array,
) -> None:
    """List each column's rows by a counting sort, and sort any values with them."""
    for column in ids:
        counts[column] += 1
    used = 0
    for column in range(len(counts)):
        next_slot[column] = used
        used += counts[column]
    used = 0
    for row in range(len(lengths)):
        for at in range(used, used + lengths[row]):
            slot = next_slot[ids[at]]
            next_slot[ids[at]] += 1
            rows[slot] = row
            if len(values):
                sorted_values[slot] = values[at]
        used += lengths[row]


class _Product(torch.autograd.Function):
    """`embedding_bag`, whose own backward pass would sort the ids again at every step."""

    @staticmethod
    def forward(context: Any, bags: Bags, table: Tensor) -> Tensor:
        context.bags = bags
        table = table.detach().contiguous()
        return embedding_bag(
            bags.ids, table, bags.starts, mode="sum", per_sample_weights=bags.values
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.bags.transposed @ gradient

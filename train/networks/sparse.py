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
    """A matrix of zeros and ones, stored as each row's column numbers."""

    def __init__(self, ids: Tensor, lengths: Tensor, columns: int) -> None:
        self.ids, self.lengths, self.columns = ids, lengths, columns
        self.starts = (lengths.cumsum(0) - lengths).to(ids.dtype)

    def to(self, device: torch.device) -> "Bags":
        if self.ids.device == device:
            return self
        return Bags(self.ids.to(device), self.lengths.to(device), self.columns)

    @cached_property
    def transposed(self) -> "Bags":
        ids, lengths = self.ids.cpu().numpy(), self.lengths.cpu().numpy()
        rows, counts = np.empty_like(ids), np.zeros(self.columns, np.int64)
        _transpose(ids, lengths, rows, counts, np.empty_like(counts))
        found = Bags(torch.from_numpy(rows), torch.from_numpy(counts), len(self.lengths))
        return found.to(self.ids.device)

    def __matmul__(self, table: Tensor) -> Tensor:
        product: Tensor = _Product.apply(self, table)  # type: ignore[no-untyped-call]
        return product


@kernel
def _transpose(ids: Array, lengths: Array, rows: Array, counts: Array, places: Array) -> None:
    """List each column's rows, and count them."""
    for column in ids:
        counts[column] += 1
    used = 0
    for column in range(len(counts)):
        places[column], used = used, used + counts[column]
    used = 0
    for row in range(len(lengths)):
        for column in ids[used : used + lengths[row]]:
            rows[places[column]] = row
            places[column] += 1
        used += lengths[row]


class _Product(torch.autograd.Function):
    """`embedding_bag`, whose own backward pass would sort the ids again at every step."""

    @staticmethod
    def forward(context: Any, bags: Bags, table: Tensor) -> Tensor:
        context.bags = bags
        return embedding_bag(bags.ids, table.detach().contiguous(), bags.starts, mode="sum")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.bags.transposed @ gradient

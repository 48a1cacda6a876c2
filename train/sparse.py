"""Sparse matrices that multiply quickly in both directions."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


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
        rows = torch.arange(len(self.lengths), dtype=self.ids.dtype, device=self.ids.device)
        rows = rows.repeat_interleave(self.lengths)[self.ids.argsort(stable=True)]
        return Bags(rows, self.ids.bincount(minlength=self.columns), len(self.lengths))

    def __matmul__(self, table: Tensor) -> Tensor:
        product: Tensor = _Product.apply(self, table)  # type: ignore[no-untyped-call]
        return product


class _Product(torch.autograd.Function):
    """`embedding_bag`, whose own backward pass would sort the ids again at every step."""

    @staticmethod
    def forward(context: Any, bags: Bags, table: Tensor) -> Tensor:
        context.bags = bags
        return embedding_bag(bags.ids, table.detach().contiguous(), bags.starts, mode="sum")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.bags.transposed @ gradient

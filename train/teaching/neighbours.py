"""Label spreading over a graph that joins each text to its nearest neighbours."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from scorer.compute.arrays import Array

MOST_NEIGHBOURS = 15
CLASS_SHARE = 0.2  # A text's neighbours are at most this share of an average class.
# A neighbour that does not count the text among its own neighbours has only this weight.
ONE_SIDED_WEIGHT = 0.1
NEIGHBOUR_SHARE = 0.6  # In each step, a text takes this share of its values from its neighbours.
STEPS = 8
# Neighbours are sought within random groups of at most so many texts, which keeps the time linear.
GROUP_ROWS = 25_000
ROWS_AT_ONCE = 500


class NeighbourGraph:
    """A k-nearest-neighbour graph of embeddings, in which mutual neighbours weigh the most."""

    def __init__(self, embeddings: Array, classes: int) -> None:
        rows = len(embeddings)
        groups = np.array_split(
            np.random.default_rng(0).permutation(rows), math.ceil(rows / GROUP_ROWS)
        )
        count = int(np.clip(CLASS_SHARE * len(groups[-1]) / classes, 1, MOST_NEIGHBOURS))
        self._neighbours = torch.empty(rows, count, dtype=torch.int64)
        for group in map(torch.from_numpy, groups):
            self._neighbours[group] = group[_nearest(torch.from_numpy(embeddings)[group], count)]
        is_mutual = (self._neighbours[self._neighbours] == torch.arange(rows)[:, None, None]).any(2)
        weights = torch.where(is_mutual, 1.0, ONE_SIDED_WEIGHT)
        self._weights = weights / weights.sum(1, keepdim=True)

    def spread(self, values: Array) -> Array:
        """Mix each text's row of values with its neighbours' rows."""
        own = mixed = torch.from_numpy(values).float()
        for _ in range(STEPS):
            of_neighbours = embedding_bag(
                self._neighbours, mixed, per_sample_weights=self._weights, mode="sum"
            )
            mixed = own.lerp(of_neighbours, NEIGHBOUR_SHARE)
        return mixed.numpy()


def _nearest(embeddings: Tensor, count: int) -> Tensor:
    """Return the positions of the other rows that have the largest dot products with each row."""
    parts = []
    for start in range(0, len(embeddings), ROWS_AT_ONCE):
        products = embeddings[start : start + ROWS_AT_ONCE] @ embeddings.T
        products.diagonal(start).fill_(-math.inf)
        parts.append(products.topk(count).indices)
    return torch.cat(parts)

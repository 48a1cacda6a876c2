"""The scores of additive self-attention: s[b, i, j] = Σ_h mix[h] · tanh(q[b, h, i] + k[b, h, j]).

Written that way, training holds texts · hidden · length² numbers: gigabytes for one batch of
reviews. On a CPU, a kernel computes the sum and its gradient without storing the terms.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.compute.kernels import reordering_kernel
from scorer.compute.parallel import ordered_map

GROUP = 4  # `plain_scores` computes this many hidden units at a time.
LIMIT = 20.0  # Clamping q and k to this keeps exp(2q) · exp(2k) within the range of float32.


def additive_scores(queries: Tensor, keys: Tensor, mix: Tensor, lengths: Tensor) -> Tensor:
    """Return the score of each pair of positions. Those in the padding are arbitrary."""
    queries, keys = queries.clamp(-LIMIT, LIMIT), keys.clamp(-LIMIT, LIMIT)
    if torch.compiler.is_exporting() or queries.device.type != "cpu":
        return plain_scores(queries, keys, mix)
    scores: Tensor = _FusedScores.apply(queries, keys, mix, lengths)  # type: ignore[no-untyped-call]
    return scores


def plain_scores(queries: Tensor, keys: Tensor, mix: Tensor) -> Tensor:
    """Compute the scores in plain PyTorch, a few hidden units at a time to stay in the cache."""
    groups = (torch.split(part, GROUP, 1) for part in (queries, keys, mix[None]))
    parts: list[Tensor] = [
        (weights @ (query.mT.unsqueeze(3) + key.unsqueeze(1)).tanh()).squeeze(2)
        for query, key, weights in zip(*groups, strict=True)
    ]
    return sum(parts[1:], parts[0])


class _FusedScores(torch.autograd.Function):
    """Uses tanh(q + k) = 1 - 2 / (1 + exp(2q) · exp(2k)), so the inner loop has one division."""

    @staticmethod
    def forward(
        context: Any, queries: Tensor, keys: Tensor, mix: Tensor, lengths: Tensor
    ) -> Tensor:
        exponentials = [(2 * side).exp().contiguous().numpy() for side in (queries, keys)]
        context.saved = *exponentials, mix.detach().numpy().copy(), lengths.numpy()
        texts, _, length = queries.shape
        scores = torch.zeros(texts, length, length)
        _each_text(_forward, context.saved, scores)
        return scores

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        shape = context.saved[0].shape
        queries, keys, mix = torch.zeros(shape), torch.zeros(shape), torch.zeros(shape[:2])
        _each_text(_backward, context.saved, gradient.contiguous(), queries, keys, mix)
        return queries, keys, mix.sum(0), None


def _each_text(step: Any, saved: tuple[Array, ...], *tensors: Tensor) -> None:
    queries, keys, mix, lengths = saved
    arrays = [tensor.numpy() for tensor in tensors]

    def work(texts: Array) -> None:
        for at in texts:
            step(queries[at], keys[at], mix, lengths[at], *(array[at] for array in arrays))

    threads = torch.get_num_threads()
    list(ordered_map(work, np.array_split(np.arange(len(lengths)), threads), threads))


ONE, TWO, FOUR = np.float32(1), np.float32(2), np.float32(4)


@reordering_kernel
def _forward(queries: Array, keys: Array, mix: Array, length: int, scores: Array) -> None:
    for i in range(length):
        for h in range(len(mix)):
            query, weight = queries[h, i], mix[h]
            for j in range(length):
                scores[i, j] += weight - TWO * weight / (ONE + query * keys[h, j])


@reordering_kernel
def _backward(
    queries: Array,
    keys: Array,
    mix: Array,
    length: int,
    gradient: Array,
    to_queries: Array,
    to_keys: Array,
    to_mix: Array,
) -> None:
    for i in range(length):
        for h in range(len(mix)):
            query, weight = queries[h, i], FOUR * mix[h]
            query_sum = mix_sum = np.float32(0)
            for j in range(length):
                share = ONE / (ONE + query * keys[h, j])
                slope = gradient[i, j] * weight * (share - share * share)
                to_keys[h, j] += slope
                query_sum += slope
                mix_sum += gradient[i, j] * (ONE - TWO * share)
            to_queries[h, i] = query_sum
            to_mix[h] += mix_sum

"""Loss functions. Each takes some rows' scores and targets, and returns a loss for each row."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class _ClassHinge(torch.autograd.Function):
    """Written out, because with many classes autograd's temporaries take most of the time."""

    @staticmethod
    def forward(context: Any, scores: Tensor, classes: Tensor) -> Tensor:
        own = (scores.gather(1, classes[:, None]) - 1).clamp(max=0)
        context.misses = (scores + 1).relu_().scatter_(1, classes[:, None], own)
        losses: Tensor = torch.linalg.vector_norm(context.misses, dim=1).square()
        return losses

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.misses.mul_(2 * gradient[:, None]), None


class _ExpectedHinge(torch.autograd.Function):
    """The squared hinge of each score, where its label is true with some probability."""

    @staticmethod
    def forward(context: Any, scores: Tensor, probabilities: Tensor) -> Tensor:
        if_true = (scores - 1).clamp_(max=0)
        if_false = (scores + 1).relu_()
        context.misses = torch.lerp(if_false, if_true, probabilities)
        return if_false.square_().lerp_(if_true.square_(), probabilities).sum(1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.misses.mul_(2 * gradient[:, None]), None


def binary_hinge(scores: Tensor, targets: Tensor) -> Tensor:
    losses: Tensor = _ExpectedHinge.apply(scores, targets.float())  # type: ignore[no-untyped-call]
    return losses


def one_against_rest_hinge(scores: Tensor, targets: Tensor) -> Tensor:
    """Two classes are one question, so it counts once."""
    if targets.dim() == 1:
        losses: Tensor = _ClassHinge.apply(scores, targets)  # type: ignore[no-untyped-call]
    else:
        losses = binary_hinge(scores, targets)
    return losses / 2 if scores.shape[1] == 2 else losses


def softmax_cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(scores, targets, reduction="none")

"""Loss functions. Each takes some rows' scores and targets, and returns a loss for each row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class _ClassHinge(torch.autograd.Function):
    """The one-against-rest squared hinge loss, for targets that are class numbers.

    Its gradient is written by hand, because with many classes autograd's temporary tensors would
    take most of the time.
    """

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
    """The squared hinge of each score, with a weight for its label being true and for it not."""

    @staticmethod
    def forward(context: Any, scores: Tensor, as_true: Tensor, as_false: Tensor) -> Tensor:
        shortfall, excess = (scores - 1).clamp_(max=0), (scores + 1).relu_()
        true_misses, false_misses = shortfall * as_true, excess * as_false
        losses = shortfall.mul_(true_misses).addcmul_(excess, false_misses).sum(1)
        context.misses = true_misses.add_(false_misses)
        return losses

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.misses.mul_(2 * gradient[:, None]), None, None


def binary_hinge(scores: Tensor, targets: Tensor, true_weights: Sequence[float] = (1.0,)) -> Tensor:
    probabilities = targets.float()
    weights = probabilities * scores.new_tensor(true_weights), 1 - probabilities
    losses: Tensor = _ExpectedHinge.apply(scores, *weights)  # type: ignore[no-untyped-call]
    return losses


def one_against_rest_hinge(scores: Tensor, targets: Tensor) -> Tensor:
    """With two classes, both scores make the same decision, so the loss is halved."""
    if targets.dim() == 1:
        losses: Tensor = _ClassHinge.apply(scores, targets)  # type: ignore[no-untyped-call]
    else:
        losses = binary_hinge(scores, targets)
    return losses / 2 if scores.shape[1] == 2 else losses


def binary_cross_entropy(scores: Tensor, targets: Tensor, true_weights: Sequence[float]) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(
        scores, targets.float(), reduction="none", pos_weight=scores.new_tensor(true_weights)
    )
    return losses.sum(1)


def squared_error(scores: Tensor, targets: Tensor) -> Tensor:
    return (scores - targets).square().sum(1)


def softmax_cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(scores, targets, reduction="none")

"""Fit a slope and an intercept to a model's scores, so that its outputs match validation rows.

Each method returns the calibration with the lowest loss, and each row's loss under it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from scorer.compute.arrays import Array

# The log of the inverse temperature has a normal prior around 0 with this standard deviation. That
# keeps a small or error-free validation set from making the model certain.
PRIOR_SPREAD = 1.5
BISECTIONS = 16


class Calibration(NamedTuple):
    inverse_temperature: float | Tensor = 1.0  # A tensor has one for each score.
    intercept: Tensor | None = None

    def applied(self, scores: Tensor) -> Tensor:
        scaled = scores * self.inverse_temperature
        return scaled if self.intercept is None else scaled + self.intercept


def temperature_scaling(
    scores: Tensor, targets: Array, row_weights: Array
) -> tuple[Calibration, Array]:
    """One factor on all the scores makes the probabilities match the accuracy."""
    weights, truth = torch.from_numpy(row_weights), torch.from_numpy(targets)
    if truth.dim() == 1:
        margins = scores - scores.gather(1, truth[:, None])
    else:
        margins = scores - (scores * truth).sum(1, keepdim=True)
    low, high = -5.0, 5.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        scaled = margins * math.exp(middle)
        slope = float((scaled.softmax(1) * scaled).sum(1) @ weights) + middle / PRIOR_SPREAD**2
        if slope > 0:
            high = middle
        else:
            low = middle
    return Calibration(math.exp(middle)), torch.logsumexp(scaled, 1).numpy()

"""Temperature scaling: one factor on the scores makes the probabilities match the accuracy."""

import math

import torch
from torch import Tensor

from scorer.compute.arrays import Array

# The log of the inverse temperature has a normal prior around 0 with this standard deviation. That
# keeps a small or error-free validation set from making the model certain.
PRIOR_SPREAD = 1.5
BISECTIONS = 16


def calibrate(scores: Tensor, classes: Array, row_weights: Array) -> tuple[float, Array]:
    """Return the inverse temperature with the lowest log loss, and each row's loss under it."""
    weights = torch.from_numpy(row_weights)
    margins = scores - scores.gather(1, torch.from_numpy(classes)[:, None])
    low, high = -5.0, 5.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        scaled = margins * math.exp(middle)
        slope = float((scaled.softmax(1) * scaled).sum(1) @ weights) + middle / PRIOR_SPREAD**2
        if slope > 0:
            high = middle
        else:
            low = middle
    return math.exp(middle), torch.logsumexp(scaled, 1).numpy()

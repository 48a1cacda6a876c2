"""Temperature scaling: one factor on the scores makes the probabilities match the accuracy."""

import math

import torch
from torch import Tensor

from scorer.train.data.preparation import Examples

# The log of the inverse temperature has a normal prior around 0 with this standard deviation. That
# keeps a small or error-free validation set from making the model certain.
PRIOR_SPREAD = 1.5
BISECTIONS = 16


def calibrate(scores: Tensor, held: Examples) -> tuple[float, float]:
    """Return the inverse temperature with the lowest log loss, and that loss."""
    classes, weights = torch.from_numpy(held.classes), torch.from_numpy(held.weights)
    margins = scores - scores.gather(1, classes[:, None])
    low, high = -5.0, 5.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        scaled = margins * math.exp(middle)
        slope = float((scaled.softmax(1) * scaled).sum(1) @ weights) + middle / PRIOR_SPREAD**2
        if slope > 0:
            high = middle
        else:
            low = middle
    return math.exp(middle), float((torch.logsumexp(scaled, 1) * weights).mean())

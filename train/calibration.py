"""Turn scores into probabilities that are right as often as they claim."""

import math

import torch
from torch import Tensor

from scorer.train.data.preparation import Examples

# Before it sees a row, the fit expects the sharpness within a factor of about e^1.5 of 1. That
# keeps a small or error-free validation set from making the model certain.
PRIOR_SPREAD = 1.5
STEPS = 16


def calibrate(scores: Tensor, held: Examples) -> tuple[float, float]:
    """Return the factor on the scores with the lowest log loss, and that loss."""
    classes, weights = torch.from_numpy(held.classes), torch.from_numpy(held.weights)
    lead = scores - scores.gather(1, classes[:, None])
    low, high = -5.0, 5.0
    for _ in range(STEPS):
        middle = (low + high) / 2
        scaled = lead * math.exp(middle)
        slope = float((scaled.softmax(1) * scaled).sum(1) @ weights) + middle / PRIOR_SPREAD**2
        low, high = (low, middle) if slope > 0 else (middle, high)
    return math.exp(middle), float((torch.logsumexp(scaled, 1) * weights).mean())

"""Scores from the overlap between the two texts of a pair."""

import torch
from torch import Tensor, nn

from scorer.text.overlap import FEATURES

HIDDEN = 32
GAIN = 4.0  # The features are scaled up, because they lie between 0 and 1 and most are small.


class Comparison(nn.Module):
    """A small network on the overlap features, and on `extra` numbers about the texts."""

    def __init__(self, extra: int, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(FEATURES + extra, HIDDEN)
        self.output = nn.Linear(HIDDEN, classes)

    def forward(self, features: Tensor, *extra: Tensor) -> Tensor:
        scores: Tensor = self.output(self.hidden(torch.cat([features * GAIN, *extra], 1)).tanh())
        return scores

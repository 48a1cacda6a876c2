"""A trained model: the networks that a recipe describes, and the calibration of their scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer
from scorer.train.networks.linear import Linear
from scorer.train.networks.linear_pair import LinearPair
from scorer.train.networks.network import Network
from scorer.train.networks.neural import Neural
from scorer.train.networks.transformer import Architecture, Transformer
from scorer.train.recipes.recipe import Recipe


def build_network(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    if recipe.model == "transformer":
        return Transformer(Architecture(**architecture), classes, recipe.dropout)
    if recipe.model != "linear":
        return Neural(tokenizer, classes, recipe)
    if len(tokenizer.streams) > 1:
        return LinearPair(tokenizer, classes, recipe)
    return Linear(tokenizer.streams[0].encoder, classes, recipe)


def _combined(scores: list[Tensor]) -> Tensor:
    """Return scores whose softmax is the mean of the members' probabilities."""
    if len(scores) == 1:
        return scores[0]
    return (torch.stack(scores).softmax(2).mean(0) + 1e-30).log()


class Classifier(nn.Module):
    def __init__(self, members: Sequence[Network], sharpness: float = 1.0) -> None:
        super().__init__()
        self.networks, self.sharpness = list(members), sharpness
        self.members = nn.ModuleList(members)

    def scores(self, inputs: Inputs) -> Tensor:
        return _combined([network.scores(inputs) for network in self.networks])

    def probabilities(self, inputs: Inputs) -> Tensor:
        return (self.scores(inputs) * self.sharpness).softmax(1)

    def exportable(self) -> nn.Module:
        return _Graph([network.exportable() for network in self.networks], self.sharpness).eval()


class _Graph(nn.Module):
    def __init__(self, members: Sequence[nn.Module], sharpness: float) -> None:
        super().__init__()
        self.members, self.sharpness = nn.ModuleList(members), sharpness

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return (_combined([member(*inputs) for member in self.members]) * self.sharpness).softmax(1)

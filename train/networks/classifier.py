"""A trained model: the networks that a recipe describes, and the calibration of their scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer
from scorer.train.networks.catalog import resolve
from scorer.train.networks.network import Network
from scorer.train.recipes.recipe import Recipe


def build_network(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    build = resolve(recipe.family.network)
    network: Network = build(tokenizer, classes, recipe, architecture)
    return network


def _combined(scores: list[Tensor]) -> Tensor:
    """Return scores whose softmax is the mean of the members' probabilities."""
    if len(scores) == 1:
        return scores[0]
    return (torch.stack(scores).softmax(2).mean(0) + 1e-30).log()


class Classifier(nn.Module):
    def __init__(self, members: Sequence[Network], inverse_temperature: float = 1.0) -> None:
        super().__init__()
        self.networks = list(members)
        self.inverse_temperature = inverse_temperature
        self.members = nn.ModuleList(members)

    def scores(self, inputs: Inputs) -> Tensor:
        return _combined([network.scores(inputs) for network in self.networks])

    def probabilities(self, inputs: Inputs) -> Tensor:
        return (self.scores(inputs) * self.inverse_temperature).softmax(1)

    def exportable(self) -> nn.Module:
        members = [network.exportable() for network in self.networks]
        return _Graph(members, self.inverse_temperature).eval()


class _Graph(nn.Module):
    def __init__(self, members: Sequence[nn.Module], inverse_temperature: float) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.inverse_temperature = inverse_temperature

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        scores = _combined([member(*inputs) for member in self.members])
        return (scores * self.inverse_temperature).softmax(1)

"""A trained model: networks chosen by a recipe, and the calibration of their scores."""

from collections.abc import Sequence

import pyarrow as pa
import torch
from scorer.train.linear import MAX_WEIGHTS, Linear, outputs_for
from scorer.train.network import Network
from scorer.train.recipe import Recipe
from scorer.train.vocabulary import build_ngrams
from torch import Tensor, nn

from scorer.batching import Inputs
from scorer.manifest import Stream
from scorer.text.ngrams import NgramEncoder


def build_streams(texts: list[pa.Array], classes: int, recipe: Recipe) -> list[Stream]:
    size = min(recipe.vocabulary_size, MAX_WEIGHTS // outputs_for(classes))
    return [Stream([0], build_ngrams(texts[0], recipe, size), recipe.max_length)]


def build_network(streams: list[Stream], classes: int, recipe: Recipe) -> Network:
    assert isinstance(streams[0].encoder, NgramEncoder)
    return Linear(streams[0].encoder, classes, recipe)


class Classifier(nn.Module):
    def __init__(self, network: Network, sharpness: float = 1.0) -> None:
        super().__init__()
        self.network, self.sharpness = network, sharpness

    def probabilities(self, inputs: Inputs) -> Tensor:
        return (self.network.scores(inputs) * self.sharpness).softmax(1)

    def exportable(self) -> nn.Module:
        return _Graph(self.network.exportable(), self.sharpness).eval()


class _Graph(nn.Module):
    def __init__(self, network: nn.Module, sharpness: float) -> None:
        super().__init__()
        self.network, self.sharpness = network, sharpness

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return torch.softmax(self.network(*inputs) * self.sharpness, 1)

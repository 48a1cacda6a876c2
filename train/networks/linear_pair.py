"""The default model for pairs: linear models of each text and its lead, and a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scorer.compute.arrays import Array
from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer
from scorer.train.data.preparation import Examples
from scorer.train.networks.comparison import Comparison
from scorer.train.networks.linear import Linear
from scorer.train.networks.network import Network
from scorer.train.recipes.recipe import Recipe


def build_linear(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    if len(tokenizer.streams) > 1:
        return LinearPair(tokenizer, classes, recipe)
    return Linear(tokenizer.streams[0].encoder, classes, recipe)


class LinearPair(Network):
    prefers_gpu = False

    def __init__(self, tokenizer: Tokenizer, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.linears = [Linear(stream.encoder, classes, recipe) for stream in tokenizer.streams]
        self.joined = _Joined(self.linears, Comparison(0, classes) if tokenizer.overlap else None)
        self.batch_ids = self.linears[0].batch_ids
        self.penalty_weights = [1.0] * len(self.linears)

    def prepare(self, training: Examples) -> None:
        inputs, classes, weights = training
        for k, side in enumerate(self.linears):
            # A text with many rows is still one piece of evidence about its words.
            texts = inputs.text_rows[k]
            uses = np.bincount(texts)
            text_weights = np.zeros((len(uses), side.classes), np.float32)
            np.add.at(text_weights, (texts, classes), weights / uses[texts])
            side.learn_scales(inputs.encoded[k], text_weights)
            # The more rows share a text, the more its words are kept from memorizing it.
            self.penalty_weights[k] = float(len(texts) / len(uses)) ** 1.5

    def batch(self, inputs: Inputs, rows: Array) -> list[Any]:
        arguments: list[Any] = []
        for k, side in enumerate(self.linears):
            texts, places = inputs.texts_of(k, rows)
            arguments += [
                *side.bags(inputs.encoded[k], texts),
                torch.tensor(places).to(self.device),
            ]
        if inputs.features is not None:
            arguments.append(torch.from_numpy(inputs.features[rows]).to(self.device))
        return arguments

    def inference_batches(self, inputs: Inputs) -> list[Array]:
        return self.linears[0].inference_batches(inputs)

    def forward(self, *inputs: Any) -> Tensor:
        scores: Tensor = self.joined(*inputs)
        return scores

    def penalty(self) -> Tensor:
        terms = [
            side.penalty() * n for side, n in zip(self.linears, self.penalty_weights, strict=True)
        ]
        if self.joined.comparison:
            terms += [values.square().sum() for values in self.joined.comparison.parameters()]
        return torch.stack(terms).sum()

    def exportable(self) -> nn.Module:
        return _Joined([side.exportable() for side in self.linears], self.joined.comparison)


class _Joined(nn.Module):
    def __init__(self, sides: Sequence[nn.Module], comparison: Comparison | None) -> None:
        super().__init__()
        self.sides, self.comparison = nn.ModuleList(sides), comparison

    def forward(self, *inputs: Any) -> Tensor:
        parts = [
            side(inputs[3 * k], inputs[3 * k + 1]).index_select(0, inputs[3 * k + 2])
            for k, side in enumerate(self.sides)
        ]
        scores: Tensor = sum(parts[1:], parts[0])
        return scores + self.comparison(inputs[-1]) if self.comparison else scores

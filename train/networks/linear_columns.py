"""The linear model of several text columns: a sum over its streams, and perhaps a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scorer.compute.arrays import Array
from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer
from scorer.train.data.preparation import Examples, PreparedSplit
from scorer.train.networks.blocks import Comparison
from scorer.train.networks.linear import Linear
from scorer.train.networks.linear_graph import LinearGraph
from scorer.train.networks.network import Network
from scorer.train.recipes.recipe import Recipe

# A column's own weights only correct those of the shared stream, so they are scaled down.
OWN_GAIN = 0.3


def build_linear(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    if len(tokenizer.streams) > 1:
        return LinearColumns(tokenizer, classes, recipe)
    return Linear(tokenizer.streams[0].encoder, classes, recipe)


class LinearColumns(Network):
    prefers_gpu = False

    def __init__(self, tokenizer: Tokenizer, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.streams, self.is_separate = tokenizer.streams, tokenizer.separate_columns
        self.linears = [
            Linear(stream.encoder, classes, recipe, 1 if self.is_separate or k == 0 else OWN_GAIN)
            for k, stream in enumerate(self.streams)
        ]
        comparison = Comparison(classes) if tokenizer.overlap else None
        self.joined = _Sum(self.linears, [2] * len(self.linears), self.is_separate, comparison)
        self.batch_ids = self.linears[0].batch_ids
        self.penalty_weights = [1.0] * len(self.linears)

    def start_from(self, split: PreparedSplit) -> None:
        self.linears[0].start_from(split)

    def finalize(self) -> None:
        self.linears[0].finalize()

    def prepare(self, training: Examples) -> None:
        inputs = training.inputs
        for k, (stream, linear) in enumerate(zip(self.streams, self.linears, strict=True)):
            texts = inputs.text_rows[k] if self.is_separate else np.arange(len(inputs))
            linear.learn_scales(inputs.encoded[k], texts, training)
            if not training.is_category[stream.columns[0]]:
                # A text that many rows share is easy to memorize, so its stream is penalized more.
                self.penalty_weights[k] = float(len(texts) / (texts.max() + 1)) ** 1.5
        self.linears[0].start_bias(training)

    def batch(self, inputs: Inputs, rows: Array) -> list[Any]:
        arguments: list[Any] = []
        for k, linear in enumerate(self.linears):
            texts, text_of_row = inputs.texts_of(k, rows)
            arguments += linear.batch_of(inputs.encoded[k], texts)
            if text_of_row is not None:
                arguments.append(torch.from_numpy(text_of_row).to(self.device))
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
            linear.penalty() * weight
            for linear, weight in zip(self.linears, self.penalty_weights, strict=True)
        ]
        if self.joined.comparison:
            terms += [values.square().sum() for values in self.joined.comparison.parameters()]
        return torch.stack(terms).sum()

    def exportable(self) -> nn.Module:
        graphs: list[LinearGraph] = [linear.exportable() for linear in self.linears]
        input_counts = [graph.input_count for graph in graphs]
        return _Sum(graphs, input_counts, self.is_separate, self.joined.comparison)


class _Sum(nn.Module):
    """Adds up the scores of several streams. Checkpoints store their modules as `sides`.

    The inputs come side by side: `input_counts[k]` tensors for side k and then, with `has_rows`,
    the index of each row's text. The comparison's features come last.
    """

    def __init__(
        self,
        sides: Sequence[nn.Module],
        input_counts: list[int],
        has_rows: bool,
        comparison: Comparison | None,
    ) -> None:
        super().__init__()
        self.sides, self.comparison = nn.ModuleList(sides), comparison
        self.input_counts, self.has_rows = input_counts, has_rows

    def forward(self, *inputs: Any) -> Tensor:
        remaining, parts = iter(inputs), []
        for side, count in zip(self.sides, self.input_counts, strict=True):
            part = side(*[next(remaining) for _ in range(count)])
            parts.append(part.index_select(0, next(remaining)) if self.has_rows else part)
        scores: Tensor = sum(parts[1:], parts[0])
        return scores + self.comparison(next(remaining)) if self.comparison else scores

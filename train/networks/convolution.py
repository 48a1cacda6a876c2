"""A small convolutional network over word vectors, and its sum with an n-gram model."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from scorer.text.inputs import Inputs, embedded_input_count
from scorer.text.tokenizer import Tokenizer
from scorer.train.networks.linear_columns import build_linear
from scorer.train.networks.linear_graph import INT8_LIMIT, TINY
from scorer.train.networks.network import Network
from scorer.train.networks.neural import Embedding, Neural
from scorer.train.networks.transformer import bfloat16
from scorer.train.recipes.recipe import Recipe

BATCH_IDS = 2**12


def _shifted(sequences: Tensor, offsets: Sequence[int]) -> list[Tensor]:
    """For each offset, return what lies that far from each position, or 0 beyond the ends."""
    reach = max(map(abs, offsets))
    margin = sequences.new_zeros(sequences.shape[0], reach, *sequences.shape[2:])
    padded = torch.cat([margin, sequences, margin], 1)
    return [
        padded[:, reach + offset : offset - reach or None] if offset else sequences
        for offset in offsets
    ]


def _pooled(states: Tensor, lengths: Tensor) -> Tensor:
    """Return each text's maximum, and its `sum / sqrt(length)`.

    The states are 0 in the padding and never negative, so neither result needs a mask.
    """
    return torch.cat([states.amax(1), states.sum(1) / lengths.float().sqrt()[:, None]], 1)


class Convolution(nn.Module):
    """A convolution and a ReLU over states [texts, length, width], which are 0 in the padding."""

    def __init__(self, width: int, recipe: Recipe, dilation: int) -> None:
        super().__init__()
        centre = (recipe.kernel_size - 1) // 2
        self.offsets = [dilation * (tap - centre) for tap in range(recipe.kernel_size)]
        self.linear = nn.Linear(recipe.kernel_size * width, recipe.filters)

    def forward(self, states: Tensor, ids: Tensor) -> Tensor:
        windows = torch.cat(_shifted(states, self.offsets), 2)
        output: Tensor = self.linear(windows).relu()
        return output * (ids > 0).to(output.dtype).unsqueeze(2)


class WordConvolution(nn.Module):
    """An embedding, convolutions and pooling.

    Each layer after the first has twice the dilation of the one before, and adds to its input.
    """

    prefers_gpu = False  # It takes only a few times as long as tokenizing does.

    @staticmethod
    def batch_ids(recipe: Recipe, is_pair: bool) -> int:
        return BATCH_IDS

    def __init__(self, size: int, recipe: Recipe) -> None:
        super().__init__()
        self.embedding = Embedding(size, recipe)
        self.first = Convolution(recipe.embedding, recipe, dilation=1)
        self.later = nn.ModuleList(
            Convolution(recipe.filters, recipe, 2**layer) for layer in range(1, recipe.layers)
        )
        self.width = 2 * recipe.filters

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        with bfloat16(ids.device) if self.training else nullcontext():
            states = self.first(self.embedding(ids), ids)
            for layer in self.later:
                states = states + layer(states, ids)
        return _pooled(states.float(), lengths)


class FoldedConvolution(nn.Module):
    """`WordConvolution` with its embedding folded into its first layer, for storing and scoring.

    Each tap of the first layer is a linear function of one word, so it is looked up in a table of
    int8. Each filter has its own quantization step, chosen so that the taps' sum also fits int8.
    """

    step_sizes: Tensor

    @torch.no_grad()
    def __init__(self, trained: WordConvolution) -> None:
        super().__init__()
        self.offsets, self.later = trained.first.offsets, trained.later
        vectors, linear = trained.embedding.weight, trained.first.linear
        taps, centre = len(self.offsets), self.offsets.index(0)
        tables = vectors @ linear.weight.T.reshape(taps, vectors.shape[1], -1)
        tables[centre] += linear.bias
        # At a padded position, only the taps to the left can still see words. The centre tap's
        # entry for padding will cancel the most that they can add, so the ReLU gives 0 unmasked.
        tables[centre, 0] = 0
        highest, lowest = tables.amax(1), tables.amin(1)
        extremes = highest.sum(0), -lowest.sum(0), (highest - lowest)[:centre].sum(0)
        # Rounding can add up to one step for each tap.
        steps = torch.stack(extremes).amax(0).clamp(min=TINY) / (INT8_LIMIT - taps)
        tables = tables.div_(steps).round_()
        tables[centre, 0] = -tables[:centre].amax(1).sum(0)
        self.tables = nn.ParameterList(
            nn.Parameter(table.to(torch.int8), requires_grad=False) for table in tables
        )
        self.register_buffer("step_sizes", steps)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        terms = [
            nn.functional.embedding(words, table)
            for words, table in zip(_shifted(ids, self.offsets), self.tables, strict=True)
        ]
        states = sum(terms[1:], terms[0]).float().relu()
        if not self.later:  # It is cheaper to scale after pooling.
            return _pooled(states, lengths) * self.step_sizes.repeat(2)
        states = states * self.step_sizes
        for layer in self.later:
            states = states + layer(states, ids)
        return _pooled(states, lengths)


class ConvolutionalNetwork(Neural):
    def __init__(self, tokenizer: Tokenizer, classes: int, recipe: Recipe) -> None:
        super().__init__(tokenizer, classes, recipe, WordConvolution)

    def finalize(self) -> None:
        for side in self.sides:
            if isinstance(side.reader, WordConvolution):
                side.reader = FoldedConvolution(side.reader)


class ConvolutionAndNgrams(Network):
    """A weighted sum of the scores of an n-gram model and of networks, all trained separately."""

    batch_ids = BATCH_IDS
    prefers_gpu = WordConvolution.prefers_gpu
    balance: Tensor  # The weight of the n-grams' scores, and that of each network's.

    def __init__(
        self,
        ngrams: Network,
        networks: Sequence[Network],
        balance: tuple[float, float],
        columns: int,
    ) -> None:
        super().__init__()
        self.ngrams, self.columns = ngrams, columns
        self.networks = list(networks)  # A `ModuleList` would hide their type.
        self.members = nn.ModuleList(networks)
        self.register_buffer("balance", torch.tensor(balance))

    def finalize(self) -> None:
        for part in (self.ngrams, *self.networks):
            part.finalize()

    def scores(self, inputs: Inputs) -> Tensor:
        assert inputs.embedded is not None
        network_scores = [network.scores(inputs.embedded) for network in self.networks]
        return blended(self.ngrams.scores(inputs), network_scores, self.balance.tolist())

    def exportable(self) -> nn.Module:
        networks = [network.exportable() for network in self.networks]
        return _ExportedSum(self.ngrams.exportable(), networks, self.balance.tolist(), self.columns)


def blended(
    ngram_scores: Tensor, network_scores: Sequence[Tensor], balance: Sequence[float]
) -> Tensor:
    return balance[0] * ngram_scores + balance[1] * sum(network_scores[1:], network_scores[0])


class _ExportedSum(nn.Module):
    def __init__(
        self, ngrams: nn.Module, networks: list[nn.Module], balance: list[float], columns: int
    ) -> None:
        super().__init__()
        self.ngrams, self.networks, self.balance = ngrams, nn.ModuleList(networks), balance
        self.network_inputs = embedded_input_count(columns)

    def forward(self, *inputs: Tensor) -> Tensor:
        first = len(inputs) - self.network_inputs
        network_scores = [network(*inputs[first:]) for network in self.networks]
        return blended(self.ngrams(*inputs[:first]), network_scores, self.balance)


def build_cnn(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    """Build the blend or, if the tokenizer has no n-grams, only the network, for training."""
    if not tokenizer.of_embedded:
        return ConvolutionalNetwork(tokenizer, classes, recipe)
    networks = [
        ConvolutionalNetwork(tokenizer.of_embedded, classes, recipe) for _ in range(recipe.ensemble)
    ]
    ngrams = build_linear(tokenizer, classes, recipe, architecture)
    return ConvolutionAndNgrams(ngrams, networks, (1.0, 1.0), len(tokenizer.of_embedded.streams))

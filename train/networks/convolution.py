"""A small convolutional network over word vectors, and its sum with an n-gram model."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer
from scorer.train.networks.blocks import MASKED
from scorer.train.networks.linear_columns import build_linear
from scorer.train.networks.linear_graph import quantized
from scorer.train.networks.network import Network
from scorer.train.networks.neural import Embedding, Neural
from scorer.train.networks.transformer import bfloat16
from scorer.train.recipes.recipe import Recipe

BATCH_IDS = 2**11


def _shifted(sequence: Tensor, offsets: Sequence[int]) -> list[Tensor]:
    """For each offset, return what lies that far along the first axis, or 0 beyond the ends."""
    reach = max(map(abs, offsets))
    margin = sequence.new_zeros(reach, *sequence.shape[1:])
    padded = torch.cat([margin, sequence, margin])
    return [
        padded[reach + offset : offset - reach or None] if offset else sequence
        for offset in offsets
    ]


def _mask(ids: Tensor) -> Tensor:
    """Return a time-major mask [length, texts, 1], with 1 for a word and 0 for padding."""
    return (ids.T > 0).unsqueeze(2)


def _pooled(states: Tensor, lengths: Tensor) -> Tensor:
    """Return each text's maximum, and its sum over the root of its length.

    No state is negative and the padding's are 0, so neither needs a mask.
    """
    return torch.cat([states.amax(0), states.sum(0) / lengths.float().sqrt()[:, None]], 1)


class Convolution(nn.Module):
    """A convolution and a ReLU over time-major states [length, texts, width], with 0 as padding."""

    def __init__(self, width: int, recipe: Recipe, dilation: int) -> None:
        super().__init__()
        centre = (recipe.kernel_size - 1) // 2
        self.offsets = [dilation * (tap - centre) for tap in range(recipe.kernel_size)]
        self.linear = nn.Linear(recipe.kernel_size * width, recipe.filters)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        windows = torch.cat(_shifted(states, self.offsets), 2)
        output: Tensor = self.linear(windows).relu()
        return output * mask.to(output.dtype)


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
        mask, states = _mask(ids), self.embedding(ids).transpose(0, 1)
        with bfloat16(ids.device) if self.training else nullcontext():
            states = self.first(states, mask)
            for layer in self.later:
                states = states + layer(states, mask)
        return _pooled(states.float(), lengths)


class FoldedConvolution(nn.Module):
    """The form of `WordConvolution` that is exported.

    Each tap of the first layer is a linear function of one word, so it is looked up in a table. The
    file holds only the int8 vectors and the taps, and ONNX Runtime multiplies them as it loads.
    """

    vectors: Tensor
    taps: Tensor

    def __init__(self, trained: WordConvolution) -> None:
        super().__init__()
        self.offsets, self.later = trained.first.offsets, trained.later
        vectors, step = quantized(trained.embedding.weight)
        linear = trained.first.linear
        taps = (step * linear.weight.T).reshape(len(self.offsets), vectors.shape[1], -1)
        # Two more columns mark the words and the padding. At the centre tap the one adds the bias,
        # and the other is so negative that the ReLU turns the padding's states into 0.
        is_padding = (torch.arange(len(vectors)) == 0).float()[:, None]
        self.register_buffer(
            "vectors", torch.cat([vectors, 1 - is_padding, is_padding], 1).to(torch.int8)
        )
        taps = nn.functional.pad(taps, (0, 0, 0, 2))
        taps[self.offsets.index(0), -2] = linear.bias
        taps[self.offsets.index(0), -1] = MASKED
        self.register_buffer("taps", taps)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        vectors = self.vectors.float()
        terms = [
            nn.functional.embedding(words, vectors @ self.taps[tap])
            for tap, words in enumerate(_shifted(ids.T, self.offsets))
        ]
        states = sum(terms[1:], terms[0]).relu()
        for layer in self.later:
            states = states + layer(states, _mask(ids))
        return _pooled(states, lengths)


class ConvolutionalNetwork(Neural):
    def __init__(self, tokenizer: Tokenizer, classes: int, recipe: Recipe) -> None:
        super().__init__(tokenizer, classes, recipe, WordConvolution)

    @torch.no_grad()
    def finalize(self) -> None:
        """Round the word vectors to the int8 values that the file will hold."""
        for embedding in self.modules():
            if isinstance(embedding, Embedding):
                vectors, step = quantized(embedding.weight)
                embedding.weight[:] = vectors * step

    @torch.no_grad()
    def exportable(self) -> nn.Module:
        copied = copy.deepcopy(self)
        for side in copied.sides:
            assert isinstance(side.reader, WordConvolution)
            side.reader = FoldedConvolution(side.reader)
        return copied


class ConvolutionAndNgrams(Network):
    """A weighted sum of the scores of an n-gram model and of networks, all trained apart."""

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
        of_networks = [network.scores(inputs.embedded) for network in self.networks]
        return blended(self.ngrams.scores(inputs), of_networks, self.balance.tolist())

    def exportable(self) -> nn.Module:
        networks = [network.exportable() for network in self.networks]
        return _ExportedSum(self.ngrams.exportable(), networks, self.balance.tolist(), self.columns)


def blended(of_ngrams: Tensor, of_networks: Sequence[Tensor], balance: Sequence[float]) -> Tensor:
    return balance[0] * of_ngrams + balance[1] * sum(of_networks[1:], of_networks[0])


class _ExportedSum(nn.Module):
    """The networks' inputs come last: ids and lengths, and with several columns also rows."""

    def __init__(
        self, ngrams: nn.Module, networks: list[nn.Module], balance: list[float], columns: int
    ) -> None:
        super().__init__()
        self.ngrams, self.networks, self.balance = ngrams, nn.ModuleList(networks), balance
        self.network_inputs = 2 if columns == 1 else 3 * columns

    def forward(self, *inputs: Tensor) -> Tensor:
        first = len(inputs) - self.network_inputs
        of_networks = [network(*inputs[first:]) for network in self.networks]
        return blended(self.ngrams(*inputs[:first]), of_networks, self.balance)


def build_cnn(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    """Build the whole model. Given the network's own tokenizer, build only that, to train it."""
    if not tokenizer.of_embedded:
        return ConvolutionalNetwork(tokenizer, classes, recipe)
    networks = [
        ConvolutionalNetwork(tokenizer.of_embedded, classes, recipe) for _ in range(recipe.ensemble)
    ]
    ngrams = build_linear(tokenizer, classes, recipe, architecture)
    return ConvolutionAndNgrams(ngrams, networks, (1.0, 1.0), len(tokenizer.of_embedded.streams))

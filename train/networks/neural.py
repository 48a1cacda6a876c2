"""Neural models: for each text an embedding, blocks chosen by the recipe, and dense layers."""

import copy
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from scorer.compute.arrays import Array
from scorer.text.tokenizer import Tokenizer
from scorer.train.data.preparation import PreparedSplit
from scorer.train.networks.blocks import ATTENTIONS, POOLINGS, Comparison, dense_layers, extent_of
from scorer.train.networks.network import Network
from scorer.train.networks.recurrent import Recurrent
from scorer.train.recipes.recipe import Recipe

PAIR_BATCH_IDS = 2**14  # The larger a batch of pairs is, the more of its texts are repeats.


class Embedding(nn.Embedding):
    def __init__(self, size: int, recipe: Recipe) -> None:
        super().__init__(size, recipe.embedding, padding_idx=0)
        self.recipe = recipe
        self.weight.data[1:].uniform_(-0.05, 0.05)
        self._zero_perturbation: Tensor | None = None
        self._spread = 0.1  # `adversarial` is measured in this typical size of an entry.

    def start_from(self, vectors: Array) -> None:
        self.weight.data[1:] = torch.from_numpy(vectors[1:])
        self.weight.requires_grad = self.recipe.tune_vectors
        self._spread = float(vectors.std())

    def _perturbation(self, states: Tensor) -> Tensor:
        """Return the perturbation of FGM (fast gradient method) adversarial training.

        On a batch's first pass it is zeros that collect a gradient. On the second it is a step of
        a set length along that gradient, which is the small change that raises the loss most.
        """
        zeros, self._zero_perturbation = self._zero_perturbation, None
        if zeros is None or zeros.grad is None:
            self._zero_perturbation = torch.zeros_like(states, requires_grad=True)
            return self._zero_perturbation
        direction = nn.functional.normalize(zeros.grad.flatten(1), eps=1e-20).view_as(states)
        return direction * self.recipe.adversarial * self._spread

    def forward(self, input: Tensor) -> Tensor:
        states = super().forward(input)
        if not self.training:
            return states
        if self.recipe.adversarial:
            states = states + self._perturbation(states)
        texts, length, width = states.shape
        for rate, shape in (
            (self.recipe.word_dropout, (texts, length, 1)),
            (self.recipe.spatial_dropout, (texts, 1, width)),
            (self.recipe.input_dropout, (texts, length, width)),
        ):
            if rate:
                states = states * nn.functional.dropout(states.new_ones(shape), rate)
        return states


class MultiHot(nn.Module):
    """A dense ReLU layer on a multi-hot vector, which is a sum of the rows of the words present."""

    prefers_gpu = False

    @staticmethod
    def batch_ids(recipe: Recipe, is_pair: bool) -> int:
        return PAIR_BATCH_IDS if is_pair else 2**13

    def __init__(self, size: int, recipe: Recipe) -> None:
        super().__init__()
        self.embedding, self.width = Embedding(size, recipe), recipe.embedding
        self.bias = nn.Parameter(torch.zeros(self.width))

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return torch.relu(self.embedding(ids).sum(1) + self.bias)  # The row for padding is zeros.


class WordSequence(nn.Module):
    """An embedding, a recurrent layer, attention and pooling."""

    prefers_gpu = True

    @staticmethod
    def batch_ids(recipe: Recipe, is_pair: bool) -> int:
        if recipe.attention != "none":
            return 2**9  # The work of attention grows with the square of the length.
        return PAIR_BATCH_IDS if is_pair else 2**11

    def __init__(self, size: int, recipe: Recipe) -> None:
        super().__init__()
        self.embedding = Embedding(size, recipe)
        self.recurrent = None if recipe.cell == "none" else Recurrent(recipe.embedding, recipe)
        width = self.recurrent.width if self.recurrent else recipe.embedding
        self.attentions = nn.ModuleList(
            block(width, recipe) for block in ATTENTIONS[recipe.attention]
        )
        self.poolings = nn.ModuleList(
            POOLINGS[name](width, recipe) for _ in self.attentions for name in recipe.pooling
        )
        self.width = width * len(self.poolings)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        extent, states = extent_of(ids, lengths), self.embedding(ids)
        if self.recurrent:
            states = self.recurrent(states, extent)
        views = [attend(states, extent) for attend in self.attentions]
        per_view = len(self.poolings) // len(views)  # Each attention has poolings of its own.
        vectors = [pool(views[at // per_view], extent) for at, pool in enumerate(self.poolings)]
        return torch.cat(vectors, 1)


class TextReader(Protocol):
    """A class of modules that turn word ids into one vector for each text."""

    @property
    def prefers_gpu(self) -> bool: ...

    def batch_ids(self, recipe: Recipe, is_pair: bool) -> int: ...

    def __call__(self, size: int, recipe: Recipe) -> Any: ...


class Side(nn.Module):
    """Turns one text of a row into one vector."""

    def __init__(self, size: int, recipe: Recipe, reader: TextReader) -> None:
        super().__init__()
        self.reader = reader(size, recipe)
        self.dense, self.width = dense_layers(self.reader.width, recipe)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        vector: Tensor = self.dense(self.reader(ids, lengths))
        return vector


class Neural(Network):
    def __init__(
        self, tokenizer: Tokenizer, classes: int, recipe: Recipe, reader: TextReader
    ) -> None:
        super().__init__()
        sides = [Side(stream.encoder.size, recipe, reader) for stream in tokenizer.streams]
        self.sides = nn.ModuleList(sides)
        # Two compared texts also give the product and the absolute difference of their vectors.
        vectors = 1 if len(sides) == 1 else len(sides) + 2
        self.output = nn.Linear(sides[0].width * vectors, classes)
        self.comparison = Comparison(classes) if tokenizer.overlap else None
        self.prefers_gpu = reader.prefers_gpu
        self.batch_ids = reader.batch_ids(recipe, is_pair=len(sides) > 1)
        self.compared = list(tokenizer.compared)

    def start_from(self, split: PreparedSplit) -> None:
        embeddings = (module for module in self.modules() if isinstance(module, Embedding))
        for embedding, table in zip(embeddings, split.vectors, strict=False):
            embedding.start_from(table)

    def forward(self, *inputs: Tensor) -> Tensor:
        if len(self.sides) == 1:
            vector = self.sides[0](*inputs)
        else:
            vectors = []
            for at, side in enumerate(self.sides):
                # A side reads each distinct text once, and `rows` says which one each row has.
                ids, lengths, rows = inputs[3 * at : 3 * at + 3]
                vectors.append(side(ids, lengths).index_select(0, rows))
            first, second = (vectors[k] for k in self.compared)
            vector = torch.cat([*vectors, first * second, (first - second).abs()], 1)
        scores: Tensor = self.output(vector)
        return scores + self.comparison(inputs[-1]) if self.comparison else scores

    def exportable(self) -> nn.Module:
        copied = copy.deepcopy(self)
        for module in copied.modules():
            if isinstance(module, Recurrent):
                module.arrange_for_export()
        return copied


def build_multihot(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    return Neural(tokenizer, classes, recipe, MultiHot)


def build_sequence(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    return Neural(tokenizer, classes, recipe, WordSequence)

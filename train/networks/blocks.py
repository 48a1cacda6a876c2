"""The parts of a neural model. Each masks padding, so no row depends on its batch.

A block between the embedding and the pooling maps states [texts, length, width] to states.
Attention adds to the states that it reads, so that pooling still sees each position's own.
`POOLINGS` and `ATTENTIONS` give each block the name that recipes know it by.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from scorer.text.overlap import FEATURES
from scorer.train.networks.additive import additive_scores
from scorer.train.recipes.recipe import Recipe

MASKED = -1e9


class Extent(NamedTuple):
    """How much of each padded row is text."""

    lengths: Tensor  # The shape is [texts].
    mask: Tensor  # The shape is [texts, length, 1], with 1 in the text and 0 in the padding.

    @property
    def penalty(self) -> Tensor:
        """Added to a score or a state, this keeps padding out of a softmax or a maximum."""
        return (1 - self.mask) * MASKED

    def maximum(self, states: Tensor) -> Tensor:
        """Return the maximum of each text's states, without the padding."""
        return (states + self.penalty).amax(1)

    def mean(self, states: Tensor) -> Tensor:
        """Return the mean of each text's states, without the padding."""
        return (self.mask.mT @ states).squeeze(1) / self.lengths[:, None].float()


def extent_of(ids: Tensor, lengths: Tensor) -> Extent:
    steps = torch.arange(ids.shape[1], dtype=torch.int32, device=ids.device)
    return Extent(lengths, (steps < lengths[:, None]).float().unsqueeze(2))


class SelfAttention(nn.Module):
    """Additive attention, in which position i scores position j as mix · tanh(query_i + key_j)."""

    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.query = nn.Linear(width, recipe.attention_size)
        self.key = nn.Linear(width, recipe.attention_size, bias=False)
        self.mix = nn.Parameter(torch.randn(recipe.attention_size) / recipe.attention_size**0.5)

    def forward(self, states: Tensor, extent: Extent) -> Tensor:
        scores = additive_scores(
            self.query(states).mT, self.key(states).mT, self.mix, extent.lengths
        )
        return states + (scores + extent.penalty.mT).softmax(2) @ states


class MultiHeadAttention(nn.Module):
    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.heads, self.head_width = recipe.heads, max(1, width // recipe.heads)
        inner = self.heads * self.head_width
        self.projections = nn.ModuleList(nn.Linear(width, inner) for _ in range(3))
        self.output = nn.Linear(inner, width)

    def forward(self, states: Tensor, extent: Extent) -> Tensor:
        queries, keys, values = (
            project(states).unflatten(2, (self.heads, self.head_width)).transpose(1, 2)
            for project in self.projections
        )
        penalty = extent.penalty.mT.unsqueeze(1)
        if torch.compiler.is_exporting():  # The fused call's graph does not all run on CUDA.
            mixed = (queries / self.head_width**0.5 @ keys.mT + penalty).softmax(3) @ values
        else:
            mixed = nn.functional.scaled_dot_product_attention(queries, keys, values, penalty)
        output: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return states + output


class NoAttention(nn.Module):
    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__()

    def forward(self, states: Tensor, extent: Extent) -> Tensor:
        return states


class Pooling(nn.Module):
    """Maps states to one vector [texts, width]."""

    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__()


class MaxPooling(Pooling):
    def forward(self, states: Tensor, extent: Extent) -> Tensor:
        return extent.maximum(states)


class MeanPooling(Pooling):
    def forward(self, states: Tensor, extent: Extent) -> Tensor:
        return extent.mean(states)


class LastPooling(Pooling):
    """Takes the state after the whole text. A backward direction has that at the first word."""

    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__(width, recipe)
        self.forward_width = recipe.hidden if recipe.cell != "none" else width
        self.is_bidirectional = self.forward_width < width

    def forward(self, states: Tensor, extent: Extent) -> Tensor:
        texts, length = states.shape[:2]
        ends = torch.arange(texts, device=states.device) * length + extent.lengths - 1
        last = states.flatten(0, 1).index_select(0, ends)
        if not self.is_bidirectional:
            return last
        return torch.cat([last[:, : self.forward_width], states[:, 0, self.forward_width :]], 1)


class AttentionPooling(Pooling):
    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__(width, recipe)
        size = recipe.attention_size
        self.score = nn.Sequential(nn.Linear(width, size), nn.Tanh(), nn.Linear(size, 1, False))

    def forward(self, states: Tensor, extent: Extent) -> Tensor:
        weights: Tensor = (self.score(states) + extent.penalty).mT.softmax(2)
        return (weights @ states).squeeze(1)


# The names are also the values of `pooling` and `attention` in recipes/settings.py.
POOLINGS: dict[str, type[Pooling]] = {
    "last": LastPooling,
    "max": MaxPooling,
    "mean": MeanPooling,
    "attention": AttentionPooling,
}
# Where an entry has several blocks, each reads the same states and is pooled separately.
ATTENTIONS: dict[str, list[type[SelfAttention | MultiHeadAttention | NoAttention]]] = {
    "none": [NoAttention],
    "self": [SelfAttention],
    "multihead": [MultiHeadAttention],
    "both": [SelfAttention, MultiHeadAttention],
}


class Comparison(nn.Module):
    """A small network that scores a pair by the overlap between its two texts."""

    HIDDEN = 32
    GAIN = 4.0  # The features are scaled up, because they lie between 0 and 1 and most are small.

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(FEATURES, self.HIDDEN)
        self.output = nn.Linear(self.HIDDEN, classes)

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.output(self.hidden(features * self.GAIN).tanh())
        return scores


class RowNorm(nn.BatchNorm1d):
    """Batch norm that also accepts a batch of one text, which has no spread of its own."""

    def forward(self, input: Tensor) -> Tensor:
        learns = self.training and input.shape[0] > 1
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(input, *statistics, self.weight, self.bias, learns)


def dense_layers(width: int, recipe: Recipe) -> tuple[nn.Sequential, int]:
    layers: list[nn.Module] = []
    for size in recipe.dense:
        layer = nn.Linear(width, size)
        nn.init.constant_(layer.bias, 0.1)  # Otherwise all of a narrow layer's ReLUs could be off.
        layers += [layer, nn.ReLU()]
        if recipe.batch_norm:
            layers.append(RowNorm(size))
        width = size
    return nn.Sequential(*layers, nn.Dropout(recipe.dropout)), width

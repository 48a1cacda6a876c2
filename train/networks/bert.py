"""BERT and its close relatives, in a form that runs faster than `transformers` runs them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from scorer.train.networks.blocks import extent_of
from scorer.train.networks.transformer import PretrainedNetwork

ACTIVATIONS = {
    "gelu": nn.GELU(),
    "gelu_new": nn.GELU("tanh"),
    "gelu_pytorch_tanh": nn.GELU("tanh"),
    "relu": nn.ReLU(),
    "tanh": nn.Tanh(),
}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vocabulary: int
    positions: int
    types: int
    width: int
    inner: int
    heads: int
    layers: int
    epsilon: float
    activation: str
    head_activation: str
    # RoBERTa numbers its positions from after this padding id, and does not count tokens with it.
    skipped_id: int | None


class Layer(nn.Module):
    def __init__(self, shape: Architecture, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = shape.heads, nn.Dropout(dropout)
        self.query, self.key, self.value, self.merge = (
            nn.Linear(shape.width, shape.width) for _ in range(4)
        )
        self.widen, self.narrow = (
            nn.Linear(shape.width, shape.inner),
            nn.Linear(shape.inner, shape.width),
        )
        self.activation = ACTIVATIONS[shape.activation]
        self.first_norm = nn.LayerNorm(shape.width, shape.epsilon)
        self.second_norm = nn.LayerNorm(shape.width, shape.epsilon)

    def forward(self, wanted: Tensor, states: Tensor, lengths: Tensor) -> Tensor:
        """Return the next states of the `wanted` positions, which attend to all `states`."""
        mixed = self._attend(self.query(wanted), self.key(states), self.value(states), lengths)
        wanted = self.first_norm(wanted + self.dropout(self.merge(mixed)))
        change = self.narrow(self.activation(self.widen(wanted)))
        found: Tensor = self.second_norm(wanted + self.dropout(change))
        return found

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, lengths: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return torch.onnx.ops.symbolic(
                "com.microsoft::MultiHeadAttention",
                [queries, keys, values, None, lengths],
                {"num_heads": self.heads, "mask_filter_value": -6e4},  # It is finite in fp16.
                dtype=queries.dtype,
                shape=queries.shape,
                version=1,
            )
        in_text = extent_of(keys, lengths).mask.mT.unsqueeze(1).bool()
        heads = [
            torch.unflatten(x, 2, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values)
        ]
        mixed = nn.functional.scaled_dot_product_attention(
            heads[0], heads[1], heads[2], in_text, self.dropout.p if self.training else 0.0
        )
        return mixed.transpose(1, 2).flatten(2)


class Bert(PretrainedNetwork):
    def __init__(self, shape: Architecture, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.skipped_id = shape.skipped_id
        self.words = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.positions, shape.width)
        self.types = nn.Embedding(shape.types, shape.width) if shape.types else None
        self.norm, self.dropout = nn.LayerNorm(shape.width, shape.epsilon), nn.Dropout(dropout)
        self.layers = nn.ModuleList(Layer(shape, dropout) for _ in range(shape.layers))
        self.pool = nn.Linear(shape.width, shape.width)
        self.activation = ACTIVATIONS[shape.head_activation]
        self.output = nn.Linear(shape.width, classes)

    def forward(self, ids: Tensor, lengths: Tensor, types: Tensor | None = None) -> Tensor:
        # The head reads only the first position, so the last layer computes no other.
        first = self._encode(ids, lengths, types, first_only=True)[:, 0]
        scores: Tensor = self.output(self.dropout(self.activation(self.pool(first))))
        return scores

    def token_states(self, ids: Tensor, lengths: Tensor, types: Tensor | None = None) -> Tensor:
        return self._encode(ids, lengths, types, first_only=False)

    def _encode(
        self, ids: Tensor, lengths: Tensor, types: Tensor | None, first_only: bool
    ) -> Tensor:
        states = self.words(ids) + self._positions(ids)
        if self.types:
            states = states + (self.types.weight[0] if types is None else self.types(types))
        states = self.dropout(self.norm(states))
        with self.mixed_precision():
            for layer in self.layers:
                is_shortened = first_only and layer is self.layers[-1]
                wanted = states[:, 0].unsqueeze(1) if is_shortened else states
                states = layer(wanted, states, lengths)
        last_states: Tensor = states
        return last_states

    def _positions(self, ids: Tensor) -> Tensor:
        if self.skipped_id is None:
            return self.positions.weight[: ids.shape[1]]
        counted = (ids != self.skipped_id).int()
        return self.positions.forward(
            counted.cumsum(1, dtype=torch.int32) * counted + self.skipped_id
        )

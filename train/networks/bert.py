"""BERT and its close relatives, in a form that runs faster than `transformers` runs them."""

import torch
from torch import Tensor, nn

from scorer.model.schema import BertSizes
from scorer.train.networks.blocks import extent_of
from scorer.train.networks.transformer import PretrainedNetwork, fused_attention

ACTIVATIONS = {
    "gelu": nn.GELU(),
    "gelu_new": nn.GELU("tanh"),
    "gelu_pytorch_tanh": nn.GELU("tanh"),
    "identity": nn.Identity(),
    "sigmoid": nn.Sigmoid(),
    "relu": nn.ReLU(),
    "tanh": nn.Tanh(),
}


class BertLayer(nn.Module):
    def __init__(self, sizes: BertSizes, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = sizes.heads, nn.Dropout(dropout)
        self.positions = sizes.positions
        self.query, self.key, self.value, self.merge = (
            nn.Linear(sizes.width, sizes.width) for _ in range(4)
        )
        self.widen, self.narrow = (
            nn.Linear(sizes.width, sizes.inner),
            nn.Linear(sizes.inner, sizes.width),
        )
        self.activation = ACTIVATIONS[sizes.activation]
        self.first_norm = nn.LayerNorm(sizes.width, sizes.epsilon)
        self.second_norm = nn.LayerNorm(sizes.width, sizes.epsilon)

    def forward(self, wanted: Tensor, states: Tensor, lengths: Tensor) -> Tensor:
        """Return the next states of the `wanted` positions, which attend to all `states`."""
        mixed = self._attend(self.query(wanted), self.key(states), self.value(states), lengths)
        wanted = self.first_norm(wanted + self.dropout(self.merge(mixed)))
        change = self.narrow(self.activation(self.widen(wanted)))
        found: Tensor = self.second_norm(wanted + self.dropout(change))
        return found

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, lengths: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            # The value that masks the padding must be finite in fp16.
            return fused_attention(
                (queries, keys, values), self.heads, self.positions, lengths, mask_filter_value=-6e4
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
    def __init__(self, sizes: BertSizes, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.skipped_id = sizes.skipped_id
        self.words = nn.Embedding(sizes.vocabulary, sizes.width)
        self.positions = nn.Embedding(sizes.positions, sizes.width)
        self.types = nn.Embedding(sizes.types, sizes.width) if sizes.types else None
        self.norm, self.dropout = nn.LayerNorm(sizes.width, sizes.epsilon), nn.Dropout(dropout)
        self.layers = nn.ModuleList(BertLayer(sizes, dropout) for _ in range(sizes.layers))
        self.pool = nn.Linear(sizes.width, sizes.width)
        self.activation = ACTIVATIONS[sizes.head_activation]
        self.output = nn.Linear(sizes.width, classes)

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

"""A BERT-style encoder with a classification head. `pretrained.py` supplies its weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from scorer.errors import first_sentence
from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer
from scorer.train.data.preparation import Stage
from scorer.train.networks.blocks import extent_of
from scorer.train.networks.network import Network
from scorer.train.networks.probe import fit_probe
from scorer.train.recipes.recipe import Recipe

TINY = 1e-6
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


class PretrainedNetwork(Network):
    """An encoder with a head. `forward` gives logits, so a task adds only its own activation."""

    batch_ids = 2**9
    prefers_gpu = True

    def start_from(self, stage: Stage) -> None:
        assert stage.base
        self.load_state_dict(self.state_dict() | dict(stage.base.weights))

    def token_states(self, ids: Tensor, lengths: Tensor, types: Tensor | None = None) -> Tensor:
        """Return the last layer's state of each token. Those of the padding mean nothing."""
        raise NotImplementedError

    def mixed_precision(self) -> torch.autocast:
        """Train in bfloat16 where the hardware has it."""
        enabled = self.training and _has_bf16(self.device)
        return torch.autocast(self.device.type, torch.bfloat16, enabled)


class Transformer(PretrainedNetwork):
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


class MeanPooled(PretrainedNetwork):
    """A head on the mean of the token states.

    Before fine-tuning, that mean says far more about a text than the first token's state does.
    The head has no dropout, because the means of different texts are very alike, and the noise of
    dropout would hide their differences.
    """

    def __init__(self, encoder: PretrainedNetwork, width: int, classes: int) -> None:
        super().__init__()
        self.encoder, self.output = encoder, nn.Linear(width, classes)

    def warm_up(self, inputs: Inputs, total_loss: Callable[[Tensor], Tensor]) -> None:
        fit_probe(self, self.output, inputs, total_loss)

    def forward(self, ids: Tensor, lengths: Tensor, types: Tensor | None = None) -> Tensor:
        states = self.encoder.token_states(ids, lengths, types)
        scores: Tensor = self.output(pooled(states, lengths, "mean"))
        return scores


def pooled(states: Tensor, lengths: Tensor, pooling: str) -> Tensor:
    """Turn each text's token states into one vector of length 1."""
    extent = extent_of(states, lengths)
    if pooling == "cls":
        vectors = states[:, 0].float()
    elif pooling == "max":
        vectors = (states + extent.penalty).amax(1)
    else:
        vectors = (states * extent.mask).sum(1) / lengths.float()[:, None]
    return vectors / ((vectors * vectors).sum(1, keepdim=True) + TINY).sqrt()


def build_transformer(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    return network_for(architecture, classes, recipe.dropout)


def network_for(
    architecture: Mapping[str, Any], classes: int, dropout: float = 0.0
) -> PretrainedNetwork:
    """Return the untrained network that a manifest's `architecture` describes."""
    if "pooling" in architecture:
        own = {name: value for name, value in architecture.items() if name != "pooling"}
        return MeanPooled(network_for(own, 2, dropout), own["width"], classes)
    if "config" not in architecture:
        return Transformer(Architecture(**architecture), classes, dropout)
    # Only this kind needs `transformers` to be installed.
    from scorer.train.networks.automodel import AutoTransformer

    try:
        return AutoTransformer(architecture["config"], classes, dropout)
    except ImportError:
        raise
    except Exception as error:  # Each family checks its own settings, and raises what it likes.
        raise ValueError(first_sentence(error)) from error


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))

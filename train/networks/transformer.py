"""What all pretrained transformers have in common. `pretrained.py` supplies their weights."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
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

    def mixed_precision(self) -> AbstractContextManager[Any]:
        return bfloat16(self.device) if self.training else nullcontext()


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
        vectors = extent.maximum(states)
    else:
        vectors = extent.mean(states)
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
    # Both implementations build on this module, and only the second needs `transformers`.
    if "config" not in architecture:
        from scorer.train.networks.bert import Architecture, Bert

        return Bert(Architecture(**architecture), classes, dropout)
    from scorer.train.networks.automodel import AutoTransformer

    try:
        return AutoTransformer(architecture["config"], classes, dropout)
    except ImportError:
        raise
    except Exception as error:  # Each family checks its own settings, and raises what it likes.
        raise ValueError(first_sentence(error)) from error


def bfloat16(device: torch.device) -> torch.autocast:
    """Multiply in bfloat16 within this block, where the hardware has it."""
    return torch.autocast(device.type, torch.bfloat16, _has_bf16(device))


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))

"""What all pretrained transformers have in common. `pretrained.py` supplies their weights."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scorer.errors import first_sentence
from scorer.model.schema import BertSizes, read_architecture
from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer
from scorer.train.data.preparation import PreparedSplit
from scorer.train.networks.blocks import Extent, extent_of
from scorer.train.networks.network import Network
from scorer.train.recipes.recipe import Recipe

TINY = 1e-6
# One attention operator holds at most this many scores for a row, unless a single head has more.
MAX_SCORES = 2**26

PROBE_STEPS = 60
PROBE_L2 = 0.1  # The penalty on features that are centered, with a mean length of 1.
PROBE_BIAS_SCALE = 0.1  # This gives the bias about the curvature that the weights have.
# Features that differ less than this would need weights so large that fine-tuning is unstable.
MIN_SPREAD = 0.5


class PretrainedNetwork(Network):
    """An encoder with a head. `forward` gives logits, so a task adds only its own activation."""

    batch_ids = 2**9
    prefers_gpu = True

    def start_from(self, split: PreparedSplit) -> None:
        assert split.base
        self.load_state_dict(self.state_dict() | dict(split.base.weights))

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
        _fit_linear_probe(self, self.output, inputs, total_loss)

    def forward(self, ids: Tensor, lengths: Tensor, types: Tensor | None = None) -> Tensor:
        states = self.encoder.token_states(ids, lengths, types)
        scores: Tensor = self.output(unit_length(pooled(states, lengths, "mean")))
        return scores


def pooled(states: Tensor, lengths: Tensor, pooling: str, skipped: int = 0) -> Tensor:
    """Turn each text's token states into one vector, leaving out its first `skipped` tokens."""
    extent = extent_of(states, lengths)
    if skipped:
        first = (lengths - 1).clamp(max=skipped)
        stop = first + 1 if pooling == "cls" else lengths
        extent = Extent(stop - first, extent_of(states, stop).mask - extent_of(states, first).mask)
    elif pooling == "cls":
        return states[:, 0].float()
    return extent.maximum(states) if pooling == "max" else extent.mean(states)


def unit_length(vectors: Tensor) -> Tensor:
    return vectors / ((vectors * vectors).sum(1, keepdim=True) + TINY).sqrt()


def fused_attention(
    projections: Sequence[Tensor],
    heads: int,
    positions: int,
    lengths: Tensor | None = None,
    bias: Tensor | None = None,
    **attributes: float,
) -> Tensor:
    """Export attention over queries, keys and values as ONNX Runtime's MultiHeadAttention.

    The operator holds length x length scores for all its heads at once, which for 12 heads and
    8,192 tokens is 3.2 GB. A model with that many `positions` gets one for each group of heads.
    """
    head_width = projections[0].shape[2] // heads
    group = max(1, MAX_SCORES // positions**2)
    results = []
    for first in range(0, heads, group):
        stop = min(heads, first + group)
        columns = slice(first * head_width, stop * head_width)
        parts = projections if group >= heads else [part[:, :, columns] for part in projections]
        own_bias = bias[:, first:stop] if bias is not None and bias.shape[1] > 1 else bias
        masks = [lengths] if bias is None else [lengths, own_bias]
        results.append(
            torch.onnx.ops.symbolic(
                "com.microsoft::MultiHeadAttention",
                [*parts, None, *masks],
                {"num_heads": stop - first, **attributes},
                dtype=parts[0].dtype,
                shape=parts[0].shape,
                version=1,
            )
        )
    return results[0] if len(results) == 1 else torch.cat(results, 2)


def build_transformer(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    return network_for(architecture, classes, recipe.dropout)


def network_for(
    architecture: Mapping[str, Any], classes: int, dropout: float = 0.0
) -> PretrainedNetwork:
    """Return the untrained network that a manifest's `architecture` describes."""
    sizes = read_architecture(dict(architecture))
    if sizes.pooling:
        encoder = network_for({**architecture, "pooling": None}, 2, dropout)
        return MeanPooled(encoder, sizes.width, classes)
    # Both implementations build on this module, and only the second needs `transformers`.
    if isinstance(sizes, BertSizes):
        from scorer.train.networks.bert import Bert

        return Bert(sizes, classes, dropout)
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


def _fit_linear_probe(
    network: Network, layer: nn.Linear, inputs: Inputs, total_loss: Callable[[Tensor], Tensor]
) -> None:
    """Fit only `layer`, the network's last, before all of it is fine-tuned (LP-FT).

    A few rows give too few steps for an output layer that starts at random.
    """
    features = _layer_inputs(network, layer, inputs)
    center = features.mean(0)
    spread = (features - center).square().sum(1).mean().sqrt().clamp(min=MIN_SPREAD)
    standardized = (features - center) / spread
    weights = torch.zeros_like(layer.weight, requires_grad=True)
    bias = torch.zeros(len(weights), device=weights.device, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weights, bias], max_iter=PROBE_STEPS, line_search_fn="strong_wolfe"
    )

    def objective() -> float:
        optimizer.zero_grad()
        scores = standardized @ weights.T + PROBE_BIAS_SCALE * bias
        total = total_loss(scores) + PROBE_L2 * weights.square().sum() / 2
        total.backward()  # type: ignore[no-untyped-call]
        return total.item()

    optimizer.step(objective)  # type: ignore[no-untyped-call]
    with torch.no_grad():
        layer.weight[:] = weights / spread
        layer.bias[:] = PROBE_BIAS_SCALE * bias - layer.weight @ center


def _layer_inputs(network: Network, layer: nn.Linear, inputs: Inputs) -> Tensor:
    """Run the network, and return one layer's input for each row."""
    found: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, arguments: found.append(arguments[0])):
        network.scores(inputs)
    rows = np.concatenate(list(network.inference_batches(inputs)))
    return torch.cat(found)[np.argsort(rows)]

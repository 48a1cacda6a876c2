"""Start a transformer's output layer as a linear probe, and only then fine-tune it (LP-FT).

A few rows give too few steps for an output layer that starts at random.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from scorer.text.inputs import Inputs
from scorer.train.networks.network import Network

STEPS = 60
L2 = 0.1  # This is the penalty on features that are centered, with a mean length of 1.
BIAS_SCALE = 0.1  # This gives the bias about the curvature that the weights have.
# Features that differ less than this would need weights so large that fine-tuning is unstable.
MIN_SPREAD = 0.5


def fit_probe(
    network: Network, layer: nn.Linear, inputs: Inputs, total_loss: Callable[[Tensor], Tensor]
) -> None:
    """Fit `layer`, the network's last, to what the rest of the network makes of the rows."""
    features = _features(network, layer, inputs)
    center = features.mean(0)
    spread = (features - center).square().sum(1).mean().sqrt().clamp(min=MIN_SPREAD)
    standardized = (features - center) / spread
    weights = torch.zeros_like(layer.weight, requires_grad=True)
    bias = torch.zeros(len(weights), device=weights.device, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, bias], max_iter=STEPS, line_search_fn="strong_wolfe")

    def objective() -> float:
        optimizer.zero_grad()
        scores = standardized @ weights.T + BIAS_SCALE * bias
        total = total_loss(scores) + L2 * weights.square().sum() / 2
        total.backward()  # type: ignore[no-untyped-call]
        return total.item()

    optimizer.step(objective)  # type: ignore[no-untyped-call]
    with torch.no_grad():
        layer.weight[:] = weights / spread
        layer.bias[:] = BIAS_SCALE * bias - layer.weight @ center


def _features(network: Network, layer: nn.Linear, inputs: Inputs) -> Tensor:
    """Return what reaches a layer from each row."""
    found: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, arguments: found.append(arguments[0])):
        network.scores(inputs)
    rows = np.concatenate(list(network.inference_batches(inputs)))
    return torch.cat(found)[np.argsort(rows)]

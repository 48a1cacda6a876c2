"""RNN, LSTM and GRU layers, in one or two directions."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from scorer.train.networks.blocks import Extent
from scorer.train.recipes.recipe import Recipe


class Cell(NamedTuple):
    layer: type[nn.RNNBase]
    gates: list[int]  # These are the numbers of PyTorch's gates, in ONNX's order.
    attributes: dict[str, Any]


CELLS = {
    "rnn": Cell(nn.RNN, [0], {}),
    "lstm": Cell(nn.LSTM, [0, 3, 1, 2], {}),
    "gru": Cell(nn.GRU, [1, 0, 2], {"linear_before_reset": 1}),
}


class Recurrent(nn.Module):
    """A recurrent layer over padded rows.

    Packed sequences train several times slower on a CPU, and do not export. Each direction is
    therefore a layer of its own, and the backward one reads each text reversed.
    """

    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.name, self.hidden = recipe.cell, recipe.hidden
        build: Any = CELLS[self.name].layer
        self.directions = nn.ModuleList(
            build(width, recipe.hidden, batch_first=True)
            for _ in range(2 if recipe.bidirectional else 1)
        )
        self.width = recipe.hidden * len(self.directions)
        for name, values in self.directions.named_parameters():
            gates = torch.split(values.data, self.hidden)
            for gate in gates:
                if "bias" in name:
                    gate.zero_()
                elif "hh" in name:
                    nn.init.orthogonal_(gate)
                else:
                    nn.init.xavier_uniform_(gate)
            if "bias_ih" in name and len(gates) > 1:
                gates[1].fill_(1)  # The forget gate (in a GRU, the update gate) starts open.

    def forward(self, states: Tensor, extent: Extent) -> Tensor:
        if torch.compiler.is_exporting():
            return self._as_onnx(states, extent.lengths)
        forward_states: Tensor = self.directions[0](states)[0]
        if len(self.directions) == 1:
            return forward_states
        texts, length = states.shape[:2]
        steps = torch.arange(length, device=states.device)
        reversed_order = (extent.lengths[:, None] - 1 - steps) % length
        reversed_order += torch.arange(texts, device=states.device)[:, None] * length

        def reverse(values: Tensor) -> Tensor:
            return (
                values.flatten(0, 1)
                .index_select(0, reversed_order.flatten())
                .view(texts, length, -1)
            )

        return torch.cat([forward_states, reverse(self.directions[1](reverse(states))[0])], 2)

    def _as_onnx(self, states: Tensor, lengths: Tensor) -> Tensor:
        """Emit the operator itself: the exporter would fix the length of a layer that it traced."""
        texts, length = states.shape[:2]
        outputs = torch.onnx.ops.symbolic(
            self.name.upper(),
            [states.transpose(0, 1), self.onnx_ih, self.onnx_hh, self.onnx_bias, lengths],
            {
                "hidden_size": self.hidden,
                "direction": "bidirectional" if len(self.directions) == 2 else "forward",
                **CELLS[self.name].attributes,
            },
            dtype=states.dtype,
            shape=[length, len(self.directions), texts, self.hidden],
        )
        return outputs.permute(2, 0, 1, 3).flatten(2)

    def arrange_for_export(self) -> None:
        """Stack the directions' weights, with their gates in ONNX's order."""

        def reordered(weights: Tensor) -> Tensor:
            gates = torch.split(weights.detach(), self.hidden)
            return torch.cat([gates[at] for at in CELLS[self.name].gates])

        def stacked(name: str) -> Tensor:
            return torch.stack([reordered(getattr(layer, name)) for layer in self.directions])

        self.onnx_ih = nn.Buffer(stacked("weight_ih_l0"))
        self.onnx_hh = nn.Buffer(stacked("weight_hh_l0"))
        self.onnx_bias = nn.Buffer(torch.cat([stacked("bias_ih_l0"), stacked("bias_hh_l0")], 1))

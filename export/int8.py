"""Rewrite a graph's matrix products in 8 bits, with a scale for each token.

ONNX Runtime's own dynamic quantizer shares one scale across a batch, so a row's result would depend
on its neighbours.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from scorer.arrays import Array

# A CPU without VNNI adds two products in 16 bits, and 2 * 255 * 64 is the most that fits.
WEIGHT_STEPS = 64
STEP, ZERO = np.float32(1 / 127), np.uint8(128)
TINY = np.float32(1e-12)


def to_int8(model: onnx.ModelProto) -> onnx.ModelProto:
    rewriter = _Rewriter(model.graph)
    for node in model.graph.node:
        rewriter.take(node)
    used = {name for node in rewriter.nodes for name in node.input}
    weights = [tensor for name, tensor in rewriter.weights.items() if name in used]
    graph = helper.make_graph(
        rewriter.nodes, model.graph.name, model.graph.input, model.graph.output, weights
    )
    kept = ("ir_version", "producer_name", "producer_version")
    return helper.make_model(
        graph, opset_imports=model.opset_import, **{name: getattr(model, name) for name in kept}
    )


class _Rewriter:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes: list[onnx.NodeProto] = []
        self._gains = {
            n.output[0]: n.input[1] for n in graph.node if n.op_type == "LayerNormalization"
        }
        self._quantized: dict[str, tuple[str, str, Array]] = {}

    def take(self, node: onnx.NodeProto) -> None:
        if node.op_type == "MatMul" and node.input[1] in self.weights:
            self._product(node.input[0], node.input[1], node.output[0])
        elif node.op_type == "Gather" and node.input[1].startswith("ids_"):
            self._look_up(node.input[0], node.input[1], node.output[0])
        else:
            self.nodes.append(node)

    def _look_up(self, table: str, ids: str, output: str) -> None:
        values, scales = _rounded(self._array(table), 127, axis=1)
        rows = self._add("Cast", self._add("Gather", values, ids), to=onnx.TensorProto.FLOAT)
        self._add("Mul", rows, self._add("Gather", scales, ids), output=output)

    def _product(self, states: str, matrix: str, output: str) -> None:
        if states not in self._quantized:
            self._quantized[states] = self._quantize(states)
        tokens, peaks, evening = self._quantized[states]
        values, scales = _rounded(self._array(matrix) * evening, WEIGHT_STEPS, axis=0)
        product = self._add(
            "MatMulIntegerToFloat", tokens, values, STEP, scales[0], ZERO, domain="com.microsoft"
        )
        self._add("Mul", product, peaks, output=output)

    def _quantize(self, states: str) -> tuple[str, str, Array]:
        """Return the tokens in 8 bits, each one's peak, and what each column was divided by."""
        evening = np.ones(1, np.float32)
        if states in self._gains:  # a few columns with large gains would use up the range
            gains = abs(self._array(self._gains[states]))
            evening = gains.clip(np.median(gains) + TINY)
            states = self._add("Mul", states, 1 / evening)
        peaks = self._add("ReduceMax", self._add("Abs", states), np.array([-1]))
        scaled = self._add("Mul", states, self._add("Reciprocal", self._add("Add", peaks, TINY)))
        return self._add("QuantizeLinear", scaled, STEP, ZERO), peaks, evening[:, None]

    def _array(self, name: str) -> Array:
        return numpy_helper.to_array(self.weights[name])

    def _add(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append a node whose inputs are names or constants, and return its output's name."""
        output = output or f"int8_{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{output}_{at}" for at, x in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.weights[name] = numpy_helper.from_array(np.asarray(value), name)
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output


def _rounded(values: Array, steps: int, axis: int) -> tuple[Array, Array]:
    scales = abs(values).max(axis, keepdims=True) / steps + TINY
    return np.rint(values / scales).astype(np.int8), scales

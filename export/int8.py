"""Rewrite a graph's matrix products in 8 bits, with a scale for each token.

ONNX Runtime's own dynamic quantizer shares one scale across a batch, so a row's result would depend
on its neighbours.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from scorer.compute.arrays import Array

WEIGHT_STEPS = 127
STEP, ZERO = np.float32(1 / 127), np.uint8(128)
# An activation's output is never below -0.17, so most of the range can go to its positive side.
ONE_SIDED = ("Gelu", "Relu")
SIDED_STEP, SIDED_ZERO, SIDED_PEAK = np.float32(1 / 223), np.uint8(32), np.float32(1.2)
EXTRA_COLUMNS = 64
TINY = np.float32(1e-12)


def to_int8(model: onnx.ModelProto, feeds: Sequence[dict[str, Array]]) -> onnx.ModelProto:
    """`feeds` are inputs on which to find the columns that hold large values."""
    rewriter = _Rewriter(model.graph, _column_peaks(model, feeds))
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


def _column_peaks(model: onnx.ModelProto, feeds: Sequence[dict[str, Array]]) -> dict[str, Array]:
    names = list(dict.fromkeys(n.input[0] for n in model.graph.node if n.op_type == "MatMul"))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    del model.graph.output[1:]
    peaks = [[abs(states).max((0, 1)) for states in session.run(names, feed)] for feed in feeds]
    return {name: np.max(found, 0) for name, *found in zip(names, *peaks, strict=True)}


class _Quantized(NamedTuple):
    tokens: str
    peaks: str  # of each token, which was divided by it
    step: np.float32
    zero: np.uint8
    columns: Array  # of the original states


class _Rewriter:
    def __init__(self, graph: onnx.GraphProto, peaks: dict[str, Array]) -> None:
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes: list[onnx.NodeProto] = []
        self._peaks, self._makers = peaks, {node.output[0]: node.op_type for node in graph.node}
        self._quantized: dict[str, _Quantized] = {}

    def take(self, node: onnx.NodeProto) -> None:
        if node.op_type == "MatMul" and node.input[1] in self.weights:
            self._product(node.input[0], node.input[1], node.output[0])
        elif node.op_type == "Gather" and node.input[1].startswith("ids_"):
            self._look_up(node.input[0], node.input[1], node.output[0])
        else:
            self.nodes.append(node)

    def _look_up(self, table: str, ids: str, output: str) -> None:
        vectors = self._array(table)
        values, scales = _rounded(vectors, abs(vectors).max(1, keepdims=True))
        rows = self._add("Cast", self._add("Gather", values, ids), to=onnx.TensorProto.FLOAT)
        self._add("Mul", rows, self._add("Gather", scales, ids), output=output)

    def _product(self, states: str, matrix: str, output: str) -> None:
        if states not in self._quantized:
            self._quantized[states] = self._quantize(states)
        tokens, peaks, step, zero, columns = self._quantized[states]
        values, scales = rounded_weights(self._array(matrix)[columns])
        product = self._add(
            "MatMulIntegerToFloat", tokens, values, step, scales, zero, domain="com.microsoft"
        )
        self._add("Mul", product, peaks, output=output)

    def _quantize(self, states: str) -> _Quantized:
        """A few columns would use up the range, so each is shared out among copies of itself."""
        copies, extra = np.ones(len(self._peaks[states]), np.float32), []
        for _ in range(EXTRA_COLUMNS):
            extra.append((self._peaks[states] / copies).argmax())
            copies[extra[-1]] += 1
        shared = self._add("Mul", states, 1 / copies)
        wider = self._add(
            "Concat", shared, self._add("Gather", shared, np.array(extra), axis=2), axis=2
        )
        if self._makers[states] in ONE_SIDED:
            sizes, step, zero, least = wider, SIDED_STEP, SIDED_ZERO, SIDED_PEAK
        else:
            sizes, step, zero, least = self._add("Abs", wider), STEP, ZERO, TINY
        peaks = self._add("Max", self._add("ReduceMax", sizes, np.array([-1])), least)
        scaled = self._add("Mul", wider, self._add("Reciprocal", peaks))
        tokens = self._add("QuantizeLinear", scaled, step, zero)
        return _Quantized(tokens, peaks, step, zero, np.append(np.arange(len(copies)), extra))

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


def rounded_weights(matrix: Array) -> tuple[Array, Array]:
    """Return 8-bit weights, and a scale for each column.

    A CPU without VNNI adds the products of two neighbouring rows in 16 bits. That holds 255 * 128,
    so the sum of their two weights must fit the range too.
    """
    sums = matrix[:-1:2] + matrix[1::2]
    return _rounded(matrix, np.maximum(abs(matrix).max(0), abs(sums).max(0)))


def _rounded(values: Array, peaks: Array) -> tuple[Array, Array]:
    scales = peaks / WEIGHT_STEPS + TINY
    return np.rint(values / scales).astype(np.int8), scales

"""Rewrite a graph's matrix products in 8 bits, so that a row's result depends on that row alone.

ONNX Runtime's own dynamic quantizer shares one scale across a batch. Here, the output of a layer
normalization has a fixed scale, since it is about as large for every token. Any other input of a
product has a scale for each token, which costs several more passes over it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from scorer.compute.arrays import Array

OPSET = 21  # From this version on, QuantizeLinear takes a scale for each token.
WEIGHT_STEPS = 127
STEPS, ZERO = 127, np.uint8(128)
# GELU and ReLU are never below -0.17, so most of the 8-bit range can go to positive values.
ONE_SIDED = ("Gelu", "Relu")
SIDED_STEPS, SIDED_ZERO, SIDED_PEAK = 223, np.uint8(32), np.float32(1.2)
# `_split_outliers` adds this many columns after a layer normalization, and after a gated product.
EXTRA_COLUMNS, GATED_COLUMNS = 16, 32
SMOOTHING = 0.75  # This is SmoothQuant's migration strength.
HEADROOM = 1.2  # A fixed scale has room for values this many times the largest in the examples.
TINY = np.float32(1e-12)


def to_int8(
    model: onnx.ModelProto, feeds: Sequence[dict[str, Array]], threads: int
) -> onnx.ModelProto:
    """`feeds` are inputs on which to measure how large the values in each column are."""
    products = _products(model.graph)
    rewriter = _Rewriter(model.graph, products, _column_peaks(model, products, feeds, threads))
    for node in model.graph.node:
        rewriter.rewrite(node)
    used = {name for node in rewriter.nodes for name in node.input}
    weights = [tensor for name, tensor in rewriter.weights.items() if name in used]
    graph = helper.make_graph(
        rewriter.nodes, model.graph.name, model.graph.input, model.graph.output, weights
    )
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    opsets |= {"": max(opsets[""], OPSET), "com.microsoft": 1}
    kept = ("ir_version", "producer_name", "producer_version")
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        **{name: getattr(model, name) for name in kept},
    )


def _products(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the MatMul nodes that multiply activations by weights, and not two constants."""
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    variables = {value.name for value in graph.input}
    products = []
    for node in graph.node:
        if variables.intersection(node.input):
            variables.update(node.output)
        if node.op_type == "MatMul" and node.input[0] in variables and node.input[1] in matrices:
            products.append(node)
    return products


def _column_peaks(
    model: onnx.ModelProto,
    products: list[onnx.NodeProto],
    feeds: Sequence[dict[str, Array]],
    threads: int,
) -> dict[str, Array]:
    """Return the largest absolute value in each column of the products' inputs."""
    names = list(dict.fromkeys(node.input[0] for node in products))
    outputs = len(model.graph.output)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    del model.graph.output[outputs:]
    peaks: dict[str, Array] = {}
    for feed in feeds:
        for name, states in zip(names, session.run(names, feed), strict=True):
            found = abs(states).reshape(-1, states.shape[-1]).max(0)
            peaks[name] = np.maximum(found, peaks.get(name, TINY))
    # Layers that share their weights, as ALBERT's do, must share their 8-bit weights too.
    uses = defaultdict(list)
    for node in products:
        uses[node.input[1]].append(node.input[0])
    for shared in uses.values():
        peaks |= dict.fromkeys(shared, np.max([peaks[name] for name in shared], 0))
    return peaks


class _Quantized(NamedTuple):
    """States in 8 bits. Column i is the original column `columns[i]`, divided by `factors[i]`."""

    values: str
    zero: np.uint8
    columns: Array
    factors: Array
    token_scales: str | None  # The name of the scales by which each token was divided, if any.


class _Rewriter:
    """Builds the int8 graph's nodes and weights from the fp32 nodes, taken in order."""

    def __init__(
        self, graph: onnx.GraphProto, products: list[onnx.NodeProto], peaks: dict[str, Array]
    ) -> None:
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes: list[onnx.NodeProto] = []
        self._peaks = peaks
        self._products = {node.output[0] for node in products}
        self._producers = {node.output[0]: node.op_type for node in graph.node}
        self._consumers = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._consumers[name].append(node)
        self._quantized: dict[str, _Quantized] = {}
        self._constants: dict[tuple[Any, ...], str] = {}
        self._fused: set[str] = set()

    def rewrite(self, node: onnx.NodeProto) -> None:
        output = node.output[0]
        if output in self._products:
            self._product(node.input[0], node.input[1], output)
        elif node.op_type == "Gather" and self._is_word_table(*node.input):
            self._look_up(node.input[0], node.input[1], output)
        elif node.op_type == "MultiHeadAttention" and len(node.input) == 5:
            self._attention(node)
        elif output not in self._fused:
            self.nodes.append(node)

    def _is_word_table(self, table: str, ids: str) -> bool:
        is_float = table in self.weights and self.weights[table].data_type == onnx.TensorProto.FLOAT
        return is_float and ids.startswith("ids_")

    def _look_up(self, table: str, ids: str, output: str) -> None:
        vectors = self._array(table)
        values, scales = _rounded(vectors, abs(vectors).max(1, keepdims=True))
        rows = self._add("Cast", self._add("Gather", values, ids), to=onnx.TensorProto.FLOAT)
        self._add("Mul", rows, self._add("Gather", scales, ids), output=output)

    def _attention(self, node: onnx.NodeProto) -> None:
        """Leave the lengths out when no row is padded, which lets the CPU use flash attention."""
        keys, lengths = node.input[1], node.input[4]
        shortest = self._add("Cast", self._add("ReduceMin", lengths), to=onnx.TensorProto.INT64)
        is_padded = self._add("Less", shortest, self._add("Shape", keys, start=1, end=2))
        branches = {}
        for branch, inputs in (("then_branch", node.input), ("else_branch", node.input[:3])):
            name = f"{node.output[0]}_{branch}"
            attention = helper.make_node(node.op_type, inputs, [name], domain=node.domain)
            attention.attribute.extend(node.attribute)
            result = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            branches[branch] = helper.make_graph([attention], name, [], [result])
        self._add("If", is_padded, output=node.output[0], **branches)

    def _product(self, states: str, matrix: str, output: str) -> None:
        if states not in self._quantized:
            is_normalized = self._producers[states] == "LayerNormalization"
            quantize = self._with_fixed_scale if is_normalized else self._with_token_scales
            self._quantized[states] = quantize(states)
        values, zero, columns, factors, token_scales = self._quantized[states]
        weights, scales = rounded_weights(self._array(matrix)[columns] * factors[:, None])
        inputs = [values, weights, np.float32(1), scales, zero]
        if token_scales:
            product = self._add("MatMulIntegerToFloat", *inputs, domain="com.microsoft")
            self._add("Mul", product, token_scales, output=output)
            return
        if biased := self._bias_after(output, len(scales)):
            bias, output = biased
            inputs += ["", bias]
            self._fused.add(output)
        self._add("MatMulIntegerToFloat", *inputs, output=output, domain="com.microsoft")

    def _bias_after(self, product: str, width: int) -> tuple[str, str] | None:
        """If a product is only added to a bias, return the names of the bias and of the sum."""
        consumer, *others = self._consumers[product]
        if others or consumer.op_type != "Add":
            return None
        bias = self.weights.get(consumer.input[1])
        return (bias.name, consumer.output[0]) if bias and list(bias.dims) == [width] else None

    def _with_fixed_scale(self, states: str) -> _Quantized:
        """SmoothQuant: part of the spread between the columns is moved into the weights."""
        copies, extra = _split_outliers(self._peaks[states], EXTRA_COLUMNS)
        peaks = self._peaks[states] / copies
        limits = HEADROOM * peaks.max() * (peaks / peaks.max()) ** SMOOTHING
        steps = limits / STEPS
        scaled = self._add("Mul", states, 1 / (steps * copies))
        values = self._widened(self._add("QuantizeLinear", scaled, np.float32(1), ZERO), extra)
        columns = np.append(np.arange(len(copies)), extra)
        return _Quantized(values, ZERO, columns, steps[columns], None)

    def _with_token_scales(self, states: str) -> _Quantized:
        """Quantize states with a scale for each token, which the graph computes as it runs.

        Outliers are split only after a gated activation, because other states gain nothing by it.
        """
        producer = self._producers[states]
        copies, extra = _split_outliers(
            self._peaks[states], GATED_COLUMNS if producer == "Mul" else 0
        )
        shared = self._add("Mul", states, 1 / copies) if len(extra) else states
        if producer in ONE_SIDED:
            sizes, steps, zero, least = shared, SIDED_STEPS, SIDED_ZERO, SIDED_PEAK
        else:
            sizes, steps, zero, least = self._add("Abs", shared), STEPS, ZERO, TINY
        peaks = self._add("Max", self._add("ReduceMax", sizes, np.array([-1])), least)
        scales = self._add("Mul", peaks, np.float32(1 / steps))
        zeros = self._add("Expand", zero, self._add("Shape", scales))
        values = self._add("QuantizeLinear", shared, scales, zeros, axis=-1, block_size=len(copies))
        columns = np.append(np.arange(len(copies)), extra)
        factors = np.ones(len(columns), np.float32)
        return _Quantized(self._widened(values, extra), zero, columns, factors, scales)

    def _widened(self, values: str, extra: Array) -> str:
        """Append the copies of the split columns."""
        if not len(extra):
            return values
        return self._add("Concat", values, self._add("Gather", values, extra, axis=-1), axis=-1)

    def _array(self, name: str) -> Array:
        return numpy_helper.to_array(self.weights[name])

    def _add(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append a node whose inputs are names or constants, and return its output's name."""
        output = output or f"int8_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._constant(np.asarray(x)) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, values: Array) -> str:
        """Equal constants are stored once."""
        key = (values.dtype, values.shape, values.tobytes())
        if key not in self._constants:
            name = self._constants[key] = f"int8_constant_{len(self._constants)}"
            self.weights[name] = numpy_helper.from_array(values, name)
        return self._constants[key]


def _split_outliers(peaks: Array, count: int) -> tuple[Array, Array]:
    """Outlier channel splitting: a column that would use up the range is shared among copies.

    Return how many copies each column has, and the column that each extra one is a copy of.
    """
    copies = np.ones(len(peaks), np.float32)
    extra = np.empty(count, np.int64)
    for at in range(count):
        extra[at] = (peaks / copies).argmax()
        copies[extra[at]] += 1
    return copies, extra


def rounded_weights(matrix: Array) -> tuple[Array, Array]:
    """Return 8-bit weights, and a scale for each column.

    A CPU without VNNI adds the products of two neighbouring rows in 16 bits, which overflow above
    255 * 128. So the sum of those two rows' weights must also be within the range of int8.
    """
    sums = matrix[:-1:2] + matrix[1::2]
    return _rounded(matrix, np.maximum(abs(matrix).max(0), abs(sums).max(0)))


def _rounded(values: Array, peaks: Array) -> tuple[Array, Array]:
    scales = peaks / WEIGHT_STEPS + TINY
    return np.rint(values / scales).astype(np.int8), scales

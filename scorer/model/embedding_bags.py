"""Give a CPU session the one operator that ONNX lacks: a weighted sum of a table's rows.

PyTorch calls it an embedding bag. A model file spells it as MatMul(weights, Gather(table, ids)), so
ONNX Runtime copies every row before it adds them up, which takes three times as long. As a CPU
session opens, those nodes are cut out of the graph, and their result becomes an input. The table
stays in the file's own bytes, which also spares the two copies that ONNX Runtime would make of it.
"""

from typing import NamedTuple

import numpy as np

from scorer.compute.arrays import Array, read_only
from scorer.compute.kernels import inlined, kernel
from scorer.model.graph import Node, initializers, nodes
from scorer.model.protobuf import (
    FLOAT32,
    GRAPH_INITIALIZER,
    GRAPH_INPUT,
    GRAPH_NODE,
    INT8,
    MODEL_GRAPH,
    MODEL_METADATA,
    TENSOR_DATA,
    TENSOR_DIMENSION,
    TENSOR_ELEMENT,
    TYPE_ELEMENT,
    TYPE_TENSOR,
    VALUE_NAME,
    VALUE_TYPE,
    Content,
    Fields,
    graph_of,
    read_fields,
    write_fields,
)

TABLE_TYPES = {INT8: "i1", FLOAT32: "<f4"}
UNIT_SCALE, ZERO_BYTE, ONE_BYTE = np.array(1, "<f4").tobytes(), b"\0", b"\1"


class EmbeddingBag(NamedTuple):
    table: Array
    ids: str  # These three are the names of inputs of the graph.
    weights: str | None  # Without weights, each id counts once.
    result: str

    def sums(self, feed: dict[str, Array]) -> Array:
        """Return what the MatMul would, whose shape is [texts, 1, columns]."""
        ids = feed[self.ids]
        weights = feed[self.weights] if self.weights else np.ones(ids.shape, np.uint8)
        sums = np.zeros((len(ids), 1, self.table.shape[1]), np.float32)
        _add_rows(self.table, ids, weights, sums)
        return sums


def without_embedding_bags(content: Content) -> tuple[bytes, list[EmbeddingBag]]:
    """Return a model that takes the results of its embedding bags as inputs, and those bags."""
    graph = read_fields(graph_of(content))
    tensors, all_nodes = initializers(graph), nodes(graph)
    producers = {name: node for node in all_nodes for name in node.outputs}
    bags: list[EmbeddingBag] = []
    replaced: set[Node] = set()
    for node in all_nodes:
        if node.operator == "MatMul" and (match := _match(node, producers, tensors)):
            bags.append(match[0])
            replaced.update(match[1])
    if not bags:
        return bytes(content), []

    stored_nodes = zip(all_nodes, graph[GRAPH_NODE], strict=True)
    graph[GRAPH_NODE] = [stored for node, stored in stored_nodes if node not in replaced]
    used = {name for node in all_nodes if node not in replaced for name in node.inputs}
    unused = {name for node in replaced for name in node.inputs} - used
    stored_tensors = zip(tensors, graph[GRAPH_INITIALIZER], strict=True)
    graph[GRAPH_INITIALIZER] = [stored for name, stored in stored_tensors if name not in unused]
    graph[GRAPH_INPUT] += [_float_input(bag.result) for bag in bags]
    model = read_fields(memoryview(content))
    return write_fields(model | {MODEL_GRAPH: [write_fields(graph)], MODEL_METADATA: []}), bags


def _match(
    product: Node, producers: dict[str, Node], tensors: dict[str, Fields]
) -> tuple[EmbeddingBag, list[Node]] | None:
    """If a MatMul is an embedding bag, return the bag and all the nodes that spell it."""
    spelling = [product]

    def step_back(name: str, operator: str, *constants: bytes) -> tuple[str, ...] | None:
        """Return the inputs of the node that gives `name`, if it has this operator.

        `constants` are the values that its inputs must have, from the second one on.
        """
        node = producers.get(name)
        if node is None or node.operator != operator:
            return None
        if constants and not _are_constants(node.inputs[1:], constants, tensors):
            return None
        spelling.append(node)
        return node.inputs

    def before_conversion(name: str) -> str:
        inputs = step_back(name, "DequantizeLinear", UNIT_SCALE, ZERO_BYTE)
        return inputs[0] if inputs else name

    unsqueezed = step_back(before_conversion(product.inputs[0]), "Unsqueeze")
    gathered = step_back(before_conversion(product.inputs[1]), "Gather")
    if not (unsqueezed and gathered):
        return None
    table_name, ids = gathered
    tensor = tensors.get(table_name)
    if not (tensor and tensor[TENSOR_ELEMENT][0] in TABLE_TYPES and ids.startswith("ids_")):
        return None
    weights: str | None = unsqueezed[0]
    if weights != ids.replace("ids_", "counts_"):
        expanded = step_back(unsqueezed[0], "Expand")
        if not (expanded and _are_constants(expanded[:1], (ONE_BYTE,), tensors)):
            return None
        weights = None
    values = read_only(tensor[TENSOR_DATA][0]).view(TABLE_TYPES[tensor[TENSOR_ELEMENT][0]])
    rows, columns = tensor[TENSOR_DIMENSION]
    table = np.require(values.reshape(rows, columns), requirements=["ALIGNED"])
    return EmbeddingBag(table, ids, weights, product.outputs[0]), spelling


def _are_constants(
    names: tuple[str, ...], values: tuple[bytes, ...], tensors: dict[str, Fields]
) -> bool:
    found = [tensors[name][TENSOR_DATA] if name in tensors else None for name in names]
    return found == [[value] for value in values]


def _float_input(name: str) -> bytes:
    """Describe an input of any shape."""
    kind = write_fields({TYPE_TENSOR: [write_fields({TYPE_ELEMENT: [FLOAT32]})]})
    return write_fields({VALUE_NAME: [name.encode()], VALUE_TYPE: [kind]})


@inlined
def _term(table: Array, ids: Array, weights: Array, at: int) -> tuple[Array, np.float32]:
    """Return an id's row and its weight. Past the last id, the weight is 0."""
    inside = np.uintp(min(at, len(ids) - 1))
    return table[np.uint32(ids[inside])], np.float32(weights[inside] * (at < len(ids)))


@kernel
def _add_rows(table: Array, ids: Array, weights: Array, sums: Array) -> None:
    """Add four rows in each pass over a text's sums, which is twice as fast as one."""
    for text in range(len(ids)):
        own_ids, own_weights, total = ids[text], weights[text], sums[text, 0]
        for at in range(0, len(own_ids), 4):
            row_0, weight_0 = _term(table, own_ids, own_weights, at)
            row_1, weight_1 = _term(table, own_ids, own_weights, at + 1)
            row_2, weight_2 = _term(table, own_ids, own_weights, at + 2)
            row_3, weight_3 = _term(table, own_ids, own_weights, at + 3)
            for column in range(len(total)):
                first_two = weight_0 * row_0[column] + weight_1 * row_1[column]
                last_two = weight_2 * row_2[column] + weight_3 * row_3[column]
                total[column] += first_two + last_two

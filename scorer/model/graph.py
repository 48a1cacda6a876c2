"""Read the outline of an ONNX graph, and check it against the manifest.

The protobuf is read here because importing the `onnx` package would cost 0.2 s at each start.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from scorer.compute.varints import read_varint
from scorer.errors import require
from scorer.model.manifest import Manifest
from scorer.text.inputs import embedded_name
from scorer.text.overlap import FEATURES
from scorer.text.tokenizer import Tokenizer

# These are the numbers that onnx.proto gives to fields and to element types.
GRAPH_NODE, GRAPH_INITIALIZER, GRAPH_INPUT, GRAPH_OUTPUT = 1, 5, 11, 12
NODE_INPUT, NODE_OUTPUT, NODE_OPERATOR = 1, 2, 4
TENSOR_DIMENSION, TENSOR_NAME, TENSOR_DATA = 1, 8, 9
VALUE_NAME, VALUE_TYPE, TYPE_TENSOR, TYPE_ELEMENT, TYPE_SHAPE = 1, 2, 1, 1, 2
SHAPE_DIMENSION, DIMENSION_SIZE = 1, 1
FLOAT32, UINT8, INT32 = 1, 2, 6
VARINT, LENGTH_DELIMITED = 0, 2

Fields = dict[int, list[Any]]


class TensorType(NamedTuple):
    element: int
    shape: list[int | None]  # None is a dimension of any size.


def read_fields(message: memoryview) -> Fields:
    """Return the values of a protobuf message's fields by number, without copying any."""
    fields: Fields = defaultdict(list)
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at)
        number, at = read_varint(message, at)
        if tag & 7 == VARINT:
            fields[tag >> 3].append(number)
        elif tag & 7 == LENGTH_DELIMITED and at + number <= len(message):
            fields[tag >> 3].append(message[at : at + number])
            at += number
        else:
            raise ValueError("it is not an ONNX model")
    return fields


def initializers(graph: Fields) -> dict[str, Fields]:
    tensors = map(read_fields, graph[GRAPH_INITIALIZER])
    return {str(tensor[TENSOR_NAME][0], "utf-8"): tensor for tensor in tensors}


def check_graph(graph: Fields, manifest: Manifest) -> None:
    """Raise a ValueError unless the graph takes and gives what the manifest describes."""
    require(
        _tensor_types(graph[GRAPH_INPUT]) == _expected_inputs(manifest.tokenizer),
        "the graph's inputs are not those of the tokenizer",
    )
    output = _tensor_types(graph[GRAPH_OUTPUT]).get("probabilities")
    # The exporter cannot always infer the number of classes, so every result is checked as well.
    shapes = ([None, len(manifest.labels)], [None, None])
    require(
        output is not None and output.element == FLOAT32 and output.shape in shapes,
        f"the graph does not give a probability for each of the {len(manifest.labels)} labels",
    )
    tensors = initializers(graph)
    sizes = {f"ids_{k}": s.encoder.size for k, s in enumerate(manifest.tokenizer.streams)}
    for name, size in zip(manifest.embeddings, sizes.values(), strict=False):
        fits = name in tensors and tensors[name][TENSOR_DIMENSION][:1] == [size]
        require(fits, "embeddings does not name the graph's tables of word vectors")
    if embedded := manifest.tokenizer.embedded:
        sizes |= {embedded_name(f"ids_{k}"): embedded.encoder.size for k in embedded.columns}
    for node in map(read_fields, graph[GRAPH_NODE]):
        operator = node[NODE_OPERATOR][0]
        if operator not in (b"Reshape", b"Gather", b"GatherElements"):
            continue
        first, second = (str(name, "utf-8") for name in node[NODE_INPUT])
        if operator == b"Reshape":
            if first in sizes:  # Reshaped ids are still ids.
                sizes[str(node[NODE_OUTPUT][0], "utf-8")] = sizes[first]
        elif first in tensors and second in sizes:
            rows = tensors[first][TENSOR_DIMENSION][0]
            require(sizes[second] <= rows, "the vocabulary is larger than the graph's table")


def _expected_inputs(tokenizer: Tokenizer) -> dict[str, TensorType]:
    matrix, vector = TensorType(INT32, [None, None]), TensorType(INT32, [None])
    inputs = {}
    for k, stream in enumerate(tokenizer.streams):
        inputs[f"ids_{k}"] = matrix
        inputs[f"lengths_{k}"] = vector
        if stream.has_counts:
            inputs[f"counts_{k}"] = TensorType(UINT8, [None, None])
        if tokenizer.separate_columns:
            inputs[f"rows_{k}"] = vector
    if tokenizer.joiner and tokenizer.joiner.has_types:
        inputs["types_0"] = matrix
    if tokenizer.overlap:
        inputs["features"] = TensorType(FLOAT32, [None, FEATURES])
    if tokenizer.of_embedded:
        own = _expected_inputs(tokenizer.of_embedded)
        inputs |= {embedded_name(name): kind for name, kind in own.items()}
    return inputs


def _tensor_types(values: list[memoryview]) -> dict[str, TensorType]:
    types = {}
    for value in map(read_fields, values):
        tensor = read_fields(read_fields(value[VALUE_TYPE][0])[TYPE_TENSOR][0])
        dimensions = map(read_fields, read_fields(tensor[TYPE_SHAPE][0])[SHAPE_DIMENSION])
        shape = [next(iter(dimension[DIMENSION_SIZE]), None) for dimension in dimensions]
        types[str(value[VALUE_NAME][0], "utf-8")] = TensorType(tensor[TYPE_ELEMENT][0], shape)
    return types

"""Read the outline of an ONNX graph: check it against the manifest, and find its weights."""

from typing import NamedTuple

from scorer.errors import require
from scorer.model.manifest import Manifest
from scorer.model.protobuf import (
    DIMENSION_SIZE,
    FLOAT32,
    GRAPH_INITIALIZER,
    GRAPH_INPUT,
    GRAPH_NODE,
    GRAPH_OUTPUT,
    INT32,
    NODE_INPUT,
    NODE_OPERATOR,
    NODE_OUTPUT,
    SHAPE_DIMENSION,
    TENSOR_DATA,
    TENSOR_DIMENSION,
    TENSOR_ELEMENT,
    TENSOR_NAME,
    TYPE_ELEMENT,
    TYPE_SHAPE,
    TYPE_TENSOR,
    UINT8,
    VALUE_NAME,
    VALUE_TYPE,
    Content,
    Fields,
    graph_of,
    read_fields,
)
from scorer.text.fasttext import FastTextEncoder
from scorer.text.inputs import embedded_name
from scorer.text.overlap import FEATURES
from scorer.text.tokenizer import Tokenizer

# A table is large if it has this many bytes, and makes up this share of its graph.
LARGE_TABLE_BYTES, LARGE_TABLE_SHARE = 2**26, 0.9


class TensorType(NamedTuple):
    element: int
    shape: list[int | None]  # None is a dimension of any size.


class Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def nodes(graph: Fields) -> list[Node]:
    def names(stored: list[memoryview]) -> tuple[str, ...]:
        return tuple(str(name, "utf-8") for name in stored)

    return [
        Node(
            str(node[NODE_OPERATOR][0], "utf-8"), names(node[NODE_INPUT]), names(node[NODE_OUTPUT])
        )
        for node in map(read_fields, graph[GRAPH_NODE])
    ]


def initializers(graph: Fields) -> dict[str, Fields]:
    tensors = map(read_fields, graph[GRAPH_INITIALIZER])
    return {str(tensor[TENSOR_NAME][0], "utf-8"): tensor for tensor in tensors}


def has_large_table(content: Content) -> bool:
    """Say whether one float32 table makes up most of a graph, as in an imported fastText model."""
    if len(content) < LARGE_TABLE_BYTES:
        return False
    graph = graph_of(content)
    largest = max(read_fields(graph)[GRAPH_INITIALIZER], key=len)
    tensor = read_fields(largest)
    is_raw_floats = tensor[TENSOR_ELEMENT] == [FLOAT32] and bool(tensor[TENSOR_DATA])
    return is_raw_floats and len(largest) >= LARGE_TABLE_SHARE * len(graph)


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
    # Every table that the graph indexes with ids must have a row for each id of the vocabulary.
    sizes = {f"ids_{k}": s.encoder.size for k, s in enumerate(manifest.tokenizer.streams)}
    for name, size in zip(manifest.embeddings, sizes.values(), strict=False):
        fits = name in tensors and tensors[name][TENSOR_DIMENSION][:1] == [size]
        require(fits, "embeddings does not name the graph's tables of word vectors")
    if embedded := manifest.tokenizer.embedded:
        sizes |= {embedded_name(f"ids_{k}"): embedded.encoder.size for k in embedded.columns}
    for operator, inputs, outputs in nodes(graph):
        if operator not in ("Reshape", "Gather", "GatherElements"):
            continue
        first, second = inputs
        if operator == "Reshape":
            if first in sizes:  # Reshaped ids are still ids.
                sizes[outputs[0]] = sizes[first]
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
        if isinstance(stream.encoder, FastTextEncoder):
            inputs[f"counts_{k}"] = TensorType(FLOAT32, [None, None])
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

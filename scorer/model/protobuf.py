"""Read and write the protobuf messages of an ONNX file, without copying its weights.

This is done here because importing the `onnx` package would cost 0.2 s at each start.
"""

from collections import defaultdict
from typing import Any

from scorer.compute.varints import read_varint, write_varint

# These are the numbers that onnx.proto gives to fields and to element types.
MODEL_GRAPH, MODEL_METADATA = 7, 14
GRAPH_NODE, GRAPH_INITIALIZER, GRAPH_INPUT, GRAPH_OUTPUT = 1, 5, 11, 12
NODE_INPUT, NODE_OUTPUT, NODE_OPERATOR = 1, 2, 4
TENSOR_DIMENSION, TENSOR_ELEMENT, TENSOR_NAME, TENSOR_DATA = 1, 2, 8, 9
VALUE_NAME, VALUE_TYPE, TYPE_TENSOR, TYPE_ELEMENT, TYPE_SHAPE = 1, 2, 1, 1, 2
SHAPE_DIMENSION, DIMENSION_SIZE = 1, 1
FLOAT32, UINT8, INT8, INT32 = 1, 2, 3, 6
VARINT, LENGTH_DELIMITED = 0, 2

Fields = dict[int, list[Any]]
# The bytes of a model file. To avoid copies, a file with a large table is a bytearray when it is
# exported, and a view of a NumPy array when it is read.
Content = bytes | bytearray | memoryview
CACHE_LINE = 64  # A large table starts at a multiple of this, in the file and in memory.


def read_fields(message: memoryview) -> Fields:
    """Return the values of a message's fields by number: integers, and views of its bytes."""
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


def write_fields(fields: Fields) -> bytes:
    """Do the reverse of `read_fields`."""
    message = bytearray()
    for number, values in fields.items():
        for value in values:
            if isinstance(value, int):
                write_varint(message, number << 3 | VARINT)
                write_varint(message, value)
            else:
                message += field_header(number, len(value))
                message += value
    return bytes(message)


def field_header(number: int, size: int) -> bytes:
    """Return what precedes the `size` bytes of a field."""
    header = bytearray()
    write_varint(header, number << 3 | LENGTH_DELIMITED)
    write_varint(header, size)
    return bytes(header)


def graph_of(content: Content) -> memoryview:
    graph: memoryview = read_fields(memoryview(content))[MODEL_GRAPH][0]
    return graph

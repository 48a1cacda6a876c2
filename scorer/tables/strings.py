"""Build arrays of strings without making a Python object of each."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import Array, from_strings, string_array, to_arrow


def cut_out(data: bytes, bounds: Array) -> pa.Array:
    """Return the strings that pairs of a start and a stop mark."""
    if not len(bounds):
        return from_strings([])
    with_gaps = string_array(data, bounds.ravel())
    return with_gaps.take(to_arrow(np.arange(0, bounds.size, 2)))


@lru_cache(maxsize=1024)
def literal(text: str) -> pa.Scalar:
    return from_strings([text])[0]


def concatenate(*parts: pa.Array | str) -> pa.Array:
    """Join strings row by row. A null adds nothing."""
    values = [literal(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*values, literal(""), null_handling="replace")


def joined_bytes(*parts: pa.Array | str) -> pa.Buffer:
    """Join strings row by row, and then the rows."""
    lines = concatenate(*parts)
    _, offsets, data = lines.buffers()
    return data[: np.frombuffer(offsets, np.int64)[len(lines)]]


def string_array_like(original: pa.Array, data: Array, offsets: Array) -> pa.Array:
    """Wrap bytes as strings that are null where `original` is."""
    strings = string_array(data[: offsets[-1]], offsets)
    if not original.null_count:
        return strings
    validity = original.is_valid().buffers()[1]
    return pa.Array.from_buffers(strings.type, len(strings), [validity, *strings.buffers()[1:]])

"""Take one field out of a column of JSON objects."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, codes_of
from scorer.errors import ScoreError
from scorer.tables.columns import NESTED_TEXT
from scorer.tables.jsonl import syntax
from scorer.tables.jsonl.values import copy_values
from scorer.tables.kinds import NESTED, NULL

ABSENT = -1  # This stands in for the kind of a value whose key is not there.


def field_values(column: pa.ChunkedArray, keys: list[str], name: str, as_json: bool) -> pa.Array:
    """Follow `keys` down from each object. The value is null where they lead nowhere."""
    data, bounds, kinds = _locate(column, keys)
    bounds[kinds == NULL] = 0
    if as_json:
        return copy_values(data, bounds, as_json=True).cast(pa.string()).cast(pa.json_())
    if (kinds == NESTED).any():
        raise ScoreError(f"The field {name!r} {NESTED_TEXT}")
    return copy_values(data, bounds, as_json=False).cast(pa.string())


def has_field(column: pa.ChunkedArray, keys: list[str]) -> bool:
    _, _, kinds = _locate(column, keys)
    return bool((kinds != ABSENT).any())


def has_nested_value(column: pa.ChunkedArray, keys: list[str]) -> bool:
    _, _, kinds = _locate(column, keys)
    return bool((kinds == NESTED).any())


def _locate(column: pa.ChunkedArray, keys: list[str]) -> tuple[Array, Array, Array]:
    """Return the column's bytes, where each row's value lies in them, and its kind."""
    data, starts, stops = byte_ranges(column.combine_chunks().storage.cast(pa.large_string()))
    bounds = np.stack([starts, stops], axis=1)
    kinds = np.full(len(bounds), ABSENT)
    for key in keys:
        members = syntax.find_members(data, bounds)
        found = copy_values(data, members.keys, as_json=False).dictionary_encode()
        is_wanted = np.array([name == key for name in found.dictionary.to_pylist()], bool)
        chosen = is_wanted[codes_of(found)] if len(found) else np.zeros(0, bool)
        rows = np.flatnonzero(members.well_formed)[members.rows[chosen]]
        bounds = np.zeros_like(bounds)
        bounds[rows] = members.values[chosen]
        kinds = np.full(len(bounds), ABSENT)
        kinds[rows] = members.kinds[chosen]
    return data, bounds, kinds

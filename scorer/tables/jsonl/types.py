"""Column types for JSON Lines that lose nothing, and exact parsing where Arrow's would.

Arrow's parser turns a 20-digit id into a float, and stops when a key changes type.
"""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from scorer.tables.reader import UNTYPED

# What a key's values can be. A long integer is one that a float would round.
BOOLEAN, INTEGER, LONG, HUGE, FLOAT, STRING, NESTED = range(7)


class Number(str):
    """A number as it was written."""


def _constant(name: str) -> Number | None:
    return None if name == "NaN" else Number(name)  # Python writes NaN for a missing text


parse = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=_constant).decode


def kind_of(value: Any) -> int:
    if isinstance(value, Number):
        if not value.lstrip("-").isdigit():
            return FLOAT
        size = abs(int(value[:22]))
        return INTEGER if size <= 2**53 else LONG if size < 2**63 else HUGE
    return {bool: BOOLEAN, str: STRING}.get(type(value), NESTED)


def field_for(name: str, kinds: set[int]) -> pa.Field:
    if NESTED in kinds:
        return pa.field(name, pa.json_())
    for allowed, kind in (
        ({STRING}, pa.string()),
        ({BOOLEAN}, pa.bool_()),
        ({INTEGER, LONG}, pa.int64()),
        ({INTEGER, FLOAT}, pa.float64()),
    ):
        if kinds <= allowed:
            return pa.field(name, kind)
    return pa.field(name, pa.string(), metadata=UNTYPED)


def dump(value: Any) -> str:
    if isinstance(value, Number):
        return value
    if isinstance(value, dict):
        return "{" + ",".join(f"{dump(key)}:{dump(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dump, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def column(values: Iterable[Any], field: pa.Field) -> pa.Array:
    def text(value: Any) -> bytes:
        bare = isinstance(value, str) and field.type != pa.json_()
        # Half of a surrogate pair has no UTF-8 form, so it stays an escape.
        return (value if bare else dump(value)).encode(errors="backslashreplace")

    texts = pa.array([None if value is None else text(value) for value in values], pa.string())
    return texts.cast(field.type)

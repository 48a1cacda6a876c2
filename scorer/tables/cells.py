"""Any Arrow column as CSV cells or JSON values."""

import base64
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.errors import ScoreError
from scorer.tables.columns import is_string
from scorer.tables.lines import concatenate, contains_any, literal

JSON_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
JSON_SPECIAL = np.isin(np.arange(256), [*range(32), *b'\\"'])
RARE_CONTROLS = np.isin(np.arange(256), [code for code in range(32) if code not in b"\n\r\t"])


def csv_cells(column: pa.ChunkedArray, name: str, delimiter: str) -> pa.Array:
    """Quote only the cells that need it. An empty string is quoted, to tell it from a null."""
    values = _plain(column)
    texts = _texts(values, name)
    if _is_bare(values.type):
        return texts
    special = np.zeros(256, bool)
    special[list(f'"\r\n{delimiter}'.encode())] = True
    if not contains_any(texts, special) and pc.min(pc.binary_length(texts)).as_py():
        return texts
    needed = pc.match_substring_regex(texts, rf'["\r\n\x{ord(delimiter):02x}]|^$')
    return pc.if_else(needed, concatenate('"', pc.replace_substring(texts, '"', '""'), '"'), texts)


def json_values(column: pa.ChunkedArray, name: str) -> pa.Array:
    values = _plain(column)
    texts = _texts(values, name)
    present = pc.is_finite(values) if pa.types.is_floating(values.type) else values.is_valid()
    if not (_is_bare(values.type) or pa.types.is_nested(values.type) or values.type == pa.json_()):
        texts = _json_strings(texts)
    return pc.coalesce(pc.if_else(present, texts, literal("null")), literal("null"))


def plain_values(column: pa.ChunkedArray, name: str) -> list[Any]:
    """Return numbers and booleans as they are, and anything else as text."""
    values = _plain(column)
    if values.type == pa.float32():  # so that 0.1 does not become 0.10000000149
        values = values.cast(pa.string()).cast(pa.float64())
    bare = _is_bare(values.type) and not pa.types.is_decimal(values.type)
    return list((values if bare else _texts(values, name)).to_pylist())


def _json_strings(texts: pa.Array) -> pa.Array:
    if contains_any(texts, JSON_SPECIAL):
        if contains_any(texts, RARE_CONTROLS):
            return _dumped(texts)
        for character, escape in JSON_ESCAPES.items():
            texts = pc.replace_substring(texts, character, escape)
    return concatenate('"', texts, '"')


def _plain(column: pa.ChunkedArray) -> pa.Array:
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def _is_bare(kind: pa.DataType) -> bool:
    types = pa.types
    return any(
        test(kind)
        for test in (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    )


def _texts(values: pa.Array, name: str) -> pa.Array:
    """Write values as text. Nested ones become JSON."""
    try:
        if pa.types.is_nested(values.type):
            return _dumped(values)
        if values.type == pa.uuid():
            return pa.array([v and str(v) for v in values.to_pylist()], pa.large_string())
        if pa.types.is_fixed_size_binary(values.type):
            raise UnicodeError
        texts = getattr(values, "storage", values).cast(pa.large_string())
        if is_string(values.type):
            texts.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError, OverflowError):
        raise ScoreError(
            f"The column {name!r} holds {values.type} values that cannot be written as text; "
            "write Parquet, or leave the column out with --keep."
        ) from None
    return texts


def _dumped(values: pa.Array) -> pa.Array:
    dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    texts = [None if value is None else dumps(_jsonable(value)) for value in values.to_pylist()]
    return pa.array(texts, pa.large_string())


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)

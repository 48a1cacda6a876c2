"""Text columns from the lists, pandas objects and Arrow data that callers hold."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from scorer.errors import ScoreError
from scorer.model.manifest import Manifest
from scorer.tables.columns import as_text, find_texts, string_columns

SOURCE = "The table"
BYTES = pa.large_binary()


def text_columns(data: Any, asked: Sequence[str], manifest: Manifest) -> list[pa.Array]:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        frame = (
            data if all(type(name) is str for name in data.columns) else data.rename(columns=str)
        )
        kind = pandas.api.types.infer_dtype

        def strings() -> list[str]:
            return [name for name in frame if kind(frame[name]) in ("string", "categorical")]

        names = find_texts(list(frame), asked, manifest.text_columns, SOURCE, strings)
        return [_column(frame[name], name) for name in names]
    if isinstance(data, dict) or hasattr(data, "schema"):
        try:
            table = pa.table(data)
        except (TypeError, pa.ArrowException) as error:
            raise ScoreError(f"The data is not a table ({error}); give its text column.") from error
        names = find_texts(
            table.column_names,
            asked,
            manifest.text_columns,
            SOURCE,
            lambda: string_columns(table.schema),
        )
        return [as_text(table[name], name) for name in names]
    listed_pairs = isinstance(data, list) and any(isinstance(row, tuple | list) for row in data[:1])
    if len(manifest.columns) == 2 or (listed_pairs and 2 in manifest.widths):
        pairs = list(data)
        kinds = set(map(type, pairs))
        if not all(issubclass(kind, tuple | list) for kind in kinds) or set(map(len, pairs)) - {2}:
            raise ScoreError("This model scores pairs; give a list of (text, text), or a table.")
        return [_column([pair[k] for pair in pairs], "data") for k in range(2)]
    return [_column([data] if isinstance(data, str | bytes) else data, "data")]


def _column(values: Any, name: str) -> pa.Array:
    if type(values) is list and values and type(values[0]) is str:
        with suppress(pa.ArrowException, UnicodeEncodeError):  # naming the type halves the time
            return pa.array(values, BYTES, from_pandas=True)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = values if hasattr(values, "__len__") else list(values)
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, UnicodeEncodeError, OverflowError):
            values = pa.array([_bytes(value, name) for value in values], pa.large_binary())
    return as_text(values, name)


def _bytes(value: Any, name: str) -> bytes | None:
    """Read one of a mix of values, as a spreadsheet's column of texts and numbers has."""
    if isinstance(value, str | int | float) and value == value:
        return str(value).encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return value
    if pa.scalar(value, from_pandas=True).is_valid:
        raise ScoreError(f"{name!r} holds a {type(value).__name__}; give texts as str.")
    return None

"""Text columns from the lists, pandas objects and Arrow data that callers hold."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.errors import ScoreError, first_sentence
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
        return [text_column(frame[name], name) for name in names]
    if type(data) is not list:
        data = as_arrow(data)
    if isinstance(data, pa.Table):
        table = data
        names = find_texts(
            table.column_names,
            asked,
            manifest.text_columns,
            SOURCE,
            lambda: string_columns(table.schema),
        )
        return [as_text(table[name], name) for name in names]
    width = len(manifest.columns)
    if isinstance(data, list) and data and isinstance(data[0], tuple | list):
        width = len(data[0]) if len(data[0]) in manifest.widths else width
    if width > 1:
        rows = list(data)
        are_sequences = all(issubclass(kind, tuple | list) for kind in set(map(type, rows)))
        if not are_sequences or set(map(len, rows)) - {width}:
            what = "pairs" if width == 2 else f"rows of {width} texts"
            example = ", ".join(["text"] * width)
            raise ScoreError(f"This model scores {what}; give a list of ({example}), or a table.")
        return [text_column([row[side] for row in rows], "data") for side in range(width)]
    return [text_column([data] if isinstance(data, str | bytes) else data, "data")]


def as_arrow(data: Any) -> Any:
    """Read a table or a column of any library that can give Arrow data. Return other data as it is.

    A pandas series is left alone, because it may hold a mix of types that Arrow would refuse.
    """
    pandas = sys.modules.get("pandas")
    if isinstance(data, pa.Table | pa.ChunkedArray) or (pandas and isinstance(data, pandas.Series)):
        return data
    try:
        if hasattr(type(data), "__arrow_c_stream__"):
            stream = pa.chunked_array(data)
            if not pa.types.is_struct(stream.type):
                return stream
            return pa.Table.from_arrays(stream.flatten(), schema=pa.schema(stream.type.fields))
        return pa.table(data) if isinstance(data, dict) or hasattr(data, "schema") else data
    except (TypeError, pa.ArrowException) as error:
        cause = first_sentence(error)
        raise ScoreError(f"The data is not a table ({cause}); give its text column.") from error


def with_index_of(data: Any, results: pa.Table) -> pa.Table:
    """Make `results.to_pandas()` give the index of a pandas frame or series.

    Arrow keeps a range in the schema's metadata. Any other index has to travel as columns.
    """
    pandas = sys.modules.get("pandas")
    if not pandas or not isinstance(data, pandas.DataFrame | pandas.Series):
        return results
    index = data.index
    metadata: dict[str, Any] = {"column_indexes": [], "columns": []}
    if (steps := _as_range(index)) is not None:
        if steps == range(len(index)) and index.name is None:
            return results
        bounds = {"start": steps.start, "stop": steps.stop, "step": steps.step}
        metadata["index_columns"] = [{"kind": "range", "name": index.name, **bounds}]
    else:
        levels = _index_levels(index)
        described = levels.schema.pandas_metadata
        metadata["index_columns"] = described["index_columns"]
        for column, name in zip(described["columns"], index.names, strict=True):
            metadata["columns"].append(column | {"name": name})
        for field, values in zip(levels.schema, levels.columns, strict=True):
            results = results.append_column(field, values)
    return results.replace_schema_metadata({"pandas": json.dumps(metadata, default=str)})


def _as_range(index: Any) -> range | None:
    """Return an index of evenly spaced whole numbers as a range."""
    if isinstance(index, sys.modules["pandas"].RangeIndex):
        return range(index.start, index.stop, index.step)
    if index.dtype != np.int64 or not len(index):
        return None
    values = index.to_numpy()
    first, last = int(values[0]), int(values[-1])
    step = int(values[1]) - first if len(values) > 1 else 1
    evenly = step != 0 and abs(step) < 2**32 and (np.diff(values) == step).all()
    return range(first, last + step, step) if evenly else None


def _index_levels(index: Any) -> pa.Table:
    """Convert an index without its names, since one of them could be a result column's."""
    unnamed = index.set_names([None] * index.nlevels)
    frame = sys.modules["pandas"].DataFrame(index=unnamed)
    with suppress(pa.ArrowException, TypeError, OverflowError):
        levels = pa.Table.from_pandas(frame, preserve_index=True)
        if not any(pa.types.is_nested(field.type) for field in levels.schema):
            return levels
    raise ScoreError(
        "The index holds values that Arrow cannot keep, such as tuples or a mix of types, so the "
        "results would not line up with it; call reset_index() first."
    )


def text_column(values: Any, name: str) -> pa.Array:
    if type(values) is list and values and type(values[0]) is str:
        with suppress(pa.ArrowException, UnicodeEncodeError):  # Naming the type halves the time.
            return pa.array(values, BYTES, from_pandas=True)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = values if hasattr(values, "__len__") else list(values)
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, UnicodeEncodeError, OverflowError):
            values = pa.array([_bytes(value, name) for value in values], pa.large_binary())
    if pa.types.is_nested(values.type):
        raise ScoreError(f"{name!r} holds lists or dicts, not text; give each text as a str.")
    return as_text(values, name)


def _bytes(value: Any, name: str) -> bytes | None:
    """Read one of a mix of values, as a spreadsheet's column of texts and numbers has."""
    if isinstance(value, str | int | float) and value == value:
        return str(value).encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return value
    if not _is_missing(value):
        raise ScoreError(f"{name!r} holds a {type(value).__name__}; give texts as str.")
    return None


def _is_missing(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple | set):
        return False
    try:
        return not pa.scalar(value, from_pandas=True).is_valid
    except (pa.ArrowException, TypeError):
        return False

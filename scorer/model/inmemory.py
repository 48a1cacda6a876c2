"""Text columns from the lists, pandas objects and Arrow data that callers hold."""

import json
import struct
import sys
import warnings
from collections.abc import Iterable, Mapping, Sized
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from scorer.errors import ScoreError, first_sentence
from scorer.model.manifest import Manifest
from scorer.tables.columns import as_text, find_texts, matching, splits, string_columns
from scorer.tables.nested import nested_column

SOURCE = "The table"
BYTES = pa.large_binary()
ColumnNames: TypeAlias = str | int | Iterable[str | int] | None


def text_columns(data: Any, text: ColumnNames, manifest: Manifest) -> list[pa.Array]:
    """Return a model's text columns from a table, or from a sequence with an item for each row."""
    asked = _names(text)
    if type(data) is not list:
        if _is_pandas(data, "DataFrame"):
            return _frame_columns(data, asked, manifest)
        data = as_arrow(data)
        if isinstance(data, pa.Table):
            return _table_columns(data, asked, manifest)
        data = _as_rows(data)
    if asked:
        warnings.warn("`text` has no effect, because the data is not a table.", stacklevel=4)
    return _row_columns(data, manifest)


def _names(text: ColumnNames) -> list[str]:
    if text is None:
        return []
    return [str(text)] if isinstance(text, str | int) else list(map(str, text))


def _is_pandas(data: Any, *kinds: str) -> bool:
    """Test the class of some data without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and any(isinstance(data, getattr(pandas, kind)) for kind in kinds)


def _table_columns(table: pa.Table, asked: list[str], manifest: Manifest) -> list[pa.Array]:
    nested = _nested_fields(table, table.column_names, asked or manifest.columns)
    strings = partial(string_columns, table.schema)
    available = [*table.column_names, *nested]
    names = find_texts(available, asked, manifest.text_columns, SOURCE, strings)
    return [as_text(nested[name] if name in nested else table[name], name) for name in names]


def _frame_columns(frame: Any, asked: list[str], manifest: Manifest) -> list[pa.Array]:
    if not all(type(name) is str for name in frame.columns):
        frame = frame.rename(columns=str)
    infer_dtype = sys.modules["pandas"].api.types.infer_dtype

    def strings() -> list[str]:
        return [name for name in frame if infer_dtype(frame[name]) in ("string", "categorical")]

    nested = _nested_fields(frame, list(frame), asked or manifest.columns)
    names = find_texts([*frame, *nested], asked, manifest.text_columns, SOURCE, strings)
    return [text_column(nested[name] if name in nested else frame[name], name) for name in names]


def _nested_fields(table: Any, columns: list[str], wanted: list[str]) -> dict[str, Any]:
    """Return the values of the dotted names, such as `review.body`, in a table or a frame."""
    found = {}
    for dotted in wanted:
        if "." not in dotted or matching(columns, dotted):
            continue
        parents = {name: table[name] for name, _ in splits(columns, dotted)}
        if (values := nested_column(as_arrow(parents), dotted)) is not None:
            found[dotted] = values
    return found


def _as_rows(data: Any) -> Any:
    """Return data that is not a table as a sequence with an item for each row."""
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.shape[1] == 1:
        return data[:, 0].tolist()
    if isinstance(data, np.ndarray) and data.ndim != 1:
        data = data.tolist()
    if isinstance(data, str | bytes):
        return [data]
    if isinstance(data, Sized):
        return data
    if isinstance(data, Iterable):
        return list(data)
    raise ScoreError(
        f"The data has no rows ({type(data).__name__}); give a list of texts or a table, or use "
        "`scorer.run` for a file."
    )


def _row_columns(rows: Any, manifest: Manifest) -> list[pa.Array]:
    """A row is one text, or a tuple of them for a model of several columns."""
    width = len(manifest.columns)
    if isinstance(rows, (list, tuple)) and rows and isinstance(rows[0], (list, tuple)):
        width = len(rows[0]) if len(rows[0]) in manifest.widths else width
    if width == 1:
        return [text_column(rows, "data")]
    rows = list(rows)
    are_sequences = all(issubclass(kind, tuple | list) for kind in set(map(type, rows)))
    if not are_sequences or set(map(len, rows)) - {width}:
        what = "pairs" if width == 2 else f"rows of {width} texts"
        example = ", ".join(["text"] * width)
        raise ScoreError(f"This model scores {what}; give a list of ({example}), or a table.")
    return [text_column([row[side] for row in rows], "data") for side in range(width)]


def as_arrow(data: Any) -> Any:
    """Read a table or a column of any library that can give Arrow data. Return other data as it is.

    A pandas series is left alone, because it may hold a mix of types that Arrow would refuse.
    """
    if isinstance(data, pa.Table | pa.ChunkedArray) or _is_pandas(data, "Series"):
        return data
    try:
        if hasattr(type(data), "__arrow_c_stream__"):
            stream = pa.chunked_array(data)
            if not pa.types.is_struct(stream.type):
                return stream
            # A chunked array has no room for the metadata of the stream's schema.
            metadata = getattr(getattr(data, "schema", None), "metadata", None)
            schema = pa.schema(stream.type.fields, metadata if isinstance(metadata, dict) else None)
            return pa.Table.from_arrays(stream.flatten(), schema=schema)
        if isinstance(data, Mapping):
            return _table_of_columns(data)
    except (TypeError, UnicodeError, OverflowError, pa.ArrowException) as error:
        cause = first_sentence(error)
        raise ScoreError(f"The data is not a table ({cause}); give its text column.") from error
    if hasattr(type(data), "schema"):
        raise ScoreError(f"The data is lazy ({type(data).__name__}); collect its rows first.")
    return data


def _table_of_columns(columns: Mapping[Any, Any]) -> pa.Table:
    """Arrow iterates over whatever it is given, so it would make rows of characters or of keys."""
    for name, values in columns.items():
        if isinstance(values, str | bytes):
            raise ScoreError("The dict holds a single text; give each column as a list.")
        if isinstance(values, Mapping | set | frozenset):
            raise ScoreError(
                f"The dict's item {name!r} is a {type(values).__name__}; give each column as a "
                "list, as pandas' to_dict('list') does."
            )
    return pa.table(dict(columns))


def with_index_of(data: Any, results: pa.Table) -> pa.Table:
    """Make `results.to_pandas()` give the index of a pandas frame or series.

    Arrow keeps a range in the schema's metadata. Any other index has to travel as columns.
    """
    if not _is_pandas(data, "DataFrame", "Series"):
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
        if len(values) == 1:  # This takes half as long as `pa.array`.
            data = values[0].encode(errors="surrogatepass")
            buffers = [None, pa.py_buffer(struct.pack("qq", 0, len(data))), pa.py_buffer(data)]
            return pa.Array.from_buffers(BYTES, 1, buffers)
        try:
            return pa.array(values, BYTES, from_pandas=True)  # Naming the type halves the time.
        except (pa.ArrowException, UnicodeEncodeError):
            pass
    if isinstance(values, Mapping):
        raise ScoreError(f"{name!r} is a dict, not a column of texts; give its values as a list.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        values = values.astype(object)  # Arrow would end such a text at its first NUL.
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = values if hasattr(values, "__len__") else list(values)
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, UnicodeEncodeError, OverflowError, LookupError):
            values = pa.array([_bytes(value, name) for value in values], BYTES)
    if pa.types.is_nested(values.type):
        raise ScoreError(f"{name!r} holds lists or dicts, not text; give each text as a str.")
    return as_text(values, name)


def _bytes(value: Any, name: str) -> bytes | None:
    """Convert one value of a column of mixed types, such as a spreadsheet's texts and numbers."""
    if isinstance(value, str | Real) and value == value:  # Only NaN differs from itself.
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

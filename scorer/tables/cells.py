"""Any Arrow column as CSV cells or JSON values, with nothing rounded or cut off."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import byte_ranges, from_strings, offsets_of, to_arrow
from scorer.errors import ScoreError
from scorer.tables.columns import BINARY_TYPES, is_string
from scorer.tables.quoting import csv_quoting, json_quoting, quoted
from scorer.tables.strings import concatenate, literal

NEVER_IN_NUMBERS = ",;|\t"
# A spreadsheet takes a CSV cell that starts like this for a formula, unless the cell is a number.
FORMULA_START = r"(?s)^\s*[=+\-@]."
SIGNED_NUMBER = r"^\s*[+-][.,]?\d[\d.,]*([eE][+-]?\d+)?%?\s*$"


def csv_cells(column: pa.ChunkedArray, name: str, delimiter: str) -> pa.Array:
    """Quote only the cells that need it. An empty string is quoted, to tell it from a null."""
    kind, texts = typed_texts(column, name)
    if _is_unquoted(kind) and delimiter in NEVER_IN_NUMBERS:
        return texts
    return quoted(texts, csv_quoting(delimiter))


def escape_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before each text or column name that a spreadsheet would run as a formula.

    It changes values, so it is only for CSV that is written for people to open.
    """
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind, texts = typed_texts(column, name)
        columns.append(column if _is_unquoted(kind) else _escaped_texts(texts))
    names = _escaped_texts(from_strings(table.column_names))
    return pa.Table.from_arrays(columns, names.to_pylist())


def _escaped_texts(texts: pa.Array) -> pa.Array:
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, FORMULA_START),
        pc.match_substring_regex(texts, SIGNED_NUMBER),
    )
    return pc.if_else(is_formula, concatenate("'", texts), texts)


def json_members(names: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> list[pa.Array | str]:
    """Return the keys and values that, joined row by row, make the members of a JSON object."""
    values = []
    for name, column in zip(names, columns, strict=True):
        with _naming_the_column(name, column.type):
            values.append(_json(plain_values(column)))
    return _with_keys(names, values)


def json_values(column: pa.ChunkedArray, name: str) -> pa.Array:
    """Return a column of the JSON type with the same values."""
    with _naming_the_column(name, column.type):
        values = plain_values(column)
        texts = pc.if_else(
            values.is_valid(), _json(values), pa.nulls(len(values), pa.large_string())
        )
    return texts.cast(pa.string()).cast(pa.json_())


def typed_texts(column: pa.ChunkedArray, name: str) -> tuple[pa.DataType, pa.Array]:
    """Return the type of a column's values, and the values as text."""
    with _naming_the_column(name, column.type):
        values = plain_values(column)
        return values.type, _texts(values)


@contextmanager
def _naming_the_column(name: str, kind: pa.DataType) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError, RecursionError):
        raise ScoreError(
            f"The column {name!r} holds {str(kind)[:200]} values that cannot be written as text; "
            "write Parquet, or leave the column out with --keep."
        ) from None


def plain_values(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one array, without the encodings and extension types that do not show in text."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        entries = plain_values(values.dictionary)
        # Polars' categories are string views, from which Arrow cannot take.
        if entries.type == pa.string_view():
            entries = entries.cast(pa.large_string())
        return entries.take(values.indices)
    if isinstance(values.type, pa.Bool8Type):
        return values.storage.cast(pa.bool_())
    if isinstance(values, pa.ExtensionArray) and not isinstance(
        values.type, pa.JsonType | pa.UuidType
    ):
        return plain_values(values.storage)
    return values


def _is_unquoted(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_boolean(kind)
    )


def _texts(values: pa.Array) -> pa.Array:
    """Write values as text. Nested ones become JSON, and a null stays a null."""
    if pa.types.is_nested(values.type):
        is_struct = pa.types.is_struct(values.type)
        texts = _json_objects(values) if is_struct else _json_arrays(values)
        return pc.if_else(values.is_valid(), texts, pa.nulls(len(texts), texts.type))
    if isinstance(values.type, pa.UuidType):
        texts = from_strings([str(value) for value in values.to_pylist()])
        return pc.if_else(values.is_valid(), texts, pa.nulls(len(texts), texts.type))
    if pa.types.is_fixed_size_binary(values.type):
        raise UnicodeError
    if isinstance(values.type, pa.JsonType):
        values = values.storage
    texts = values.cast(pa.large_string())
    if is_string(values.type):
        texts.validate(full=True)
    return texts


def _json(values: pa.Array) -> pa.Array:
    """Write each value as JSON on one line. JSON has no NaN or infinity, so they become null."""
    texts = _texts(values)
    if isinstance(values.type, pa.JsonType):
        texts = _compact_json(texts)
    elif not (_is_unquoted(values.type) or pa.types.is_nested(values.type)):
        texts = quoted(texts, json_quoting())
    if pa.types.is_floating(values.type):
        is_present = pc.is_finite(
            values.cast(pa.float32()) if values.type == pa.float16() else values
        )
    else:
        is_present = values.is_valid()
    if is_present.true_count == len(values):
        return texts
    return pc.if_else(pc.coalesce(is_present, values.is_valid()), texts, literal("null"))


def _inner_json(values: pa.Array) -> pa.Array:
    """Write the values inside a nested column. Bytes become Base64, and decimals strings."""
    values = plain_values(values)
    if values.type in BINARY_TYPES or pa.types.is_fixed_size_binary(values.type):
        encoded = [base64.b64encode(value or b"").decode() for value in values.to_pylist()]
        texts = from_strings(encoded)
    elif pa.types.is_decimal(values.type):
        texts = _texts(values)
    else:
        return _json(values)
    return pc.if_else(values.is_valid(), concatenate('"', texts, '"'), literal("null"))


def _json_objects(structs: pa.StructArray) -> pa.Array:
    names = [field.name for field in structs.type]
    if not names:
        return pa.repeat(literal("{}"), len(structs))
    values = [_inner_json(field) for field in structs.flatten()]
    return concatenate("{", *_with_keys(names, values), "}")


def _json_arrays(lists: pa.Array) -> pa.Array:
    """Write any kind of list. A map is a list of pairs, since its keys need not be strings."""
    if pa.types.is_map(lists.type):
        lists = lists.cast(pa.list_(lists.values.type))
        keys, values = lists.flatten().flatten()
        items = concatenate("[", _inner_json(keys), ",", _inner_json(values), "]")
    else:
        items = _inner_json(pc.list_flatten(lists))
    zero = to_arrow(np.zeros(1, np.int64))[0]
    lengths = pc.coalesce(pc.list_value_length(lists).cast(pa.int64()), zero)
    offsets = to_arrow(offsets_of(np.from_dlpack(lengths)))
    grouped = pa.LargeListArray.from_arrays(offsets, items)
    return concatenate("[", pc.binary_join(grouped, literal(",")), "]")


def _with_keys(names: Sequence[str], values: Sequence[pa.Array]) -> list[pa.Array | str]:
    parts: list[pa.Array | str] = []
    for name, value in zip(names, values, strict=True):
        comma = "," if parts else ""
        parts += [f"{comma}{json.dumps(name, ensure_ascii=False)}:", value]
    return parts


def _compact_json(texts: pa.Array) -> pa.Array:
    """Put JSON texts on one line each. A text that is not JSON after all becomes a string."""
    # Only this rare type needs the parser, so other output does not wait for its import.
    from scorer.tables.jsonl.syntax import find_members
    from scorer.tables.jsonl.values import copy_values

    # A text is one JSON value if this makes it an object with exactly one member.
    data, starts, stops = byte_ranges(concatenate('{"":', texts, "}"))
    members = find_members(data, np.column_stack([starts, stops]))
    row_of_member = np.flatnonzero(members.well_formed)[members.rows]
    is_json = np.bincount(row_of_member, minlength=len(texts)) == 1
    bounds = np.zeros((len(texts), 2), np.int64)
    bounds[is_json] = members.values[is_json[row_of_member]]
    compact = copy_values(data, bounds, as_json=True)
    if compact.null_count == texts.null_count:
        return compact
    return pc.coalesce(compact, quoted(texts, json_quoting()))

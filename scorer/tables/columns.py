"""Find the columns that a user means, and turn them into text."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, offsets_of, string_array, to_arrow
from scorer.errors import ScoreError, UsageError, listing

log = logging.getLogger(__name__)

STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())
BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
NESTED_TEXT = (
    "holds a JSON object or list, not text; name a column of strings with --text, or a field "
    "inside one, as in review.body. "
    "From pandas, write to_json(orient='records', lines=True)."
)
SENTENCE_MARKS = r"[.!]$|[\u3001\u3002\uff01\uff0c]"


class TextColumns(NamedTuple):
    """The text columns that a model expects."""

    names: list[str]  # The columns that it was trained on.
    widths: set[int]  # How many texts a row may have.
    any_column: bool  # If a file lacks those names, whether to use its only text columns.


def name_key(name: str) -> str:
    """Normalize a name, so that `Review Text` and `review_text ` are equal."""
    return "".join(name.casefold().replace("_", " ").split())


def matching(names: Sequence[str], wanted: str) -> list[str]:
    """Return the names that equal `wanted`, or else those that do after `name_key`."""
    exact = [name for name in names if name == wanted]
    wanted_key = name_key(wanted)
    return exact or [name for name in names if name_key(name) == wanted_key]


def splits(names: Sequence[str], dotted: str) -> Iterator[tuple[str, str]]:
    """Yield each name that a dotted one starts with, and the rest. A name may hold dots itself."""
    for at, character in enumerate(dotted):
        if character == "." and len(found := matching(names, dotted[:at])) == 1:
            yield found[0], dotted[at + 1 :]


def distinct_names(names: Sequence[str]) -> list[str]:
    """Number the uses of a repeated name: `Labels_1`, `Labels_2`.

    The first is numbered too, and so is any other spelling, so that an option which names `Labels`
    does not pick one of them by chance.
    """
    numbers = {name_key(name): count(1) for name, uses in Counter(names).items() if uses > 1}
    if not numbers:
        return list(names)
    taken = {name.casefold() for name in names}
    distinct = []
    for name in names:
        new_name = name
        while name_key(name) in numbers and new_name.casefold() in taken:
            new_name = f"{name}_{next(numbers[name_key(name)])}"
        taken.add(new_name.casefold())
        distinct.append(new_name)
    return distinct


def find_column(names: Sequence[str], wanted: str, option: str, source: str) -> str:
    """Return a column's name as the data spells it."""
    found = matching(names, wanted)
    if len(found) > 1:
        raise ScoreError(
            f"{source} has {len(found)} columns that {wanted!r} could mean ({listing(found)}); "
            f"rename one, or give {option} the exact name."
        )
    if not found:
        raise ScoreError(
            f"{source} has no column {wanted!r}; choose from {listing(names)} with {option}"
            f"{header_hint(names)}."
        )
    return found[0]


def find_texts(
    names: Sequence[str],
    asked: Sequence[str],
    expected: TextColumns,
    source: str,
    strings: Callable[[], list[str]],
    has_header_line: bool = False,
) -> list[str]:
    """Return the columns to score. `strings` lists those that could hold text.

    `has_header_line` says that the names are a file's first line, which might be a row instead.
    """
    if asked and len(asked) not in expected.widths:
        raise UsageError(
            f"The model reads {len(expected.names)} text column(s), but --text names "
            f"{len(asked)}; give it once for each."
        )
    if asked or not expected.any_column or all(matching(names, n) for n in expected.names):
        return [find_column(names, name, "--text", source) for name in asked or expected.names]
    candidates = strings()
    if len(candidates) != len(expected.names) or (has_header_line and header_hint(names)):
        raise ScoreError(
            f"{source} has no column {listing(expected.names)}; choose from "
            f"{listing(candidates or names)} with --text{header_hint(names)}."
        )
    if has_header_line and len(names) == 1:
        log.info("%s: took %r for the column's name, not for a row.", source, names[0])
    return candidates


def header_hint(names: Sequence[str]) -> str:
    """Suggest --no-header if a column's name reads like a number or a sentence."""
    for name in map(str.strip, names):
        most_words = 3 if len(names) > 1 else 1
        is_wordy = len(name.split()) > most_words
        is_number = name.replace(".", "").isdigit()
        if is_wordy or is_number or re.search(SENTENCE_MARKS, name):
            return ", or pass --no-header if that is a row of data"
    return ""


def is_string(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in STRING_TYPES or kind in BINARY_TYPES


def take_rows(table: pa.Table, rows: Array) -> pa.Table:
    """Return some rows, which are in ascending order, of a table with columns of any type."""
    columns = []
    for column in table.columns:
        try:
            columns.append(column.take(to_arrow(rows)))
        except pa.ArrowNotImplementedError:  # Arrow cannot take from string views, at any depth.
            runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
            slices = [column.slice(run[0], len(run)) for run in runs]
            columns.append(pa.concat_arrays([chunk for part in slices for chunk in part.chunks]))
    return pa.Table.from_arrays(columns, schema=table.schema)


def with_wide_indices(kind: pa.DataType) -> pa.DataType:
    """Give every dictionary in a type 32-bit indices, so that the categories of many parts fit."""
    if pa.types.is_dictionary(kind):
        index_type = kind.index_type if kind.index_type.bit_width >= 32 else pa.int32()
        return pa.dictionary(index_type, kind.value_type, kind.ordered)
    fields = [kind.field(at) for at in range(kind.num_fields)]
    return with_fields(kind, [field.with_type(with_wide_indices(field.type)) for field in fields])


def with_fields(kind: pa.DataType, fields: list[pa.Field]) -> pa.DataType:
    """Return a struct, list or map type with other fields inside. Any other type stays as it is."""
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type.fields, keys_sorted=kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(*fields)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(*fields, kind.list_size)
    return pa.list_(*fields) if pa.types.is_list(kind) else kind


def string_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if is_string(field.type)]


def as_text(column: pa.Array | pa.ChunkedArray, name: str) -> pa.Array:
    """Return a column as one plain array of bytes. A number reads as it would in a CSV file."""
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks != 1:
            return pa.chunked_array(
                [as_text(chunk, name).cast(pa.large_binary()) for chunk in column.chunks],
                pa.large_binary(),
            ).combine_chunks()
        column = column.chunk(0)
    if column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return column
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary, name).cast(pa.large_binary()).take(column.indices)
    if isinstance(column.type, pa.JsonType):
        return _json_as_text(column.storage, name)
    if pa.types.is_floating(column.type):
        # NaN is how pandas says that there is no text.
        import pyarrow.compute as pc  # Columns of text do not wait for this import.

        column = pc.if_else(column.is_nan(), pa.nulls(len(column), column.type), column)
    try:
        return column.cast(pa.large_binary() if is_string(column.type) else pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise ScoreError(
            f"The column {name!r} holds {column.type}, not text; name another column, or a "
            "field inside a struct, as in review.body."
        ) from None


def _json_as_text(values: pa.Array, name: str) -> pa.Array:
    """Read JSON values as the JSON Lines reader does: strings lose their quotes and escapes."""
    texts: list[bytes | None] = []
    for value in values.cast(pa.large_binary()).to_pylist():
        text = b"null" if value is None else value.strip()
        if text.startswith((b"{", b"[")):
            raise ScoreError(f"The column {name!r} {NESTED_TEXT}")
        if text.startswith(b'"'):
            try:
                texts.append(json.loads(text).encode(errors="backslashreplace"))
            except ValueError:
                raise ScoreError(f"The column {name!r} holds invalid JSON; repair it.") from None
        else:
            texts.append(None if text == b"null" else text)
    data = b"".join(text or b"" for text in texts)
    offsets = offsets_of(np.array([len(text or b"") for text in texts], np.int64))
    is_present = np.array([text is not None for text in texts], bool)
    strings = string_array(data, offsets).view(pa.large_binary())
    return strings.take(to_arrow(np.arange(len(texts)), is_present))

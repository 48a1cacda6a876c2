"""Texts with their labels, for `score train` and `score eval`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from scorer.arrays import Array
from scorer.columns import as_text, find_column
from scorer.errors import ScoreError
from scorer.labels import Label, label_key
from scorer.tables.reader import UNTYPED, Reader


@dataclass(frozen=True)
class Labelled:
    columns: list[str]
    label_column: str
    texts: list[pa.Array]
    values: list[Label]  # the distinct labels, as they were typed
    codes: Array  # each row's position in `values`, or -1 if it has no label
    type: pa.DataType | None  # None if the file does not say
    extras: dict[str, pa.Array]  # further columns as text, by the option that named them


def read_labelled(reader: Reader, texts: Sequence[str], label: str, **extras: str) -> Labelled:
    source = str(reader.path)
    label = find_column(reader.names, label, "--label", source)
    if label in texts:
        raise ScoreError(f"The column {label!r} cannot be both --text and --label.")
    extras = {key: find_column(reader.names, n, f"--{key}", source) for key, n in extras.items()}
    label_field = reader.schema.field(label)
    others = [name for name in (*texts, *extras.values()) if name != label]
    table = reader.read(pa.schema([*reader.text_schema(others), label_field]))

    labels = table[label].combine_chunks()
    kind = labels.type.value_type if pa.types.is_dictionary(labels.type) else labels.type
    if pa.types.is_nested(kind) or kind == pa.json_():
        raise ScoreError(f"The column {label!r} holds nested values; give each row one label.")
    if not (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_())):
        labels, kind = as_text(labels, label), pa.string()
    distinct = labels.cast(kind).dictionary_encode()
    values = distinct.dictionary.to_pylist()
    labelled = np.array([*(bool(label_key(value)) for value in values), False])
    codes = _codes(distinct)
    return Labelled(
        list(texts),
        label,
        [as_text(table[name], name) for name in texts],
        values,
        np.where(labelled[codes], codes, -1),
        None if label_field.metadata == UNTYPED else kind,
        {key: as_text(table[name], name) for key, name in extras.items()},
    )


def identities(values: pa.Array) -> Array:
    """Number values so that equal ones share a number. Each null stands alone."""
    codes = _codes(values.dictionary_encode())
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def _codes(encoded: pa.DictionaryArray) -> Array:
    return np.from_dlpack(encoded.indices.fill_null(-1)).astype(np.int64)

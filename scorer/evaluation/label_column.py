"""Gather a column of labels from batches whose files may type it differently."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import Array, codes_of, to_arrow
from scorer.errors import ScoreError
from scorer.model.labels import Label, label_key
from scorer.tables.columns import as_text
from scorer.tables.kinds import UNTYPED

NO_LABEL = -1  # Hugging Face's `ClassLabel` uses this number too.
JSON_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def has_class_labels(metadata: dict[bytes, bytes], name: str) -> bool:
    """Tell whether Hugging Face's metadata calls a column, or its list's items, a `ClassLabel`."""
    try:
        feature = json.loads(metadata[b"huggingface"])["info"]["features"][name]
        if isinstance(feature, list):
            [feature] = feature
        return bool(feature.get("feature", feature)["_type"] == "ClassLabel")
    except (KeyError, ValueError, TypeError, AttributeError):
        return False


class LabelColumn:
    def __init__(self) -> None:
        self.values: list[Label] = []  # The distinct labels, in the order of their first use.
        self._positions: dict[tuple[type, Label], int] = {}
        self._codes = [np.zeros(0, np.int64)]
        self._types: set[pa.DataType | None] = set()

    @property
    def codes(self) -> Array:
        return np.concatenate(self._codes)

    @property
    def type(self) -> pa.DataType | None:
        """The labels' type, or None if it must be guessed from how they are written."""
        if len(self._types) == 1:
            return next(iter(self._types))
        if self._types and all(kind and pa.types.is_integer(kind) for kind in self._types):
            return pa.int64()
        return None

    def append(self, column: pa.ChunkedArray, field: pa.Field, is_class_label: bool) -> None:
        labels = _out_of_lists(column.combine_chunks(), field.name)
        is_json = isinstance(labels.type, pa.JsonType)
        distinct = _distinct(labels.storage if is_json else labels, field.name)
        values = distinct.dictionary.to_pylist()
        if is_json:
            values = [_out_of_json(value, field.name) for value in values]
        positions = []
        for value in values:
            if not label_key(value) or (is_class_label and value == NO_LABEL):
                positions.append(NO_LABEL)
                continue
            positions.append(self._position(value))
            kind = JSON_TYPES[type(value)] if is_json else distinct.dictionary.type
            self._types.add(None if field.metadata == UNTYPED else kind)
        self._codes.append(np.array([*positions, NO_LABEL])[codes_of(distinct)])

    def _position(self, value: Label) -> int:
        # The type is part of the key, because Python takes True for 1.
        position = self._positions.setdefault((type(value), value), len(self.values))
        if position == len(self.values):
            self.values.append(value)
        return position


def _distinct(labels: pa.Array, name: str) -> pa.DictionaryArray:
    kind = labels.type.value_type if pa.types.is_dictionary(labels.type) else labels.type
    if not (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_())):
        labels = as_text(labels, name).cast(pa.binary())
        kind = pa.string()
    try:
        return labels.cast(kind).dictionary_encode()
    except pa.ArrowInvalid:
        raise ScoreError(f"The labels in {name!r} are not UTF-8 text; check --label.") from None


def _out_of_lists(labels: pa.Array, name: str) -> pa.Array:
    """Take each label out of a list of one. An empty list is no label."""
    if isinstance(labels, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        labels = labels.cast(pa.large_list(labels.type.value_type))
        lengths = pc.list_value_length(labels).fill_null(0).to_numpy()
        if (lengths > 1).any():
            raise _several(name)
        has_label = lengths == 1
        labels = labels.flatten().take(to_arrow(np.maximum(has_label.cumsum() - 1, 0), has_label))
    if pa.types.is_nested(labels.type):
        raise _nested(name)
    return labels


def _out_of_json(text: str, name: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise _nested(name) from None
    if isinstance(value, list):
        if len(value) > 1:
            raise _several(name)
        value = value[0] if value else None
    if isinstance(value, list | dict):
        raise _nested(name)
    return value


def _several(name: str) -> ScoreError:
    return ScoreError(f"A row of {name!r} has several labels; give each row one label.")


def _nested(name: str) -> ScoreError:
    return ScoreError(
        f"The column {name!r} holds nested values; give each row one label, or name a field "
        f"inside, as in --label {name}.name."
    )

"""Gather a column of labels from batches whose files may type it differently."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import codes_of
from scorer.errors import ScoreError
from scorer.evaluation.label_forms import EMPTY, Column
from scorer.model.labels import label_key
from scorer.tables.cells import json_values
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
        self._values: list[Any] = []  # The distinct labels, in the order of their first use.
        self._positions: dict[str, int] = {}
        self._codes = [np.zeros(0, np.int64)]
        self._types: set[pa.DataType | None] = set()

    def finish(self, name: str) -> Column:
        return Column(name, self._values, np.concatenate(self._codes), self._type())

    def _type(self) -> pa.DataType | None:
        """Return the labels' type, or None if it must be guessed from how they are written."""
        if len(self._types) == 1:
            return next(iter(self._types))
        if self._types and all(kind and pa.types.is_integer(kind) for kind in self._types):
            return pa.int64()
        return None

    def append(self, column: pa.ChunkedArray, field: pa.Field, is_class_label: bool) -> None:
        is_untyped = field.metadata == UNTYPED
        is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if pa.types.is_nested(column.type.value_type if is_list else column.type):
            raise _nested(field.name)
        labels = json_values(column, field.name) if is_list else column.combine_chunks()
        is_json = isinstance(labels.type, pa.JsonType)
        distinct = _distinct(labels.storage if is_json else labels, field.name)
        values = distinct.dictionary.to_pylist()
        kind = _label_type(column.type.value_type if is_list else column.type)

        def is_label(value: Any) -> bool:
            return bool(label_key(value)) and not (is_class_label and value == NO_LABEL)

        positions = []
        for value in values:
            if is_json:
                value = _out_of_json(value, field.name)
            found = tuple(filter(is_label, value if isinstance(value, list) else [value]))
            for label in found:
                own_kind = JSON_TYPES[type(label)] if is_json and not is_list else kind
                self._types.add(None if is_untyped else own_kind)
            if isinstance(value, list) and (found or not is_untyped):
                positions.append(self._position(found))
            elif found or isinstance(value, str):
                positions.append(self._position(value if found else EMPTY))
            else:  # A line of fastText's that has no label also comes here.
                positions.append(NO_LABEL)
        # A file without types has no nulls. It has empty cells.
        null = self._position(EMPTY) if is_untyped and labels.null_count else NO_LABEL
        self._codes.append(np.array([*positions, null])[codes_of(distinct)])

    def _position(self, value: Any) -> int:
        # The key is not the value itself, because Python takes True for 1.
        position = self._positions.setdefault(repr(value), len(self._values))
        if position == len(self._values):
            self._values.append(value)
        return position


def _label_type(kind: pa.DataType) -> pa.DataType:
    """Return the type that labels keep. All but numbers and booleans become text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_kept = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_())
    return kind if is_kept else pa.string()


def _distinct(labels: pa.Array, name: str) -> pa.DictionaryArray:
    kind = _label_type(labels.type)
    if kind == pa.string():
        labels = as_text(labels, name).cast(pa.binary())
    try:
        return labels.cast(kind).dictionary_encode()
    except pa.ArrowInvalid:
        raise ScoreError(f"The labels in {name!r} are not UTF-8 text; check --label.") from None


def _out_of_json(text: str, name: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise _nested(name) from None
    if any(
        isinstance(item, list | dict) for item in (value if isinstance(value, list) else [value])
    ):
        raise _nested(name)
    return value


def _nested(name: str) -> ScoreError:
    return ScoreError(
        f"The column {name!r} holds nested values; give each row a label or a list of them, "
        f"or name a field inside, as in --label {name}.name."
    )

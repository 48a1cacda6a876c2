"""Gather a column of labels from batches whose files may type it differently."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import Array, codes_of
from scorer.errors import ScoreError
from scorer.labelled.label_forms import EMPTY, MAX_NUMBER, Column
from scorer.model.labels import label_key
from scorer.tables.cells import json_values
from scorer.tables.columns import as_text
from scorer.tables.kinds import UNTYPED

NO_LABEL = -1  # Hugging Face's `ClassLabel` uses this number too.
MANY_NUMBERS = 100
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


class _Storage(NamedTuple):
    """How a file stores its labels."""

    type: pa.DataType  # This is the type of one label, also where a row has a list of them.
    is_list: bool
    is_json: bool  # The values come as JSON texts, as lists always do.
    is_untyped: bool
    is_class_label: bool


class LabelColumn:
    """Batches are kept dictionary-encoded, so that Python looks at each distinct value once."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._batches: list[tuple[_Storage, pa.DictionaryArray]] = []

    def append(self, column: pa.ChunkedArray, field: pa.Field, is_class_label: bool) -> None:
        is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        item_type = column.type.value_type if is_list else column.type
        if pa.types.is_nested(item_type):
            raise _nested(field.name)
        labels = json_values(column, field.name) if is_list else column.combine_chunks()
        is_json = isinstance(labels.type, pa.JsonType)
        is_untyped = field.metadata == UNTYPED
        storage = _Storage(_label_type(item_type), is_list, is_json, is_untyped, is_class_label)
        distinct = _distinct(labels.storage if is_json else labels, field.name)
        self._batches.append((storage, distinct))

    def finish(self) -> Column:
        labels = _DistinctLabels(self.name)
        codes = [labels.codes(storage, distinct) for storage, distinct in self._batches]
        return Column(self.name, labels.values, np.concatenate(codes), labels.common_type())

    def continuous(self) -> Column | None:
        """Return the labels as floats, if they are many different numbers and not all are whole.

        Such labels may differ in every row, and Arrow converts them far faster than `finish` and
        `as_numbers` do. Those read whatever Arrow cannot, such as percentages.
        """
        if any(
            storage.is_class_label or storage.type == pa.bool_() for storage, _ in self._batches
        ):
            return None
        try:
            parts = [_floats(distinct) for _, distinct in self._batches]
        except pa.ArrowInvalid:
            return None
        distinct = pa.concat_arrays(parts).dictionary_encode()
        if len(distinct.dictionary) < MANY_NUMBERS:
            return None
        numbers: Array = np.from_dlpack(distinct.dictionary)
        if not (abs(numbers) <= MAX_NUMBER).all() or (numbers == numbers.round()).all():
            return None
        return Column(self.name, numbers.tolist(), codes_of(distinct), pa.float64())


class _DistinctLabels:
    """Numbers the labels in the order of their first use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.values: list[Any] = []
        self._positions: dict[str, int] = {}
        self._stored_codes: defaultdict[_Storage, dict[Any, int]] = defaultdict(dict)
        self._types: set[pa.DataType | None] = set()

    def codes(self, storage: _Storage, distinct: pa.DictionaryArray) -> Array:
        """Return the position in `values` of each row of a batch, or NO_LABEL."""
        known = self._stored_codes[storage]
        stored_values = distinct.dictionary.to_pylist()
        for stored in stored_values:
            if stored not in known:
                known[stored] = self._code(storage, stored)
        # A file without types has no nulls. It has empty cells.
        null = self._position(EMPTY) if storage.is_untyped and distinct.null_count else NO_LABEL
        codes: Array = np.array([*map(known.get, stored_values), null])[codes_of(distinct)]
        return codes

    def common_type(self) -> pa.DataType | None:
        """Return the labels' type, or None if it must be guessed from how they are written."""
        if len(self._types) == 1:
            return next(iter(self._types))
        if self._types and all(kind and pa.types.is_integer(kind) for kind in self._types):
            return pa.int64()
        return None

    def _code(self, storage: _Storage, stored: Any) -> int:
        value = _out_of_json(stored, self.name) if storage.is_json else stored
        items = value if isinstance(value, list) else [value]
        labels = tuple(item for item in items if _is_label(item, storage))
        self._types.update(_type_of(label, storage) for label in labels)
        if isinstance(value, list):
            # In a file without types, an empty list is a line of fastText's that has no label.
            return self._position(labels) if labels or not storage.is_untyped else NO_LABEL
        if labels:
            return self._position(value)
        return self._position(EMPTY) if isinstance(value, str) else NO_LABEL

    def _position(self, value: Any) -> int:
        # The key is not the value itself, because Python takes True for 1.
        position = self._positions.setdefault(repr(value), len(self.values))
        if position == len(self.values):
            self.values.append(value)
        return position


def _is_label(value: Any, storage: _Storage) -> bool:
    return bool(label_key(value)) and not (storage.is_class_label and value == NO_LABEL)


def _type_of(label: Any, storage: _Storage) -> pa.DataType | None:
    if storage.is_untyped:
        return None
    return JSON_TYPES[type(label)] if storage.is_json and not storage.is_list else storage.type


def _floats(distinct: pa.DictionaryArray) -> pa.Array:
    """Return each row's number, or null for an empty cell."""
    values = distinct.dictionary
    if values.type == pa.string():
        is_filled = pc.binary_length(values).cast(pa.bool_())
        values = pc.if_else(is_filled, values, pa.nulls(len(values), pa.string()))
    return values.cast(pa.float64()).take(distinct.indices)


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
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise _nested(name)
    return value


def _nested(name: str) -> ScoreError:
    return ScoreError(
        f"The column {name!r} holds nested values; give each row a label or a list of them, "
        f"or name a field inside, as in --label {name}.name."
    )

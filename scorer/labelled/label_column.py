"""Gather a column of labels from batches whose files may store them differently.

Each cell becomes one label, a tuple of labels, EMPTY, or no value at all. A tuple comes from a
list, or from an object that has a 0 or a 1 for each label, as spaCy's `cats` does.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import Array, codes_of
from scorer.errors import ScoreError
from scorer.model.labels import label_key
from scorer.tables.cells import json_values
from scorer.tables.columns import as_text, is_string
from scorer.tables.kinds import UNTYPED

# The names of a Hugging Face `ClassLabel`'s numbers, or None for any other column.
ClassNames: TypeAlias = tuple[str, ...] | None

EMPTY = ""  # This is a cell with nothing in it, as against a null.
NO_LABEL = -1  # Hugging Face's `ClassLabel` uses this number too.
YES, NO = {"1", "true", "yes", "y", "t", "x"}, {"0", "false", "no", "n", "f"}
MAX_NUMBER = 1e150  # The square of a larger one may overflow.
MANY_NUMBERS = 100
JSON_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@dataclass(frozen=True)
class LabelColumn:
    """The labels of some rows, dictionary-encoded."""

    name: str
    values: list[Any]  # These are the distinct labels, as they were typed.
    codes: Array  # Each row's position in `values`, or NO_LABEL.
    type: pa.DataType | None  # It is None if the files do not say, or disagree.

    def recoded(self, values: Sequence[Any]) -> Self:
        """Replace each of `self.values`. Where the replacement is None, the rows lose the label."""
        is_kept = np.array([*(value is not None for value in values), False])
        positions = np.where(is_kept, is_kept.cumsum() - 1, NO_LABEL)
        kept = [value for value in values if value is not None]
        return replace(self, values=kept, codes=positions[self.codes])


@dataclass(frozen=True)
class Labelled:
    """Texts, with their labels in the form that a task takes."""

    columns: list[str]
    label_column: str
    texts: list[pa.Array]
    unmatched: Array  # For each row, whether the joined file lacks its key.
    values: list[Any]  # The distinct labels: single values, tuples of them, or floats.
    codes: Array  # Each row's position in `values`, or NO_LABEL.
    type: pa.DataType | None  # It is None if the files do not say, or disagree.
    extras: dict[str, pa.Array]  # Further columns as text, by the option that named them.
    task: str = "single"
    indicators: Sequence[str] = ()  # If several columns of 0 and 1 gave the labels, their names.
    separator: str | None = None
    has_class_names: bool = False  # Whether the files declare these classes by name.
    # The number that the files store for each of those names, if they agree.
    class_numbers: Mapping[str, int] = field(default_factory=dict)


def labels_in(value: Any) -> tuple[Any, ...]:
    """Return the labels of one of a column's values."""
    return value if isinstance(value, tuple) else (value,)


def class_names_of(metadata: dict[bytes, bytes] | None, column: str) -> ClassNames:
    """Read the names of a `ClassLabel`, or of a list of them, from Hugging Face's metadata."""
    try:
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        feature = features
        for name in [column] if column in features else column.split("."):
            feature = feature[name]
        if isinstance(feature, list):
            [feature] = feature
        feature = feature.get("feature", feature)
        if feature["_type"] == "ClassLabel":
            return tuple(map(str, feature.get("names") or ()))
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    return None


class _Storage(NamedTuple):
    """How a file stores its labels."""

    type: pa.DataType  # This is the type of one label, also where a row has a list of them.
    is_list: bool
    is_map: bool
    is_json: bool  # The values come as JSON texts, as lists and objects always do.
    is_untyped: bool
    class_names: ClassNames


class StoredLabels:
    """A column's batches. They are dictionary-encoded, so Python decodes each value only once."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._batches: list[tuple[_Storage, pa.DictionaryArray]] = []

    def append(self, column: pa.ChunkedArray, field: pa.Field, class_names: ClassNames) -> None:
        is_list, is_map = isinstance(column.type, LIST_TYPES), pa.types.is_map(column.type)
        item_type = column.type.value_type if is_list else column.type
        if is_list and pa.types.is_dictionary(item_type) and is_string(item_type):
            column = _with_plain_items(column)
        if pa.types.is_nested(column.type):
            cells = json_values(column, field.name)
        else:
            cells = column.combine_chunks()
        is_json = isinstance(cells.type, pa.JsonType)
        is_untyped = field.metadata == UNTYPED
        storage = _Storage(
            _label_type(item_type), is_list, is_map, is_json, is_untyped, class_names
        )
        self._batches.append((storage, _encoded(cells.storage if is_json else cells, field.name)))

    def class_orders(self) -> list[tuple[str, ...]]:
        """Return the different lists of names that the files give to their class numbers."""
        orders = (storage.class_names for storage, _ in self._batches)
        return [names for names in dict.fromkeys(orders) if names]

    def decode(self, use_names: bool) -> LabelColumn:
        """With `use_names`, a class number becomes its name."""
        orders = self.class_orders() if use_names else []
        # A file that has only the numbers follows the others, if they agree on the names.
        shared_names = orders[0] if len(orders) == 1 else ()
        values: list[Any] = []
        positions: dict[Any, int] = {}
        known_cells: defaultdict[_Storage, dict[Any, int]] = defaultdict(dict)
        types: set[pa.DataType | None] = set()

        def position(value: Any) -> int:
            if value is None:
                return NO_LABEL
            # Python has True == 1, so the key is a repr. A list of words needs no such copy.
            is_words = isinstance(value, tuple) and all(isinstance(x, str) for x in value)
            key = value if is_words else repr(value)
            if positions.setdefault(key, len(values)) == len(values):
                values.append(value)
            return positions[key]

        codes = []
        for storage, batch in self._batches:
            known, cells = known_cells[storage], batch.dictionary.to_pylist()
            for cell in cells:
                if cell in known:
                    continue
                value = _decoded(cell, storage, self.name)
                if orders:
                    value = _named(value, storage.class_names, shared_names, self.name)
                types.update(_type_of(x, storage) for x in labels_in(value) if label_key(x))
                known[cell] = position(value)
            # In a format without types, such as CSV, a null is really an empty cell.
            null = position(EMPTY) if storage.is_untyped and batch.null_count else NO_LABEL
            codes.append(np.array([*map(known.get, cells), null])[codes_of(batch)])
        kind = None if orders else _common_type(types)
        return LabelColumn(self.name, values, np.concatenate(codes), kind)

    def continuous(self) -> LabelColumn | None:
        """Return the labels as floats, if they are many different numbers and not all are whole.

        Such labels may differ in every row, and Arrow converts them far faster than `decode` and
        `as_numbers` do. Those read whatever Arrow cannot, such as percentages.
        """
        if any(storage.type == pa.bool_() for storage, _ in self._batches):
            return None
        try:
            parts = [_floats(batch) for _, batch in self._batches]
        except pa.ArrowInvalid:
            return None
        cells = pa.concat_arrays(parts)
        filled: Array = np.from_dlpack(cells.drop_null())
        # With millions of numbers, Arrow's `dictionary_encode` would take several times the memory.
        numbers, positions = np.unique(filled, return_inverse=True)
        if len(numbers) < MANY_NUMBERS:
            return None
        if not (abs(numbers) <= MAX_NUMBER).all() or (numbers == numbers.round()).all():
            return None
        codes = np.full(len(cells), NO_LABEL)
        codes[np.from_dlpack(cells.is_valid().cast(pa.uint8())).view(bool)] = positions
        return LabelColumn(self.name, numbers.tolist(), codes, pa.float64())


def _decoded(cell: Any, storage: _Storage, column: str) -> Any:
    """Return a cell's label, a tuple of them, EMPTY, or None if its row has no label."""
    value = _from_json(cell, storage.is_map, column) if storage.is_json else cell
    items = value if isinstance(value, list) else [value]
    if storage.class_names is not None:
        items = [item for item in items if item != NO_LABEL]
    # Millions of different lists can then share one string for each label.
    labels = tuple(sys.intern(x) if isinstance(x, str) else x for x in filter(label_key, items))
    if isinstance(value, list):
        # In a file without types, an empty list is a line of fastText's that has no label.
        return labels if labels or not storage.is_untyped else None
    if labels:
        return value
    return EMPTY if isinstance(value, str) else None


def _from_json(text: str, is_map: bool, column: str) -> Any:
    """Return a value or a flat list. An object becomes the list of its keys whose value is 1."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise _nested(column) from None
    if is_map:  # Arrow's map type comes as a list of pairs.
        value = {str(key): mark for key, mark in value}
    if isinstance(value, dict):
        marks = {key: label_key(mark) for key, mark in value.items() if mark is not None}
        if not set(marks.values()) <= YES | NO:
            raise _nested(column)
        return [key for key, mark in marks.items() if mark in YES]
    if isinstance(value, list) and any(isinstance(item, list | dict) for item in value):
        raise _nested(column)
    return value


def _named(value: Any, own_names: ClassNames, shared_names: tuple[str, ...], column: str) -> Any:
    """Replace class numbers with their file's names, or else with the other files' names."""
    if isinstance(value, tuple):
        return tuple(_named(label, own_names, shared_names, column) for label in value)
    key, names = label_key(value), own_names or shared_names
    is_number = key.removeprefix("-").isdecimal() and value not in names
    if not (is_number and names):
        return value
    if int(key) == NO_LABEL:
        return None
    if not 0 <= int(key) < len(names):
        raise ScoreError(
            f"The column {column!r} holds the class number {key}, but its ClassLabel has only "
            f"{len(names)} names; correct the number or the names."
        )
    return names[int(key)]


def _type_of(label: Any, storage: _Storage) -> pa.DataType | None:
    if storage.is_untyped:
        return None
    return JSON_TYPES[type(label)] if storage.is_json and not storage.is_list else storage.type


def _common_type(types: set[pa.DataType | None]) -> pa.DataType | None:
    """Return the labels' type, or None if it must be guessed from how they are written."""
    if len(types) == 1:
        return next(iter(types))
    if types and all(kind and pa.types.is_integer(kind) for kind in types):
        return pa.int64()
    return None


def _floats(batch: pa.DictionaryArray) -> pa.Array:
    """Return each row's number, or null for an empty cell."""
    values = batch.dictionary
    if values.type == pa.string():
        is_filled = pc.binary_length(values).cast(pa.bool_())
        values = pc.if_else(is_filled, values, pa.nulls(len(values), pa.string()))
    return values.cast(pa.float64()).take(batch.indices)


def _label_type(kind: pa.DataType) -> pa.DataType:
    """Return the type that labels keep. All but numbers and booleans become text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_kept = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_())
    return kind if is_kept else pa.string()


def _with_plain_items(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode lists of categories. Arrow cannot do so in one step for Polars' string views."""
    categories = pa.dictionary(pa.int64(), pa.large_string())
    return lists.cast(pa.large_list(categories)).cast(pa.large_list(pa.large_string()))


def _encoded(cells: pa.Array, column: str) -> pa.DictionaryArray:
    kind = _label_type(cells.type)
    if kind == pa.string():
        cells = as_text(cells, column).cast(pa.binary())
    try:
        return cells.cast(kind).dictionary_encode()
    except pa.ArrowInvalid:
        raise ScoreError(f"The labels in {column!r} are not UTF-8 text; check --label.") from None


def _nested(column: str) -> ScoreError:
    return ScoreError(
        f"The column {column!r} holds nested values; give each row a label, a list of them or an "
        f"object with 0 or 1 for each, or name a field inside, as in --label {column}.name."
    )

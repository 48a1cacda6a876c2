"""Tell the task from a column of labels, and put the labels in that task's form.

As read, a value is one label, a tuple of them if the file has a list, or EMPTY.
"""

import json
import logging
import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.model.labels import label_key

log = logging.getLogger(__name__)

EMPTY = ""  # This is a cell with nothing in it, as against a null.
# The patterns and spellings here are matched against `label_key`, which is in lower case.
NUMBER = re.compile(r"[-+]?[$\u20ac\u00a3]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)? ?%?")
THOUSANDS = re.compile(r"\D*[1-9]\d{0,2},\d{3}\D*")
# Databases, spreadsheets and pandas write these for a missing value, and they name no class.
MISSING_MARKS = {"\\n", "#n/a", "<na>"}
# These mean a missing value among numbers. Among words they can be classes: NA is Namibia.
MISSING_WORDS = {"na", "n/a", "n.a.", "nan", "null", "(null)", "none", "nil", "-", "?", "."}
YES, NO = {"1", "true", "yes", "y", "t", "x"}, {"0", "false", "no", "n", "f"}
QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
MAX_NUMBER = 1e150  # The square of a larger one may overflow.
MAX_VERSIONS = 10


@dataclass(frozen=True)
class Column:
    """The labels of some rows."""

    name: str
    values: list[Any]  # These are the distinct labels, as they were typed.
    codes: Array  # Each row's position in `values`, or -1 if it has no label.
    type: pa.DataType | None  # It is None if the files do not say, or disagree.

    def recoded(self, values: Sequence[Any]) -> Self:
        """Replace each value. The rows of one that becomes None have no label."""
        is_kept = np.array([*(value is not None for value in values), False])
        positions = np.where(is_kept, is_kept.cumsum() - 1, -1)
        kept = [value for value in values if value is not None]
        return replace(self, values=kept, codes=positions[self.codes])


def tags_of(key: str) -> list[str]:
    """Split a label that is a list of tags, such as `a,b`, `a|b`, `a; b` or `['a', 'b']`."""
    parts = re.split(r"[,|;]|' '", key)
    tags = [part.strip(" []{}()'\"") for part in parts]
    return [tag for tag in tags if tag]


def tidied(column: Column, classes: Collection[str], source: object) -> Column:
    """Read lists that are written as text, and spellings of a missing value as no label.

    A value that is one of a model's `classes` stays as it is.
    """
    keys = [label_key(value) for value in column.values]
    others = set(keys) - MISSING_MARKS - MISSING_WORDS - {EMPTY}
    are_lists = all(key[0] + key[-1] == "[]" and key not in classes for key in others)
    are_values = all(NUMBER.fullmatch(key) or key in ("true", "false") for key in others)
    missing = set(MISSING_MARKS)
    if others and (are_values or are_lists):
        missing |= MISSING_WORDS
    values = list(column.values)
    if codes := [code for code, key in enumerate(keys) if key in missing and key not in classes]:
        log.warning("%s: read %s as no label.", source, listing(values[code] for code in codes))
        for code in codes:
            values[code] = None
    if others and are_lists:  # An empty list is written out here, so an empty cell is a null.
        lists = [_written_list(value) if value else None for value in values]
        return replace(column.recoded(lists), type=None)
    return column.recoded(values)


def _written_list(text: str) -> tuple[str, ...]:
    """Read a list as JSON, Python, NumPy or Spark writes it into a cell."""
    with suppress(ValueError, RecursionError):
        return tuple(str(item) for item in json.loads(text) if label_key(item))
    inside = text.strip()[1:-1].strip()
    if inside.startswith(("'", '"', "np.str_(")):
        items = [single or double for single, double in QUOTED.findall(inside)]
    else:
        items = inside.split() if re.fullmatch(r"[-\d.\s]*", inside) else inside.split(",")
    return tuple(item.strip() for item in items if label_key(item))


def task_of(column: Column, verbatim: bool) -> str:
    """Choose the task for one column. With `verbatim`, any single value is a class."""
    if any(isinstance(value, tuple) and len(value) != 1 for value in column.values):
        return "multilabel"
    keys = [label_key(value) for value in as_classes(column).values]
    if verbatim or not all(NUMBER.fullmatch(key) and "," not in key for key in keys):
        return "single"
    numbers = list(map(_number, keys))
    are_versions = len(set(numbers)) < len(set(keys)) <= MAX_VERSIONS  # 1.1 and 1.10 are versions.
    return "single" if are_versions or all(map(float.is_integer, numbers)) else "regression"


def as_classes(column: Column, separator: str | None = None) -> Column:
    """Give each row one label. An empty list, like an empty cell, is no label."""
    values = []
    for value in column.values:
        if isinstance(value, tuple):
            if len(value) > 1:
                raise ScoreError(
                    f"A row of {column.name!r} has several labels, which only a multi-label model "
                    "takes; give each row one label, or train with --task multilabel."
                )
            value = value[0] if value else EMPTY
        values.append(None if value == EMPTY else value)
    return column.recoded(values)


def as_lists(column: Column, separator: str | None) -> Column:
    """Give each row a tuple of labels. An empty cell is an empty one."""
    if _are_indicators(column.values):
        positions = list(map(_positions_of_ones, column.values))
        return replace(column.recoded(positions), type=pa.int64())
    lists = []
    for value in column.values:
        labels = value if isinstance(value, tuple) else [value]
        if separator:
            labels = [part.strip() for label in labels for part in str(label).split(separator)]
        lists.append(tuple(filter(label_key, labels)))
    return replace(column.recoded(lists), type=None if separator else column.type)


def _are_indicators(values: list[Any]) -> bool:
    """Say whether each value is a multi-hot vector, in which a label is a position."""
    if not all(isinstance(value, tuple) for value in values):
        return False
    lengths = set(map(len, values))
    if len(lengths) != 1 or max(lengths) < 2:
        return False
    items = {item for value in values for item in value}
    return set(map(label_key, items)) <= {"0", "1", "true", "false"}


def _positions_of_ones(vector: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(at for at, item in enumerate(vector) if label_key(item) in YES)


def joined_indicators(columns: list[Column]) -> Column:
    """Make each row's list from columns of 0 and 1. A row with a gap has no label.

    If no column has a 0, as where a spreadsheet has only ticks, a gap stands for one.
    """
    cells = np.stack([_indicator(as_classes(column)) for column in columns], axis=1)
    if not (cells == 0).any():
        cells = cells.clip(0)
    packed, codes = np.unique(np.packbits(cells == 1, axis=1), axis=0, return_inverse=True)
    names = [column.name for column in columns]
    values = [tuple(names[at] for at in np.flatnonzero(row)) for row in np.unpackbits(packed, 1)]
    codes = np.where((cells < 0).any(1), -1, codes.ravel())
    return Column(", ".join(names), values, codes, pa.string())


def _indicator(column: Column) -> Array:
    keys = [label_key(value) for value in column.values]
    if others := [key for key in keys if key not in YES | NO]:
        raise ScoreError(
            f"The column {column.name!r} holds {listing(others, 3)}, and each of several --label "
            "columns must hold 0 or 1; give one --label, or convert the columns."
        )
    cells: Array = np.array([*(key in YES for key in keys), -1], np.int8)[column.codes]
    return cells


def as_numbers(column: Column, separator: str | None = None) -> Column:
    """Give each row a float. A sign for a currency or a percentage is dropped."""
    column = as_classes(column)
    keys = [label_key(value) for value in column.values]
    numbers = [_number(key) if NUMBER.fullmatch(key) else math.nan for key in keys]
    if others := [key for key, n in zip(keys, numbers, strict=True) if not abs(n) <= MAX_NUMBER]:
        raise ScoreError(
            f"The column {column.name!r} holds {listing(others, 3)}, and a regression needs "
            "numbers; empty those cells, or check --label."
        )
    commas = [key for key in keys if "," in key]
    if commas and (all(map(THOUSANDS.fullmatch, commas)) or any("." in key for key in keys)):
        raise ScoreError(
            f"In {column.name!r}, the comma of {commas[0]!r} may mark thousands or decimals; "
            "write the numbers without commas."
        )
    if len({key.endswith("%") for key, n in zip(keys, numbers, strict=True) if n}) > 1:
        raise ScoreError(
            f"Only some numbers in {column.name!r} are percentages; write them all in one way."
        )
    return replace(column.recoded(numbers), type=pa.float64())


def _number(key: str) -> float:
    return float(re.sub(r"[$\u20ac\u00a3 %]", "", key).replace(",", "."))


# Each function takes a column and the separator of its labels, and puts it in a task's form.
FORMS: dict[str, Callable[[Column, str | None], Column]] = {
    "single": as_classes,
    "multilabel": as_lists,
    "regression": as_numbers,
}

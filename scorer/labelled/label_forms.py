"""Choose the task for a column of labels, and put the labels in that task's form.

The patterns and spellings here are matched against `label_key`, which is in lower case.
"""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, listing
from scorer.labelled.label_column import (
    EMPTY,
    MAX_NUMBER,
    NO,
    NO_LABEL,
    YES,
    LabelColumn,
    labels_in,
)
from scorer.model.labels import label_key, same_label_groups

log = logging.getLogger(__name__)

NUMBER = re.compile(r"[-+]?[$\u20ac\u00a3]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)? ?%?")
INFINITY = re.compile(r"[-+]?(inf|infinity|\u221e)")
_BOUND = r"([-+]?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?|\.\d+))"
INTERVAL = re.compile(rf"[\[(\]] ?{_BOUND} ?[,;] ?{_BOUND} ?[\])\[]")
VERSION = re.compile(r"v?\d+(\.\w+)+")
THOUSANDS = re.compile(r"\D*[1-9]\d{0,2},\d{3}\D*")
# Databases, spreadsheets and pandas write these for a missing value, and they name no class.
MISSING_MARKS = {"\\n", "#n/a", "<na>"}
# These mean a missing value among numbers. Among words they can be classes: NA is Namibia.
MISSING_WORDS = {"na", "n/a", "n.a.", "nan", "null", "(null)", "none", "nil", "-", "?", "."}
QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
OBJECT = re.compile(r"""(?:\[ ?)?\{ ?(["']).*\1 ?:.*\}(?: ?\])?""")  # It may be in a list.
MAX_VERSIONS = 10  # Up to this many labels such as 1.1 and 1.10 are read as versions, not numbers.
MANY_WHOLE_NUMBERS = 20  # More may well be amounts, such as ages, and not the numbers of classes.
WAY_THROUGH = "if each value really is a class, add --set check_labels=false."


def without_missing(column: LabelColumn, classes: Collection[str], source: object) -> LabelColumn:
    """Read spellings of a missing value as no label, unless they are among a model's `classes`."""
    keys = [label_key(value) for value in column.values]
    others = set(keys) - MISSING_MARKS - MISSING_WORDS - {EMPTY}
    are_values = all(_is_number(key) or key in ("true", "false") for key in others)
    are_bracketed = all(map(_is_bracketed, others))
    missing = set(MISSING_MARKS)
    if others and (are_values or are_bracketed):
        missing |= MISSING_WORDS
    missing -= set(classes)
    pairs = list(zip(column.values, keys, strict=True))
    if found := [value for value, key in pairs if key in missing]:
        log.warning("%s: read %s as no label.", source, listing(found))
    return column.recoded([None if key in missing else value for value, key in pairs])


def with_written_lists(column: LabelColumn, classes: Collection[str], task: str) -> LabelColumn:
    """Read lists that are written into cells as text, if every cell has one."""
    cells = [value for value in column.values if value != EMPTY]
    keys = [label_key(cell) for cell in cells]
    if objects := [key for key in keys if OBJECT.fullmatch(key) and key not in classes]:
        raise ScoreError(
            f"The column {column.name!r} holds objects written as text, such as "
            f"{listing(objects[:1])}; write each row's labels as a JSON list or, {WAY_THROUGH}"
        )
    if not cells or not all(_is_bracketed(key) and key not in classes for key in keys):
        return column
    lists = {cell: _written_list(str(cell)) for cell in cells}
    if not _are_lists(lists, classes, task):
        return column
    # Such a column writes an empty list as [], so an empty cell means that the row is unlabelled.
    return replace(column.recoded(list(map(lists.get, column.values))), type=None)


def _is_bracketed(key: str) -> bool:
    return key.startswith("[") and key.endswith("]")


def _written_list(text: str) -> tuple[str, ...]:
    """Read a list as JSON, Python, NumPy or Spark writes it into a cell."""
    with suppress(ValueError, RecursionError):
        return tuple(str(item) for item in json.loads(text) if label_key(item))
    inside = text.strip()[1:-1].strip()
    if _has_quoted_items(text):
        items = [single or double for single, double in QUOTED.findall(inside)]
    else:
        items = inside.split() if re.fullmatch(r"[-\d.\s]*", inside) else inside.split(",")
    return tuple(item.strip() for item in items if label_key(item))


def _has_quoted_items(text: str) -> bool:
    return text.strip()[1:].lstrip().startswith(("'", '"', "np.str_("))


def _are_lists(lists: dict[Any, tuple[str, ...]], classes: Collection[str], task: str) -> bool:
    """Tell lists from the names of classes, such as `[Bug]`, `[Bug][UI]` and `[0, 10]`."""
    if any(_has_quoted_items(str(cell)) for cell in lists):
        return True
    uses = Counter(label_key(item) for items in lists.values() for item in items)
    if any(item in classes for item in uses):
        return True
    if not all(map(_is_balanced, uses)):
        return False
    if task != "multilabel" and _are_bins(list(map(label_key, lists))):
        return False
    if all(map(NUMBER.fullmatch, uses)):
        return True
    # Unquoted words are list items only if the lists vary, as with [a], [a, b] and [].
    lengths = set(map(len, lists.values()))
    return lengths != {1} and (task == "multilabel" or 0 in lengths or max(uses.values()) > 1)


def _are_bins(keys: list[str]) -> bool:
    """Say whether the labels are intervals that do not overlap."""
    matches = [match for key in set(keys) if (match := INTERVAL.fullmatch(key))]
    bins = sorted((float(match[1]), float(match[2])) for match in matches)
    bounds = [bound for interval in bins for bound in interval]
    return len(bins) == len(set(keys)) and all(low <= high for low, high in pairwise(bounds))


def _is_balanced(text: str) -> bool:
    """Say whether every bracket that opens also closes, in that order."""
    depth = 0
    for bracket in re.findall(r"[][(){}]", text):
        depth += 1 if bracket in "[({" else -1
        if depth < 0:
            return False
    return depth == 0


def with_one_case(column: LabelColumn) -> LabelColumn:
    """Give one spelling to labels that differ only in case by Turkish rules, as for dotless i.

    `label_key` already merges the labels that differ in case by the usual rules.
    """
    rows = np.bincount(column.codes[column.codes != NO_LABEL], minlength=len(column.values))
    uses: Counter[Any] = Counter()
    for value, count in zip(column.values, rows.tolist(), strict=True):
        uses.update({label: count for label in labels_in(value) if isinstance(label, str)})
    if all(label.isascii() for label in uses):
        return column
    groups = same_label_groups(uses)
    groups_with_key = Counter(key for group in groups for key in set(map(label_key, group)))
    respelled: dict[Any, Any] = {}
    for group in groups:
        if len(set(map(label_key, group))) > 1:
            # The spelling that stays must not have the key of another class.
            usual = max(group, key=lambda x: (groups_with_key[label_key(x)] == 1, uses[x]))
            respelled |= dict.fromkeys(group, usual)
            log.warning("Read the labels %s as one class.", listing(group))
    values = [
        tuple(respelled.get(label, label) for label in value)
        if isinstance(value, tuple)
        else respelled.get(value, value)
        for value in column.values
    ]
    return replace(column, values=values)


def task_of(column: LabelColumn, verbatim: bool) -> str:
    """Choose the task for one column. With `verbatim`, any single value is a class."""
    if any(isinstance(value, tuple) and len(value) != 1 for value in column.values):
        return "multilabel"
    if verbatim:
        return "single"
    keys = sorted({label_key(value) for value in as_classes(column).values})
    numbers = [_number(key) for key in keys if NUMBER.fullmatch(key) and "," not in key]
    are_whole = all(map(float.is_integer, numbers))
    if len(numbers) < len(keys):
        _refuse_stray_words(column.name, keys, are_whole)
        return "single"
    are_versions = len(set(numbers)) < len(keys) <= MAX_VERSIONS  # 1.1 and 1.10 are versions.
    if not (are_whole or are_versions):
        return "regression"
    if len(numbers) > MANY_WHOLE_NUMBERS:
        log.warning(
            "Read the %s whole numbers in %r as classes, with no order; give --task regression to "
            "predict a number, or --task single to say that they are classes.",
            f"{len(numbers):,}",
            column.name,
        )
    return "single"


def _refuse_stray_words(column: str, keys: list[str], are_whole: bool) -> None:
    """Do not let a few cells, such as `inf` or `#DIV/0!`, turn ratings into classes."""
    words = [key for key in keys if not (NUMBER.fullmatch(key) or VERSION.fullmatch(key))]
    are_few = 0 < 2 * len(words) < len(keys)
    if are_few and (not are_whole or all(map(INFINITY.fullmatch, words))):
        raise ScoreError(
            f"The column {column!r} holds {listing(words, 3)} among numbers, and a regression "
            f"needs a finite number in each; empty those cells or, {WAY_THROUGH}"
        )


def _is_number(key: str) -> bool:
    return bool(NUMBER.fullmatch(key) or INFINITY.fullmatch(key))


def as_classes(column: LabelColumn, separator: str | None = None) -> LabelColumn:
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


def as_lists(column: LabelColumn, separator: str | None) -> LabelColumn:
    """Give each row a tuple of labels. An empty cell becomes an empty tuple."""
    if _are_indicators(column.values):
        positions = list(map(_positions_of_ones, column.values))
        return replace(column.recoded(positions), type=pa.int64())
    lists = []
    for value in column.values:
        labels = labels_in(value)
        if separator:
            labels = tuple(tag for text in labels for tag in _split(text, separator, column.name))
        lists.append(tuple(filter(label_key, labels)))
    return replace(column.recoded(lists), type=None if separator else column.type)


def _split(label: Any, separator: str, column: str) -> list[str]:
    """Split joined tags, but never between brackets, which would leave halves of them in labels."""
    tags = [tag.strip() for tag in str(label).split(separator)]
    if _is_balanced(str(label)) and not all(map(_is_balanced, tags)):
        raise ScoreError(
            f"In {column!r}, --label-separator would cut {listing([label])} between its brackets; "
            "remove the brackets, or write each row's labels as a JSON list."
        )
    return tags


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


def joined_indicators(columns: list[LabelColumn]) -> LabelColumn:
    """Make each row's list from columns of 0 and 1. A row with an empty cell is unlabelled.

    If no column has a 0, as where a spreadsheet has only ticks, an empty cell means 0.
    """
    cells = np.stack([_indicator(as_classes(column)) for column in columns], axis=1)
    if not (cells == 0).any():
        cells = cells.clip(0)
    packed, codes = np.unique(np.packbits(cells == 1, axis=1), axis=0, return_inverse=True)
    names = [column.name for column in columns]
    values = [tuple(names[at] for at in np.flatnonzero(row)) for row in np.unpackbits(packed, 1)]
    codes = np.where((cells < 0).any(1), NO_LABEL, codes.ravel())
    return LabelColumn(", ".join(names), values, codes, pa.string())


def _indicator(column: LabelColumn) -> Array:
    """Return 1 or 0 for each row, or -1 if its cell is empty."""
    keys = [label_key(value) for value in column.values]
    if others := [key for key in keys if key not in YES | NO]:
        raise ScoreError(
            f"The column {column.name!r} holds {listing(others, 3)}, and each of several --label "
            "columns must hold 0 or 1; give one --label, or convert the columns."
        )
    cells: Array = np.array([*(key in YES for key in keys), -1], np.int8)[column.codes]
    return cells


def as_numbers(column: LabelColumn, separator: str | None = None) -> LabelColumn:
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
FORMS: dict[str, Callable[[LabelColumn, str | None], LabelColumn]] = {
    "single": as_classes,
    "multilabel": as_lists,
    "regression": as_numbers,
}

"""Refuse a label column that would train without an error and give a useless model."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError, listing
from scorer.labelled.label_column import LabelColumn, Labelled, labels_in
from scorer.labelled.label_forms import INTERVAL, MISSING_WORDS, NUMBER, WAY_THROUGH
from scorer.model.labels import Labels, label_key
from scorer.text.columns import distinct

log = logging.getLogger(__name__)

MAX_DECIMALS = 10  # Up to this many different decimal numbers may be classes, such as grades.
MAX_HALF_STEPS = 21  # This admits ratings from 0 to 10 in steps of a half.
MIN_ROWS_PER_DECIMAL = 3
SENTENCE_WORDS = 4
WHOLE = re.compile(r"[-+]?\d+")
DECIMAL = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?")
HALF = re.compile(r"[-+]?\d*[.,]50*")
# These marks are common inside a class's name, so it takes more evidence to call them separators.
WORD_JOINERS = " -_"


def check_labels(data: Labelled, usable: Array) -> None:
    """Check a single-label model's classes. `usable` numbers the rows with text and a label."""
    keys = sorted({label_key(data.values[code]) for code in np.unique(data.codes[usable])})
    _check_not_swapped(data, usable, keys)
    _check_not_tags(data.label_column, keys)
    _check_no_other_separator(data.label_column, keys)
    _check_not_continuous(data.label_column, keys, len(usable))
    _warn_of_missing_words(keys)


def check_tags(data: Labelled, keys: list[str]) -> None:
    """Check the labels of a multi-label model. `keys` has the key of each."""
    if not data.separator:
        _check_not_tags(data.label_column, keys)
        if all(len(labels) <= 1 for labels in data.values):
            _check_no_other_separator(data.label_column, keys)
    if sum(bool(DECIMAL.fullmatch(key)) for key in keys) > MAX_DECIMALS:
        raise ScoreError(
            f"The column {data.label_column!r} holds many numbers with decimals, which are no "
            "labels; to predict numbers, train a regression for each one."
        )
    _warn_of_missing_words(keys)


def check_not_joined(column: LabelColumn, labels: Labels) -> None:
    """Refuse to evaluate on a label such as `a,b`, if `a` and `b` are the model's labels."""
    classes = set(labels.keys)
    for value in column.values:
        for label in labels_in(value):
            key = label_key(label)
            if not isinstance(label, str) or key in classes:
                continue
            splits = [_tags_of(key), *(_parts(key, mark) for mark in _separators([key]))]
            if any(len(tags) > 1 and classes.issuperset(tags) for tags in splits):
                remedy = " and the model is not multi-label; give each row one label"
                if isinstance(value, tuple):
                    remedy = " as one label; split them with --label-separator"
                raise ScoreError(
                    f"The column {column.name!r} holds several tags in a row, such as "
                    f"{listing([label])},{remedy}."
                )


def _warn_of_missing_words(keys: list[str]) -> None:
    if doubtful := [key for key in keys if key in MISSING_WORDS]:
        log.warning(
            "Kept %s as a class; if it means that a row has no label, empty those cells.",
            listing(doubtful),
        )


def _check_not_swapped(data: Labelled, usable: Array, keys: list[str]) -> None:
    # Among several text columns, one may rightly have few values. A swap is then suspected only
    # if the labels look like sentences.
    reads_as_text = np.mean([len(key.split()) for key in keys]) >= SENTENCE_WORDS
    if len(data.texts) > 1 and not reads_as_text:
        return
    for name, column in zip(data.columns, data.texts, strict=True):
        # A few rows nearly always have enough different texts, which spares counting them all.
        if _different_texts(column, usable[: 4 * len(keys)]) >= len(keys):
            continue
        if (texts := _different_texts(column, usable)) < len(keys):
            raise ScoreError(
                f"The label column {data.label_column!r} has {len(keys):,} different values, too "
                f"many for the {texts:,} in the text column {name!r}, so the two look swapped; "
                "check --text and --label."
            )


def _different_texts(column: pa.DictionaryArray, rows: Array) -> int:
    texts, _ = distinct(column.take(to_arrow(rows)))
    return len(texts.unique())


def _check_not_tags(column: str, keys: list[str]) -> None:
    """Refuse labels that are joined tags, such as "bug, ui".

    A tag also occurs alone, or both first and later in a label. The parts of a class's name, such
    as "Paris, France", do not.
    """
    keys = [key for key in keys if not (HALF.fullmatch(key) or INTERVAL.fullmatch(key))]
    tags = {key: _tags_of(key) for key in keys}
    joined = {key: parts for key, parts in tags.items() if len(parts) > 1}
    alone = {parts[0] for parts in tags.values() if len(parts) == 1}
    first = {parts[0] for parts in joined.values()}
    later = {part for parts in joined.values() for part in parts[1:]}
    movable = alone | (first & later)
    tagged = [
        key
        for key, parts in joined.items()
        if key.startswith(("['", '["')) or movable.intersection(parts)
    ]
    if tagged and 2 * len(tagged) >= len(joined) and not _are_decimal_commas(list(joined)):
        raise _several_tags(column, tagged[0])
    uses = Counter(part for parts in joined.values() for part in parts)
    if tagged or max(uses.values(), default=0) > 1:
        log.warning("Kept each of %s as one class, not as several tags.", listing(joined, 3))


def _check_no_other_separator(column: str, keys: list[str]) -> None:
    """Refuse labels such as `a#b` or `a b`, if most with that mark consist of other labels."""
    for mark in _separators(keys):
        splits = {key: _parts(key, mark) for key in keys}
        alone = {parts[0] for parts in splits.values() if len(parts) == 1}
        joined = {key: parts for key, parts in splits.items() if len(set(parts)) > 1}
        tagged = [key for key, parts in joined.items() if alone.issuperset(parts)]
        if mark == "-":  # `1-2` is a range.
            tagged = [key for key in tagged if not NUMBER.fullmatch(joined[key][0])]
        needed = max(len(joined) / 2, 2 if mark in WORD_JOINERS else 1)
        if len(tagged) >= needed:
            raise _several_tags(column, tagged[0])


def _tags_of(key: str) -> list[str]:
    """Split a label at the usual separators, as in `a,b`, `a|b`, `a; b` or `['a' 'b']`."""
    tags = [part.strip(" []{}()'\"") for part in re.split(r"[,|;]|' '", key)]
    return [tag for tag in tags if tag]


def _separators(keys: Collection[str]) -> list[str]:
    """List the marks in some labels that could be separators, apart from those of `_tags_of`.

    Full stops and brackets are left out, because they belong to numbers and names.
    """
    marks = {c for c in "".join(keys) if unicodedata.category(c)[0] in "PSZ"}
    return sorted(marks - set(",|;.[]{}()"))


def _parts(key: str, separator: str) -> list[str]:
    return [part.strip() for part in key.split(separator) if part.strip()]


def _several_tags(column: str, example: str) -> ScoreError:
    remedy = "give --label-separator"
    if example[0] in "[{(" and example[-1] in "]})":
        remedy = "write every cell as a JSON list"
    return ScoreError(
        f"The column {column!r} holds several tags in a row, such as {listing([example])}; "
        f"for a multi-label model {remedy} or, {WAY_THROUGH}"
    )


def _are_decimal_commas(keys: list[str]) -> bool:
    return len(keys) > MAX_DECIMALS and all(NUMBER.fullmatch(key) for key in keys)


def _check_not_continuous(column: str, keys: list[str], rows: int) -> None:
    numbers = [key for key in keys if NUMBER.fullmatch(key)]
    decimals = [key for key in numbers if not WHOLE.fullmatch(key)]
    if not decimals or 2 * len(numbers) <= len(keys):
        return
    most = MAX_HALF_STEPS if all(map(HALF.fullmatch, decimals)) else MAX_DECIMALS
    if len(numbers) > most or rows < MIN_ROWS_PER_DECIMAL * len(numbers):
        raise ScoreError(
            f"The column {column!r} holds {len(numbers):,} different numbers with decimals, such "
            f"as {decimals[0]}; to predict numbers give --task regression or, {WAY_THROUGH}"
        )
    log.warning(
        "Read the numbers %s as separate classes, with no order; --task regression predicts "
        "a number.",
        listing(numbers),
    )

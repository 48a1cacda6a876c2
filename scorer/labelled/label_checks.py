"""Refuse a label column that would train without an error and give a useless model."""

import logging
import re
from collections import Counter

import numpy as np

from scorer.compute.arrays import Array, codes_of
from scorer.errors import ScoreError, listing
from scorer.labelled.label_forms import MISSING_WORDS, NUMBER, tags_of
from scorer.labelled.reading import Labelled
from scorer.model.labels import label_key

log = logging.getLogger(__name__)

MAX_DECIMALS = 10  # So few different decimals can be the names of versions or grades.
MAX_HALF_STEPS = 21  # This admits ratings from 0 to 10 in steps of a half.
MIN_ROWS_PER_DECIMAL = 3
SENTENCE_WORDS = 4
WHOLE = re.compile(r"[-+]?\d+")
DECIMAL = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?")
HALF = re.compile(r"[-+]?\d*[.,]50*")
WAY_THROUGH = "if each value really is a class, add --set check_labels=false."


def check_labels(data: Labelled, usable: Array) -> None:
    """`usable` numbers the rows that have both text and a label."""
    keys = sorted({label_key(data.values[code]) for code in np.unique(data.codes[usable])})
    _check_not_swapped(data, usable, keys)
    _check_not_tags(data.label_column, keys)
    _check_not_continuous(data.label_column, keys, len(usable))
    _warn_of_missing_words(keys)


def check_tags(data: Labelled, keys: list[str]) -> None:
    """Check the labels of a multi-label model, whose `keys` are those of single labels."""
    if not data.separator:
        _check_not_tags(data.label_column, keys)
    if sum(bool(DECIMAL.fullmatch(key)) for key in keys) > MAX_DECIMALS:
        raise ScoreError(
            f"The column {data.label_column!r} holds many numbers with decimals, which are no "
            "labels; to predict numbers, train a regression for each one."
        )
    _warn_of_missing_words(keys)


def _warn_of_missing_words(keys: list[str]) -> None:
    if doubtful := [key for key in keys if key in MISSING_WORDS]:
        log.warning(
            "Kept %s as a class; if it means that a row has no label, empty those cells.",
            listing(doubtful),
        )


def _check_not_swapped(data: Labelled, usable: Array, keys: list[str]) -> None:
    # One column of a pair may well have few values, so there the labels must also read as text.
    reads_as_text = np.mean([len(key.split()) for key in keys]) >= SENTENCE_WORDS
    if len(data.texts) > 1 and not reads_as_text:
        return
    for name, column in zip(data.columns, data.texts, strict=True):
        texts = len(np.unique(codes_of(column)[usable]))
        if texts < len(keys):
            raise ScoreError(
                f"The label column {data.label_column!r} has {len(keys):,} different values, too "
                f"many for the {texts:,} in the text column {name!r}, so the two look swapped; "
                "check --text and --label."
            )


def _check_not_tags(column: str, keys: list[str]) -> None:
    """Tell joined tags from names such as "Paris, France", whose parts keep their places."""
    tags = {key: tags_of(key) for key in keys if not HALF.fullmatch(key)}
    joined = {key: parts for key, parts in tags.items() if len(parts) > 1}
    alone = {parts[0] for parts in tags.values() if len(parts) == 1}
    first = {parts[0] for parts in joined.values()}
    later = {part for parts in joined.values() for part in parts[1:]}
    free = alone | (first & later)
    tagged = [key for key, parts in joined.items() if key[0] == "[" or free.intersection(parts)]
    if tagged and 2 * len(tagged) >= len(joined) and not _are_decimal_commas(list(joined)):
        raise ScoreError(
            f"The column {column!r} holds several tags in a row, such as {listing(tagged[:1])}; "
            f"for a multi-label model give --label-separator or, {WAY_THROUGH}"
        )
    uses = Counter(part for parts in joined.values() for part in parts)
    if tagged or max(uses.values(), default=0) > 1:
        log.warning("Kept each of %s as one class, not as several tags.", listing(joined, 3))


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

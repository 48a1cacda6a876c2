"""Read the training rows, settle their classes, and set some aside for validation."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of, offsets_of, to_arrow
from scorer.errors import ScoreError, listing
from scorer.evaluation.labelled import Labelled, read_labelled
from scorer.model.labels import Label, Labels, label_key
from scorer.tables.dataset import Names
from scorer.tables.reader import ReadOptions
from scorer.text.characters import current_characters
from scorer.text.columns import blank_rows, distinct
from scorer.train.data.label_checks import check_labels
from scorer.train.data.rows import Rows, Split
from scorer.train.data.splitting import cross_validation_folds, split_rows
from scorer.train.recipes.recipe import Recipe

log = logging.getLogger(__name__)

MAX_CLASSES = 5000
MIN_VALIDATION_ROWS = 500
CHECK_ROWS, CHECK_BYTES = 1000, 2**24


@dataclass(frozen=True, kw_only=True)
class Sources:
    data: Names
    text: Sequence[str] = ()
    label: str | None = None
    vectors: Sequence[str] = ()
    validation: Names | None = None
    group: str | None = None
    weight: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True)
class Dataset:
    columns: list[str]
    label_column: str
    labels: Labels
    everything: Rows  # All usable rows of the training file.
    splits: list[Split]  # There are several for cross-validation.
    is_rebalanced: bool  # Whether the validation rows are weighted back to the mix of classes.
    left_out: dict[str, int]

    def check_texts(self) -> list[pa.Array]:
        """Return some validation texts, on which to compare an exported model with PyTorch."""
        return self.splits[0].validation.sample(CHECK_ROWS, CHECK_BYTES).plain_texts()


def load_dataset(sources: Sources, recipe: Recipe) -> Dataset:
    extras = {"group": sources.group, "weight": sources.weight}
    given = {option: column for option, column in extras.items() if column}
    data, usable, left_out = _read(sources.data, sources, recipe, given)
    if recipe.check_labels:
        check_labels(data, usable)
    labels = _settle_labels(data, usable)
    everything = _classified(data, usable, labels, sources.data)
    if lonely := [labels.names[k] for k in np.flatnonzero(np.bincount(everything.classes) == 1)]:
        log.warning("Only one row has each of the labels %s; are they typos?", listing(lonely))
    is_rebalanced = False
    if path := sources.validation:
        held, held_usable, _ = _read(path, sources, recipe, {})
        splits = [Split(everything, _classified(held, held_usable, labels, path))]
    else:
        group = data.extras["group"].take(to_arrow(usable)) if sources.group else None
        splits = _split(everything, _links(everything, group), recipe)
        training, validation = splits[0]
        if not len(validation):
            raise ScoreError(
                f"{sources.data} has too few different {'groups' if sources.group else 'texts'} "
                "for each label to set any aside; add rows, or give --validation."
            )
        if unused := len(everything) - len(training) - len(validation):
            log.info(
                "%s rows have a text on each side of the split, and join neither.", f"{unused:,}"
            )
            splits, is_rebalanced = [Split(training, _rebalanced(validation, everything))], True
    return Dataset(
        data.columns, data.label_column, labels, everything, splits, is_rebalanced, left_out
    )


def _split(rows: Rows, links: Array, recipe: Recipe) -> list[Split]:
    """Cross-validate if one split would be too small, and the model is refitted in any case."""
    sides = []
    if recipe.refit and recipe.validation_share * len(rows) < MIN_VALIDATION_ROWS:
        sides = cross_validation_folds(rows.classes, links, recipe.seed)
    sides = sides or [split_rows(rows.classes, links, recipe.validation_share, recipe.seed)]
    return [Split(rows.take(training), rows.take(validation)) for training, validation in sides]


def _rebalanced(validation: Rows, everything: Rows) -> Rows:
    """The split took more of some classes than of others, so let weights restore their mix."""
    wanted = np.bincount(everything.classes)
    found = np.bincount(validation.classes, minlength=len(wanted)).clip(1)
    return replace(validation, weights=validation.weights * (wanted / found)[validation.classes])


def _links(rows: Rows, group: pa.Array | None) -> Array:
    """Number each row's texts and group, so that equal ones share a number."""
    texts = list(compress(rows.texts, np.logical_not(rows.is_category)))
    if group is None:
        return _numbered(texts)
    groups = _numbered([group.dictionary_encode("encode")])
    if len(texts) == 1:
        return groups
    links = _numbered(texts)
    return np.hstack([links, groups + links.max() + 1])


def _numbered(columns: list[pa.DictionaryArray]) -> Array:
    """Give equal texts one number, in whichever column they are. A blank text has its own."""
    values = [column.dictionary for column in columns]
    firsts = offsets_of(np.array([len(texts) for texts in values]))
    places = np.stack([codes_of(column) for column in columns], 1) + firsts[:-1]
    numbers = np.arange(firsts[-1])
    if len(columns) > 1:
        numbers = distinct(pa.concat_arrays([v.cast(pa.large_binary()) for v in values])).rows
    blank = np.concatenate([blank_rows([texts], current_characters()) for texts in values])
    alone = firsts[-1] + np.arange(places.size).reshape(places.shape)
    links: Array = np.where(blank[places], alone, numbers[places])
    return links


def _read(
    path: Names, sources: Sources, recipe: Recipe, extras: dict[str, str]
) -> tuple[Labelled, Array, dict[str, int]]:
    """Return a file's rows, the numbers of those with text and a label, and counts of the rest."""
    verbatim = not recipe.check_labels
    data = read_labelled(
        path, sources.reading, sources.text, sources.label, None, verbatim, **extras
    )
    blank = blank_rows(data.texts, current_characters())
    left_out = {
        "no_text": int((blank & ~data.unmatched).sum()),
        "no_label": int((~blank & (data.codes < 0)).sum()),
        "no_match": int(data.unmatched.sum()),
    }
    for cause, count in left_out.items():
        if count:
            log.warning(
                "%s: rows left out for %s: %s.", path, cause.replace("_", " "), f"{count:,}"
            )
    usable = np.flatnonzero(~blank & (data.codes >= 0))
    if not len(usable):
        options = "--on" if data.unmatched.any() else "--text and --label"
        raise ScoreError(f"No row of {path} has both text and a label; check {options}.")
    return data, usable, left_out


def _settle_labels(data: Labelled, usable: Array) -> Labels:
    """Make one class of labels that differ only in how they were typed, spelled the usual way."""
    counts = np.bincount(data.codes[usable], minlength=len(data.values))
    spellings: dict[str, list[Any]] = defaultdict(list)
    for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        spellings[label_key(data.values[code])].append(data.values[code])
    if len(spellings) < 2:
        raise ScoreError(
            f"Every row has the label {listing(spellings)}; training needs at least two classes."
        )
    if len(spellings) > MAX_CLASSES or (len(usable) > 100 and len(spellings) > 0.9 * len(usable)):
        raise ScoreError(
            f"The column {data.label_column!r} has {len(spellings):,} different values, too many "
            "for classes; check that --text and --label are right, and not swapped."
        )
    for group in spellings.values():
        if len(group) > 1:
            log.warning("Read the labels %s as one class.", listing(group))
    numbers = Counter(float(key) for key in spellings if re.fullmatch(r"[-+]?\d*\.?\d+", key))
    if alike := [number for number, count in numbers.items() if count > 1]:
        log.warning("Kept differently written forms of %s as separate classes.", listing(alike))
    values: list[Label] = [group[0] for group in spellings.values()]
    if data.type is None:
        guessed = Labels.of_texts(list(map(str, values)))
        return Labels(sorted(guessed.values), guessed.type)
    if data.type == pa.string():
        return Labels(sorted(str(value).strip() for value in values), "string")
    return Labels(sorted(values), str(data.type))


def _classified(data: Labelled, usable: Array, labels: Labels, path: Names) -> Rows:
    matches = np.array([-1 if k is None else k for k in labels.match(data.values)])
    rows = Rows.of(data.texts, matches[data.codes], _weights(data, usable, path)).take(usable)
    if (rows.classes < 0).any():
        unknown = [data.values[code] for code in np.unique(data.codes[usable][rows.classes < 0])]
        raise ScoreError(
            f"{path} has labels that no training row has ({listing(unknown)}); "
            "remove those rows, or train on some of them."
        )
    return rows


def _weights(data: Labelled, usable: Array, path: Names) -> Array:
    if "weight" not in data.extras:
        return np.ones(len(data.codes), np.float32)
    with suppress(pa.ArrowInvalid):
        weights: Array = data.extras["weight"].cast(pa.float32()).to_numpy(zero_copy_only=False)
        if (np.isfinite(weights) & (weights > 0))[usable].all():
            return weights
    raise ScoreError(f"The --weight column of {path} must hold a number above 0 in every row.")

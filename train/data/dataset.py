"""Read the training rows, settle their classes, and set some aside for validation."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError, UsageError, listing
from scorer.evaluation.labelled import Labelled, read_labelled
from scorer.model.labels import Label, Labels, label_key
from scorer.tables.reader import ReadOptions
from scorer.text.characters import current_characters
from scorer.text.inputs import blank_rows, distinct
from scorer.train.data.label_checks import check_labels
from scorer.train.data.splitting import split_rows
from scorer.train.recipes.recipe import Recipe

log = logging.getLogger(__name__)

MAX_CLASSES = 5000


@dataclass(frozen=True, kw_only=True)
class Sources:
    data: str | Path
    text: Sequence[str] = ()
    label: str | None = None
    vectors: Sequence[str] = ()
    validation: str | Path | None = None
    group: str | None = None
    weight: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True)
class Rows:
    texts: list[pa.Array]
    classes: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: Array) -> "Rows":
        texts = [column.take(to_arrow(rows)) for column in self.texts]
        return Rows(texts, self.classes[rows], self.weights[rows])


@dataclass(frozen=True)
class Dataset:
    columns: list[str]
    label_column: str
    labels: Labels
    everything: Rows  # All usable rows of the training file.
    training: Rows
    validation: Rows
    unused: int  # How many rows of `everything` are on neither side of the split.
    left_out: dict[str, int]


def load_dataset(sources: Sources, recipe: Recipe) -> Dataset:
    if len(sources.text) > 2:
        raise UsageError("Give --text once, or twice for pairs.")
    extras = {"group": sources.group, "weight": sources.weight}
    given = {option: column for option, column in extras.items() if column}
    data, usable, left_out = _read(sources.data, sources, recipe, given)
    if recipe.check_labels:
        check_labels(data, usable)
    labels = _settle_labels(data, usable)
    everything = training = _classified(data, usable, labels, sources.data)
    if lonely := [labels.names[k] for k in np.flatnonzero(np.bincount(everything.classes) == 1)]:
        log.warning("Only one row has each of the labels %s; are they typos?", listing(lonely))
    if path := sources.validation:
        held, held_usable, _ = _read(path, sources, recipe, {})
        validation = _classified(held, held_usable, labels, path)
        unused = 0
    else:
        links = _links(data)[usable]
        sides = split_rows(everything.classes, links, recipe.validation_share, recipe.seed)
        training, validation = map(everything.take, sides)
        if not len(validation):
            raise ScoreError(
                f"{sources.data} has too few different {'groups' if sources.group else 'texts'} "
                "for each label to set any aside; add rows, or give --validation."
            )
        if unused := len(everything) - len(training) - len(validation):
            log.info(
                "%s rows have a text on each side of the split, and join neither.", f"{unused:,}"
            )
    return Dataset(
        data.columns, data.label_column, labels, everything, training, validation, unused, left_out
    )


def _links(data: Labelled) -> Array:
    """Number each row's texts and group, so that equal ones share a number. A blank is alone."""

    def numbered(columns: list[pa.Array], start: int) -> Array:
        values = pa.concat_arrays([column.cast(pa.large_binary()) for column in columns])
        coded = distinct(values)
        alone = len(coded.texts) + np.arange(len(values))
        blank = blank_rows([coded.texts], current_characters())
        numbers = np.where(blank[coded.rows], alone, coded.rows)
        return start + numbers.reshape(len(columns), -1).T

    if "group" in data.extras and len(data.texts) == 1:
        return numbered([data.extras["group"]], 0)
    links = numbered(data.texts, 0)
    if "group" in data.extras:
        links = np.hstack([links, numbered([data.extras["group"]], links.max() + 1)])
    return links


def _read(
    path: str | Path, sources: Sources, recipe: Recipe, extras: dict[str, str]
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


def _classified(data: Labelled, usable: Array, labels: Labels, path: str | Path) -> Rows:
    matches = np.array([-1 if k is None else k for k in labels.match(data.values)])
    rows = Rows(data.texts, matches[data.codes], _weights(data, usable, path)).take(usable)
    if (rows.classes < 0).any():
        unknown = [data.values[code] for code in np.unique(data.codes[usable][rows.classes < 0])]
        raise ScoreError(
            f"{path} has labels that no training row has ({listing(unknown)}); "
            "remove those rows, or train on some of them."
        )
    return rows


def _weights(data: Labelled, usable: Array, path: str | Path) -> Array:
    if "weight" not in data.extras:
        return np.ones(len(data.codes), np.float32)
    with suppress(pa.ArrowInvalid):
        weights: Array = data.extras["weight"].cast(pa.float32()).to_numpy(zero_copy_only=False)
        if (np.isfinite(weights) & (weights > 0))[usable].all():
            return weights
    raise ScoreError(f"The --weight column of {path} must hold a number above 0 in every row.")

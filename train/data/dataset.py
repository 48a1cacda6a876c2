"""From labelled data to the rows that a model trains and is validated on.

`scorer.labelled` reads the labels. The task settles its classes from them, and turns each label
into a target, which is what its loss takes. Then some rows are set aside for validation.
"""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError
from scorer.labelled.copies import copy_hashes, count_conflicts, numbered
from scorer.labelled.frames import Data
from scorer.labelled.reading import Labelled, read_labelled
from scorer.labelled.splitting import (
    MIN_VALIDATION_ROWS,
    Rows,
    Split,
    choose_sides,
    choose_splits,
    dictionary_encoded,
    texts_seen_in,
)
from scorer.model.labels import Labels
from scorer.tables.reader import ReadOptions
from scorer.text.characters import current_characters
from scorer.text.columns import blank_rows
from scorer.text.markup import apply_markup_setting
from scorer.train.recipes.recipe import Recipe
from scorer.train.tasks.table import TRAINING_TASKS
from scorer.train.tasks.task import TrainingTask

log = logging.getLogger(__name__)

MIN_UNSEEN_ROWS = 100  # A --validation file must keep this many rows, or half of them.
# The usual share of validation rows is lowered so as to give about this many, or this many scores.
MAX_VALIDATION_ROWS, MAX_VALIDATION_SCORES = 50_000, 3 * 2**20
RARE_VALIDATION_ROWS, MAX_RAISED_SHARE = 180, 0.3
CHECK_ROWS, CHECK_BYTES = 1000, 2**24


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Where the labelled rows are, and which columns to read."""

    data: Data
    text: Sequence[str] = ()
    label: str | Sequence[str] | None = None
    label_separator: str | None = None
    validation: Data | None = None
    group: str | None = None
    weight: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True)
class Dataset:
    columns: list[str]
    label_column: str
    task: TrainingTask
    everything: Rows  # All usable rows of the training file.
    splits: list[Split]  # There are several for cross-validation.
    is_rebalanced: bool  # Whether the validation rows are weighted back to the mix of strata.
    left_out: dict[str, int]  # The number of unusable rows, by cause.
    # Where each row of `everything` is in the training file. A teacher's rows may follow these.
    positions: Array
    has_true_labels: bool = True  # Otherwise even the validation rows' targets are a teacher's.

    @property
    def headline(self) -> str:
        """Name the figure that each epoch and each candidate reports."""
        return self.task.headline if self.has_true_labels else "teacher_agreement"

    @property
    def labels(self) -> Labels:
        return self.task.labels

    @cached_property
    def class_rows(self) -> Array:
        return self.task.class_rows(self.everything.targets)

    def class_weights(self, targets: Array, recipe: Recipe) -> Array:
        """Return the weight that the recipe gives to each of some rows for its target."""
        return self.task.class_weights(targets, self.class_rows, recipe.class_weights)

    def check_texts(self) -> list[pa.Array]:
        """Return some validation texts, on which to compare an exported model with PyTorch."""
        return self.splits[0].validation.sample(CHECK_ROWS, CHECK_BYTES).plain_texts()


def load_dataset(sources: Sources, recipe: Recipe, pinned: Collection[str] = ()) -> Dataset:
    """Read the labelled rows, make their targets, and split them.

    `pinned` names the settings that the user gave. A pinned `validation_share` is never adjusted.
    """
    extras = {"group": sources.group, "weight": sources.weight}
    given = {option: column for option, column in extras.items() if column}
    data, usable, left_out = _read(sources.data, sources, recipe, given)
    recipe = replace(recipe, task=data.task)
    # Classes that a file declares by name need no check that they are classes.
    check_labels = recipe.check_labels and not data.has_class_names
    task = TRAINING_TASKS[data.task].settle(data, usable, check_labels)
    everything = _rows(data, usable, task, sources.data)
    _warn_of_conflicts(everything, sources.data)

    if validation := _given_validation(sources, recipe, task, everything):
        splits, is_rebalanced = [Split(everything, validation)], False
    else:
        groups = data.extras["group"].take(to_arrow(usable)) if sources.group else None
        strata = task.strata(everything.targets)
        # Cross-validation leaves no single model to keep, so it needs `refit`.
        share, most = recipe.validation_share, len(everything)
        if share == Recipe.validation_share and "validation_share" not in pinned:
            most = min(MAX_VALIDATION_ROWS, MAX_VALIDATION_SCORES // len(task.labels))
            share = min(_usual_share(task, everything, recipe), most / len(everything))
        splits, is_rebalanced = choose_splits(
            everything, strata, groups, share, recipe.seed, allow_folds=recipe.refit
        )
        # Every stratum gets a validation row, which with thousands of labels can be far too many.
        splits = [Split(rows, held.sample(2 * most, held.nbytes)) for rows, held in splits]
    if not len(splits[0].validation):
        units = "groups or texts" if sources.group else "texts"
        raise ScoreError(
            f"{sources.data} has too few different {units} "
            "for each label to set any aside; add rows, or give --validation other texts."
        )
    return Dataset(
        data.columns, data.label_column, task, everything, splits, is_rebalanced, left_out, usable
    )


def _usual_share(task: TrainingTask, rows: Rows, recipe: Recipe) -> float:
    """Return the validation share, raised if it would hold few rows of the rarer of two classes.

    The search would otherwise see mostly noise, and a larger share costs nothing if a refit
    follows. It is not raised for a small data set, which is cross-validated.
    """
    share = recipe.validation_share
    is_split = share * len(rows) >= MIN_VALIDATION_ROWS
    if not (task.is_binary(len(task.labels)) and recipe.refit and is_split):
        return share
    wanted = RARE_VALIDATION_ROWS / int(task.class_rows(rows.targets).min())
    return min(max(share, wanted), MAX_RAISED_SHARE)


def taught_dataset(
    columns: list[str], label_column: str, task: TrainingTask, rows: Rows, recipe: Recipe
) -> Dataset:
    """Split rows that have only a teacher's targets."""
    # Validation measures only agreement with the teacher, so two rows that share one of several
    # texts may be on different sides. Only copies of a whole row stay together.
    links = numbered(copy_hashes(rows.texts))[:, None]
    strata = task.strata(rows.targets)
    sides = choose_sides(strata, links, recipe.validation_share, recipe.seed, recipe.refit)
    splits = [Split(rows.take(training), rows.take(validation)) for training, validation in sides]
    if not len(splits[0].validation):
        raise ScoreError("The teacher gave each class too few rows to set any aside; add rows.")
    return Dataset(
        columns,
        label_column,
        task,
        rows,
        splits,
        False,
        {},
        np.arange(len(rows)),
        has_true_labels=False,
    )


def _given_validation(
    sources: Sources, recipe: Recipe, task: TrainingTask, training: Rows
) -> Rows | None:
    """Return the rows of --validation that are no copies of training rows, if enough are left."""
    path = sources.validation
    if not path:
        return None
    data, usable, _ = _read(path, sources, recipe, {}, task.labels)
    rows = _rows(data, usable, task, path)
    is_copy, shares_a_text = texts_seen_in(training, rows)
    unseen = rows.take(np.flatnonzero(~is_copy))
    overlap = f"{path}: {is_copy.sum():,} of {len(rows):,} rows are also in the training data"
    if len(unseen) < min(MIN_UNSEEN_ROWS, len(rows) / 2):
        log.warning("%s, so a split of the training rows is used for validation instead.", overlap)
        return None
    if is_copy.any():
        log.warning("%s, and are left out of the validation.", overlap)
    if count := int((shares_a_text & ~is_copy).sum()):
        log.warning(
            "%s: in %s rows, one of the texts is also in the training data, so the figures may be "
            "too high for wholly new texts.",
            path,
            f"{count:,}",
        )
    return unseen


def _warn_of_conflicts(rows: Rows, path: Data) -> None:
    repeated = rows.repeated()
    if len(repeated) and (count := count_conflicts(repeated.texts, repeated.targets)):
        log.warning(
            "%s: texts with conflicting labels in different rows: %s. All their rows are used, so "
            "to correct a label, replace its row.",
            path,
            f"{count:,}",
        )


def _read(
    path: Data,
    sources: Sources,
    recipe: Recipe,
    extras: dict[str, str],
    known: Labels | None = None,
) -> tuple[Labelled, Array, dict[str, int]]:
    """Return a file's rows, the numbers of those with text and a label, and counts of the rest."""
    verbatim = not recipe.check_labels
    data = read_labelled(
        path,
        sources.reading,
        sources.text,
        sources.label,
        manifest=None,
        known=known,
        verbatim=verbatim,
        task=recipe.task,
        separator=sources.label_separator,
        **extras,
    )
    # All of training sees the texts without their markup, and `finish` has the model strip it.
    data = replace(data, texts=apply_markup_setting(data.texts, recipe.markup))
    data = replace(data, texts=dictionary_encoded(data.texts))
    pa.default_memory_pool().release_unused()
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


def _rows(data: Labelled, usable: Array, task: TrainingTask, path: Data) -> Rows:
    targets = task.targets(data, usable, str(path))
    weights = np.ones(len(targets), np.float32)
    if "weight" in data.extras:
        weights[usable] = _weights(data.extras["weight"].take(to_arrow(usable)), path)
    return Rows.of(data.texts, targets, weights).take(usable)


def _weights(cells: pa.Array, path: Data) -> Array:
    with suppress(pa.ArrowInvalid):
        weights: Array = cells.cast(pa.float32()).to_numpy(zero_copy_only=False)
        if (np.isfinite(weights) & (weights > 0)).all():
            # Small weights are scaled up to a maximum of 1, or the `l2` penalty would swamp them.
            return weights / min(weights.max(), np.float32(1))
    raise ScoreError(f"The --weight column of {path} must hold a number above 0 in every row.")

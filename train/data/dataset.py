"""Read the training rows, settle their labels, and set some aside for validation."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of, offsets_of, to_arrow
from scorer.errors import ScoreError
from scorer.labelled.frames import Data
from scorer.labelled.reading import Labelled, read_labelled
from scorer.labelled.splitting import Rows, Split, cross_validation_folds, deduplicated, split_rows
from scorer.model.labels import Labels
from scorer.tables.reader import ReadOptions
from scorer.text.characters import current_characters
from scorer.text.columns import blank_rows, distinct
from scorer.train.recipes.recipe import Recipe
from scorer.train.tasks.task import TrainingTask

log = logging.getLogger(__name__)

MIN_VALIDATION_ROWS = 500
CHECK_ROWS, CHECK_BYTES = 1000, 2**24


@dataclass(frozen=True, kw_only=True)
class Sources:
    data: Data
    text: Sequence[str] = ()
    label: str | Sequence[str] | None = None
    label_separator: str | None = None
    vectors: Sequence[str] = ()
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
    left_out: dict[str, int]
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

    def class_weights(self, targets: Array, recipe: Recipe) -> Array:
        """Return the weight that the recipe gives to each of some rows for its target."""
        return self.task.class_weights(targets, self.everything.targets, recipe.class_weights)

    def check_texts(self) -> list[pa.Array]:
        """Return some validation texts, on which to compare an exported model with PyTorch."""
        return self.splits[0].validation.sample(CHECK_ROWS, CHECK_BYTES).plain_texts()


def load_dataset(sources: Sources, recipe: Recipe) -> Dataset:
    extras = {"group": sources.group, "weight": sources.weight}
    given = {option: column for option, column in extras.items() if column}
    data, usable, left_out = _read(sources.data, sources, recipe, given)
    recipe = replace(recipe, task=data.task)
    task = recipe.task_type.settle(data, usable, recipe.check_labels)
    everything = _rows(data, usable, task, str(sources.data))
    if path := sources.validation:
        held, held_usable, _ = _read(path, sources, recipe, {})
        splits = [Split(everything, _rows(held, held_usable, task, str(path)))]
        is_rebalanced = False
    else:
        group = data.extras["group"].take(to_arrow(usable)) if sources.group else None
        splits, is_rebalanced = _split(everything, group, task, recipe)
        if not len(splits[0].validation):
            raise ScoreError(
                f"{sources.data} has too few different {'groups' if sources.group else 'texts'} "
                "for each label to set any aside; add rows, or train with --validation."
            )
    return Dataset(
        data.columns, data.label_column, task, everything, splits, is_rebalanced, left_out, usable
    )


def _split(
    rows: Rows, group: pa.Array | None, task: TrainingTask, recipe: Recipe
) -> tuple[list[Split], bool]:
    """Return the splits, and whether the validation rows had to be weighted."""
    strata = task.strata(rows.targets)
    sides = _sides(strata, _links(rows, group), recipe)
    kept, aside = sides[0]
    unused = len(rows) - len(kept) - len(aside)
    if not unused:
        return [Split(rows.take(kept), rows.take(aside)) for kept, aside in sides], False
    log.info("%s rows have a text on each side of the split, and join neither.", f"{unused:,}")
    validation = _rebalanced(rows.take(aside), strata[aside], strata)
    return [Split(rows.take(kept), validation)], True


def taught_dataset(
    columns: list[str], label_column: str, task: TrainingTask, rows: Rows, recipe: Recipe
) -> Dataset:
    """Split rows that have only a teacher's targets."""
    positions = np.arange(len(rows))
    links = positions[:, None]  # No two of these rows are the same.
    sides = _sides(task.strata(rows.targets), links, recipe)
    splits = [Split(rows.take(kept), rows.take(aside)) for kept, aside in sides]
    if not len(splits[0].validation):
        raise ScoreError("The teacher gave each class too few rows to set any aside; add rows.")
    return Dataset(
        columns, label_column, task, rows, splits, False, {}, positions, has_true_labels=False
    )


def _sides(strata: Array, links: Array, recipe: Recipe) -> list[tuple[Array, Array]]:
    """Cross-validate if one split would be too small, and the model is refitted in any case."""
    sides = []
    if recipe.refit and recipe.validation_share * len(strata) < MIN_VALIDATION_ROWS:
        sides = cross_validation_folds(strata, links, recipe.seed)
    return sides or [split_rows(strata, links, recipe.validation_share, recipe.seed)]


def _rebalanced(validation: Rows, strata: Array, all_strata: Array) -> Rows:
    """The split took more of some strata than of others, so let weights restore their mix."""
    wanted = np.bincount(all_strata)
    found = np.bincount(strata, minlength=len(wanted)).clip(1)
    return replace(validation, weights=validation.weights * (wanted / found)[strata])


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
    path: Data, sources: Sources, recipe: Recipe, extras: dict[str, str]
) -> tuple[Labelled, Array, dict[str, int]]:
    """Return a file's rows, the numbers of those with text and a label, and counts of the rest."""
    verbatim = not recipe.check_labels
    data = read_labelled(
        path,
        sources.reading,
        sources.text,
        sources.label,
        manifest=None,
        verbatim=verbatim,
        task=recipe.task,
        separator=sources.label_separator,
        **extras,
    )
    data = replace(data, texts=[deduplicated(column) for column in data.texts])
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


def _rows(data: Labelled, usable: Array, task: TrainingTask, source: str) -> Rows:
    targets = task.targets(data, usable, source)
    return Rows.of(data.texts, targets, _weights(data, usable, source)).take(usable)


def _weights(data: Labelled, usable: Array, path: Data) -> Array:
    if "weight" not in data.extras:
        return np.ones(len(data.codes), np.float32)
    with suppress(pa.ArrowInvalid):
        weights: Array = data.extras["weight"].cast(pa.float32()).to_numpy(zero_copy_only=False)
        if (np.isfinite(weights) & (weights > 0))[usable].all():
            # Weights that add up to 1 would leave the penalty stronger than all the rows together.
            return weights / min(weights[usable].max(), np.float32(1))
    raise ScoreError(f"The --weight column of {path} must hold a number above 0 in every row.")

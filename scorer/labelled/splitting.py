"""Rows with their targets, and their division into training and validation rows.

A split spreads each *stratum*, such as a class, evenly over its sides, and lets no *link* cross
between them. A link is a number for a text or a group, which copies of the text and rows of the
group share. The array `links` has the shape [rows, links in a row].
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of, offsets_of, to_arrow
from scorer.labelled.copies import BLANK, copy_hashes, numbered
from scorer.text.characters import current_characters
from scorer.text.columns import blank_rows, distinct, joined, row_sizes

log = logging.getLogger(__name__)

Sides: TypeAlias = tuple[Array, Array]  # The numbers of the training and the validation rows.

MIN_VALIDATION_ROWS = 500  # A smaller split is too noisy, so cross-validation is preferred.
MAX_CATEGORY_BYTES = 24
MAX_CATEGORIES = 200
FOLDS = 5
ENOUGH_ROWS = 1000  # Cross-validation stops once it has validated on this many rows.
SHARED_TEXTS_HELD = 1 / 3  # See `_separate_copies`.


@dataclass(frozen=True)
class Rows:
    """Labelled rows, stored so that selecting some of them does not copy their texts."""

    texts: list[pa.Array]  # Each column is dictionary-encoded.
    targets: Array  # Only the task knows their form.
    weights: Array  # How many rows each one counts as.
    # Whether each column is a short category. Equal categories do not make two rows alike.
    is_category: list[bool]

    @classmethod
    def of(cls, texts: Sequence[pa.Array], targets: Array, weights: Array) -> Self:
        encoded = dictionary_encoded(texts)
        is_category = [_is_category(column) for column in encoded]
        if all(is_category):
            is_category = [False] * len(encoded)
        return cls(encoded, targets, weights, is_category)

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def column_bytes(self) -> list[int]:
        return [int(row_sizes(column).sum()) for column in self.texts]

    @property
    def nbytes(self) -> int:
        return sum(self.column_bytes)

    @cached_property
    def dictionary_hashes(self) -> list[Array]:
        """For each column, a hash of each text in its dictionary, which its copies share."""
        return [copy_hashes([column.dictionary]) for column in self.texts]

    @property
    def free_columns(self) -> list[int]:
        """The columns that are not categories."""
        return [at for at, is_category in enumerate(self.is_category) if not is_category]

    def repeated(self) -> Self:
        """Return the rows that have a copy among the others."""
        pairs = zip(self.dictionary_hashes, self.texts, strict=True)
        hashes = np.sum([hashes[codes_of(column)] for hashes, column in pairs], axis=0)
        numbers = numbered(hashes)
        return self.take(np.flatnonzero(np.bincount(numbers)[numbers] > 1))

    def take(self, rows: Array) -> Self:
        texts = [column.take(to_arrow(rows)) for column in self.texts]
        return replace(self, texts=texts, targets=self.targets[rows], weights=self.weights[rows])

    def sample(self, most_rows: int, most_bytes: int) -> Self:
        """Return these rows if they are within both limits, and else a random part that is."""
        count = min(most_rows, len(self) * most_bytes // max(1, self.nbytes))
        if count >= len(self):
            return self
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[: max(1, count)]))

    def plain_texts(self) -> list[pa.Array]:
        return [joined([column]) for column in self.texts]


class Split(NamedTuple):
    training: Rows
    validation: Rows


def dictionary_encoded(columns: Sequence[pa.Array]) -> list[pa.Array]:
    """Dictionary-encode plain columns. Several are encoded over their distinct texts.

    A single column's texts seldom repeat, and finding those that do takes four times its memory.
    """
    encoded = []
    for column in columns:
        if not pa.types.is_dictionary(column.type):
            texts, rows = distinct(column) if len(columns) > 1 else (column, np.arange(len(column)))
            column = pa.DictionaryArray.from_arrays(to_arrow(rows), texts, safe=False)
        encoded.append(column)
    return encoded


def _is_category(column: pa.DictionaryArray) -> bool:
    is_few = len(column.dictionary) <= min(MAX_CATEGORIES, math.isqrt(len(column)))
    return is_few and bool(row_sizes(column).mean() <= MAX_CATEGORY_BYTES)


def choose_splits(
    rows: Rows, strata: Array, groups: pa.Array | None, share: float, seed: int, allow_folds: bool
) -> tuple[list[Split], bool]:
    """Return one split, or the folds of a cross-validation if one split would be too small.

    A row that shares a text with each side is in neither. Also return whether the validation rows
    were weighted to make up for such rows.
    """
    links = _text_links(rows)
    if groups is None:
        sides = choose_sides(strata, links, share, seed, allow_folds)
    else:
        sides = _choose_grouped_sides(strata, links, _group_links(groups), share, seed, allow_folds)
    splits = [Split(rows.take(training), rows.take(validation)) for training, validation in sides]
    training, validation = sides[0]
    unused = len(rows) - len(training) - len(validation)
    if len(sides) > 1 or not unused:
        return splits, False
    log.info("%s rows have something on each side of the split, and join neither.", f"{unused:,}")
    weighted = _rebalanced(splits[0].validation, strata[validation], strata)
    return [Split(splits[0].training, weighted)], True


def texts_seen_in(training: Rows, validation: Rows) -> tuple[Array, Array]:
    """Flag the validation rows all of whose texts are training texts, and those with any."""
    free = training.free_columns
    known = np.concatenate([copy_hashes([training.texts[at]], ordered=True) for at in free])
    hashes = np.stack([copy_hashes([validation.texts[at]], ordered=True) for at in free], axis=1)
    is_blank = hashes == BLANK
    is_seen = np.isin(hashes, known) & ~is_blank
    has_any = is_seen.any(axis=1)
    return has_any & (is_seen | is_blank).all(axis=1), has_any


def _text_links(rows: Rows) -> Array:
    """Give the copies of a text one link, in whichever columns they are."""
    by_column = [rows.dictionary_hashes[at] for at in rows.free_columns]
    starts = offsets_of(np.array(list(map(len, by_column))))[:-1]
    entries = np.stack([codes_of(rows.texts[at]) for at in rows.free_columns], axis=1) + starts
    hashes = np.concatenate(by_column)
    return _unlink_blanks(entries, numbered(hashes), hashes == BLANK)


def _group_links(groups: pa.Array) -> Array:
    names, entries = distinct(groups)
    is_blank = blank_rows([names], current_characters())
    return _unlink_blanks(entries[:, None], np.arange(len(names)), is_blank)


def _unlink_blanks(entries: Array, links: Array, is_blank: Array) -> Array:
    """Look up the link of each cell's dictionary entry. A blank cell gets a link of its own."""
    own_links = len(links) + np.arange(entries.size).reshape(entries.shape)
    return np.where(is_blank[entries], own_links, links[entries])


def choose_sides(
    strata: Array, links: Array, share: float, seed: int, allow_folds: bool
) -> list[Sides]:
    """Return the rows of each fold if one split would be too small, and else those of a split."""
    is_small = share * len(strata) < MIN_VALIDATION_ROWS
    if allow_folds and is_small and (folds := cross_validation_folds(strata, links, seed)):
        return folds
    return [split_rows(strata, links, share, seed)]


def _choose_grouped_sides(
    strata: Array, texts: Array, groups: Array, share: float, seed: int, allow_folds: bool
) -> list[Sides]:
    """Keep both the groups and the copies of a text together."""
    links = np.hstack([texts, groups + texts.max() + 1])
    if texts.shape[1] > 1:
        return choose_sides(strata, links, share, seed, allow_folds)
    components = _components(links, int(links.max()) + 1)[links[:, :1]]
    if _fit_in_folds(components[:, 0]):
        return choose_sides(strata, components, share, seed, allow_folds)
    # One text such as "Thanks" can connect most groups. Then the groups are split first.
    by_group = choose_sides(strata, groups, share, seed, allow_folds)
    sides = [_separate_copies(strata, texts[:, 0], held, seed) for _, held in by_group]
    return [both for both in sides if _validation_rows(both)] or sides[:1]


def _separate_copies(strata: Array, texts: Array, validation: Array, seed: int) -> Sides:
    """Leave out the validation rows that have a copy in training.

    If that would leave out most of them, a share of the repeated texts (SHARED_TEXTS_HELD) is
    kept for validation, and their copies are left out of training instead.
    """
    is_held = np.zeros(len(strata), bool)
    is_held[validation] = True
    is_text_held = ~np.isin(texts, texts[~is_held])
    if is_text_held.sum() < len(validation) / 2:
        is_text_held |= _hold_out(strata, texts, SHARED_TEXTS_HELD, seed)
    return _sides(strata, np.stack([is_held, is_text_held], axis=1))


def _rebalanced(validation: Rows, strata: Array, all_strata: Array) -> Rows:
    """Weight the validation rows, so that their mix of strata is that of all the rows."""
    wanted = np.bincount(all_strata)
    found = np.bincount(strata, minlength=len(wanted)).clip(1)
    return replace(validation, weights=validation.weights * (wanted / found)[strata])


def split_rows(strata: Array, links: Array, share: float, seed: int) -> Sides:
    """Return the training and the validation rows, which have no link in common.

    Each connected component of rows goes to one side as a whole.

    Randomly paired "unrelated" rows can connect nearly everything into one component. In that
    case, up to three of the commonest strata are ignored in finding the components, and a row of
    theirs that has a link on each side joins neither.
    """
    is_ignored = np.zeros(len(strata), bool)  # These rows are ignored in finding the components.
    best = np.arange(len(strata)), np.arange(0)
    for commonest in [*np.argsort(-np.bincount(strata))[:3], None]:
        components = _components(links[~is_ignored], int(links.max()) + 1)[links]
        held = _hold_out(strata[~is_ignored], components[~is_ignored, 0], share, seed)
        sides = np.isin(components, components[~is_ignored][held])
        best = max(best, _sides(strata, sides), key=_validation_rows)
        if links.shape[1] == 1 or held.mean() >= share / 2 or commonest is None:
            break
        is_ignored |= strata == commonest
        if is_ignored.all():
            break
    # If there are still too few validation rows, hold out links at random. A row is then a
    # validation row if all of its links were drawn.
    if links.shape[1] > 1 and len(best[1]) < share**2 * len(strata) / 2:
        chosen = np.random.default_rng(seed).random(links.max() + 1) < share ** (1 / links.shape[1])
        best = max(best, _sides(strata, chosen[links]), key=_validation_rows)
    return best


def _validation_rows(sides: Sides) -> int:
    return len(sides[1])


def cross_validation_folds(strata: Array, links: Array, seed: int) -> list[Sides]:
    """Return the training and validation rows of each fold, with no link across any of them.

    The list is empty if one connected component of rows is too large to fit in a fold.
    """
    groups = _components(links, int(links.max()) + 1)[links[:, 0]]
    if not _fit_in_folds(groups):
        return []
    fold_of_row = deal_folds(strata, groups, seed)
    folds, validated = [], 0
    for fold in range(FOLDS):
        held = _keeping_every_stratum(strata, groups, fold_of_row == fold)
        if held.any() and validated < ENOUGH_ROWS:
            folds.append((np.flatnonzero(~held), np.flatnonzero(held)))
            validated += int(held.sum())
    return folds


def _fit_in_folds(components: Array) -> bool:
    return bool(np.bincount(components).max() <= max(1, len(components) / FOLDS))


def deal_folds(strata: Array, keys: Array, seed: int) -> Array:
    """Return each row's fold. Each stratum is spread evenly, and equal `keys` stay together."""
    groups, sizes, group_strata = _groups(strata, keys)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), np.int64)
    by_stratum = shuffled[group_strata[shuffled].argsort(kind="stable")]
    fold_of_group[by_stratum] = np.arange(len(sizes)) % FOLDS
    folds: Array = fold_of_group[groups]
    return folds


def _sides(strata: Array, held: Array) -> Sides:
    """Return the rows with no held-out link for training, and those with only such for validation.

    If that would leave a stratum with no training row, every row is a training row.
    """
    training, validation = np.flatnonzero(~held.any(1)), np.flatnonzero(held.all(1))
    if len(np.setdiff1d(strata, strata[training])):
        return np.arange(len(strata)), np.arange(0)
    return training, validation


def _components(links: Array, count: int) -> Array:
    """Find the connected components, and label each number with the lowest in its component."""
    labels = np.arange(count)
    while len(links) and (labels[links] != labels[links[:, :1]]).any():
        roots = labels[links]
        np.minimum.at(labels, roots, roots.min(1, keepdims=True))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _groups(strata: Array, keys: Array) -> tuple[Array, Array, Array]:
    """Group the rows by `keys`. Return each row's group, and each group's size and stratum."""
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    frequency = np.bincount(strata)
    # A group counts as its rarest stratum, since that is the hardest one to divide evenly.
    group_strata = np.empty(len(sizes), np.int64)
    commonest_first = np.argsort(-frequency[strata], kind="stable")
    group_strata[groups[commonest_first]] = strata[commonest_first]
    return groups, sizes, group_strata


def _hold_out(strata: Array, keys: Array, share: float, seed: int) -> Array:
    """Mark about `share` of each stratum for validation.

    Rows with equal `keys` stay together, and every stratum keeps some training rows.
    """
    groups, sizes, group_strata = _groups(strata, keys)
    held = np.zeros(len(sizes), bool)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    by_stratum = shuffled[group_strata[shuffled].argsort(kind="stable")]
    for members in np.split(by_stratum, np.flatnonzero(np.diff(group_strata[by_stratum])) + 1):
        wanted = share * sizes[members].sum()
        # The largest group stays in training, so that the stratum has training rows.
        members = np.delete(members, sizes[members].argmax())
        fitting = members[sizes[members] <= 2 * wanted]
        count = np.searchsorted(np.cumsum(sizes[fitting]) - sizes[fitting] / 2, wanted)
        smallest = members[np.argsort(sizes[members])[:1]]
        held[fitting[:count] if count else smallest] = True
    return _keeping_every_stratum(strata, groups, held[groups])


def _keeping_every_stratum(strata: Array, groups: Array, held: Array) -> Array:
    """If a stratum would have no training row, move one of its groups back to training."""
    for missing in np.setdiff1d(strata, strata[~held]):
        held &= groups != groups[strata == missing][0]
    return held

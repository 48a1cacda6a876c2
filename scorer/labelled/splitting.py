"""Rows with their targets, and their division into training and validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.text.columns import distinct, joined, row_sizes

MAX_CATEGORY_BYTES = 24
MAX_CATEGORIES = 200
FOLDS = 5
ENOUGH_ROWS = 1000  # Cross-validation stops once it has validated on this many rows.


@dataclass(frozen=True)
class Rows:
    texts: list[pa.Array]  # Each column is dictionary-encoded, over its distinct texts.
    targets: Array  # Only the task knows their form.
    weights: Array  # How many rows each one counts as.
    # Whether each column is a short category. Equal categories do not make two rows alike.
    is_category: list[bool]

    @classmethod
    def of(cls, texts: Sequence[pa.Array], targets: Array, weights: Array) -> Self:
        encoded = [deduplicated(column) for column in texts]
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


def deduplicated(column: pa.Array) -> pa.Array:
    """Dictionary-encode a plain column over its distinct texts."""
    if pa.types.is_dictionary(column.type):
        return column
    texts, rows = distinct(column)
    return pa.DictionaryArray.from_arrays(to_arrow(rows), texts, safe=False)


def _is_category(column: pa.DictionaryArray) -> bool:
    is_few = len(column.dictionary) <= min(MAX_CATEGORIES, math.isqrt(len(column)))
    return is_few and bool(row_sizes(column).mean() <= MAX_CATEGORY_BYTES)


def split_rows(strata: Array, links: Array, share: float, seed: int) -> tuple[Array, Array]:
    """Return the training and the validation rows, which have no link in common.

    `links` has the shape [rows, n]. It gives a number to each of a row's texts and to its group,
    and no number may appear on both sides of the split. Each connected component of rows
    therefore goes to one side as a whole.

    Randomly paired "unrelated" rows can connect nearly everything into one component. In that
    case, up to three of the commonest strata are ignored in finding the components, and a row of
    theirs that has a link on each side joins neither.
    """
    loose = np.zeros(len(strata), bool)  # These rows are ignored in finding the components.
    best = np.arange(len(strata)), np.arange(0)
    for commonest in [*np.argsort(-np.bincount(strata))[:3], None]:
        components = _components(links[~loose], int(links.max()) + 1)[links]
        held = _hold_out(strata[~loose], components[~loose, 0], share, seed)
        sides = np.isin(components, components[~loose][held])
        best = max(best, _sides(strata, sides), key=_validation_rows)
        if links.shape[1] == 1 or held.mean() >= share / 2 or commonest is None:
            break
        loose |= strata == commonest
        if loose.all():
            break
    # If there are still too few validation rows, hold out links at random. A row is then a
    # validation row if all of its links were drawn.
    if links.shape[1] > 1 and len(best[1]) < share**2 * len(strata) / 2:
        chosen = np.random.default_rng(seed).random(links.max() + 1) < share ** (1 / links.shape[1])
        best = max(best, _sides(strata, chosen[links]), key=_validation_rows)
    return best


def _validation_rows(sides: tuple[Array, Array]) -> int:
    return len(sides[1])


def cross_validation_folds(strata: Array, links: Array, seed: int) -> list[tuple[Array, Array]]:
    """Return the training and validation rows of each fold, with no link across any of them.

    The list is empty if one connected component of rows is too large to fit in a fold.
    """
    groups = _components(links, int(links.max()) + 1)[links[:, 0]]
    if np.bincount(groups).max() > max(1, len(strata) / FOLDS):
        return []
    fold_of_row = deal_folds(strata, groups, seed)
    folds, validated = [], 0
    for fold in range(FOLDS):
        held = _keeping_every_stratum(strata, groups, fold_of_row == fold)
        if held.any() and validated < ENOUGH_ROWS:
            folds.append((np.flatnonzero(~held), np.flatnonzero(held)))
            validated += int(held.sum())
    return folds


def deal_folds(strata: Array, keys: Array, seed: int) -> Array:
    """Return each row's fold. Each stratum is spread evenly, and equal `keys` stay together."""
    groups, sizes, group_strata = _groups(strata, keys)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), np.int64)
    by_stratum = shuffled[group_strata[shuffled].argsort(kind="stable")]
    fold_of_group[by_stratum] = np.arange(len(sizes)) % FOLDS
    folds: Array = fold_of_group[groups]
    return folds


def _sides(strata: Array, held: Array) -> tuple[Array, Array]:
    """Return the rows with no held link, and those whose links are all held.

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
    # A group belongs with its rarest stratum, which is the one that is hardest to spread.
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
    for stratum in np.unique(group_strata):
        members = shuffled[group_strata[shuffled] == stratum]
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

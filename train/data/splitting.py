"""Choose the validation rows."""

import numpy as np

from scorer.compute.arrays import Array


def split_rows(classes: Array, links: Array, share: float, seed: int) -> tuple[Array, Array]:
    """Return the training and the validation rows, which have no link in common.

    `links` [rows, n] numbers what a row must not share across the split: its texts, its group.
    Rows that are connected through links go to one side together. If that leaves one great
    tangle, as randomly paired "unrelated" rows do, the commonest classes stop connecting, and
    their rows that span both sides go to neither.
    """
    loose = np.zeros(len(classes), bool)
    best = np.arange(len(classes)), np.arange(0)
    for commonest in [*np.argsort(-np.bincount(classes))[:3], None]:
        components = _components(links[~loose], int(links.max()) + 1)[links]
        held = _hold_out(classes[~loose], components[~loose, 0], share, seed)
        sides = np.isin(components, components[~loose][held])
        best = max(best, _sides(classes, sides), key=lambda rows: len(rows[1]))
        if links.shape[1] == 1 or held.mean() >= share / 2 or commonest is None:
            break
        loose |= classes == commonest
        if loose.all():
            break
    if links.shape[1] > 1 and len(best[1]) < share**2 * len(classes) / 2:
        chosen = np.random.default_rng(seed).random(links.max() + 1) < share ** (1 / links.shape[1])
        best = max(best, _sides(classes, chosen[links]), key=lambda rows: len(rows[1]))
    return best


def _sides(classes: Array, held: Array) -> tuple[Array, Array]:
    training, validation = np.flatnonzero(~held.any(1)), np.flatnonzero(held.all(1))
    if len(np.setdiff1d(classes, classes[training])):
        return np.arange(len(classes)), np.arange(0)
    return training, validation


def _components(links: Array, count: int) -> Array:
    """Give linked numbers one label: the lowest among them."""
    labels = np.arange(count)
    while len(links) and (labels[links] != labels[links[:, :1]]).any():
        roots = labels[links]
        np.minimum.at(labels, roots, roots.min(1, keepdims=True))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _hold_out(classes: Array, groups: Array, share: float, seed: int) -> Array:
    """Mark about `share` of each class. No group is split, and every class keeps training rows."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    frequency = np.bincount(classes)
    # A group belongs with its rarest class, which is the one that is hardest to spread.
    strata = np.empty(len(sizes), np.int64)
    commonest_first = np.argsort(-frequency[classes], kind="stable")
    strata[groups[commonest_first]] = classes[commonest_first]

    held = np.zeros(len(sizes), bool)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    for stratum in np.unique(strata):
        members = shuffled[strata[shuffled] == stratum]
        wanted = share * sizes[members].sum()
        # Each group here has a row of this class, so leaving one behind keeps the class.
        members = np.delete(members, sizes[members].argmax())
        fitting = members[sizes[members] <= 2 * wanted]
        count = np.searchsorted(np.cumsum(sizes[fitting]) - sizes[fitting] / 2, wanted)
        held[fitting[:count] if count else members[np.argsort(sizes[members])[:1]]] = True

    marked: Array = held[groups]
    for missing in np.setdiff1d(classes, classes[~marked]):
        marked &= groups != groups[classes == missing][0]
    return marked

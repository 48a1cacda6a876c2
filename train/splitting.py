"""Choose the validation rows."""

import numpy as np

from scorer.arrays import Array


def hold_out(classes: Array, groups: Array, share: float, seed: int) -> Array:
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

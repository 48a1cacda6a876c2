"""Choose each label's threshold on validation rows, in a way that a few rows cannot sway.

Searching for the cut with the best F1 would fit the noise in a rare label's rows. But where
probabilities are calibrated, the best threshold is half of the best F1, and the best F1 is a far
steadier thing to estimate than the place where it is reached.
"""

import numpy as np

from scorer.compute.arrays import Array

ROUNDS = 6
# Each label starts with this many rows' worth of the F1 of all labels together.
PRIOR_ROWS = 4.0
# F1 falls faster above its best threshold than below it, so an estimate should err on the low side.
CAUTION = 0.85
LOWEST, HIGHEST = 0.05, 0.5
DIGITS = 4


def choose_thresholds(probabilities: Array, targets: Array, weights: Array) -> Array:
    """Return the thresholds that maximize the sum of micro and macro F1, by a fixed point.

    Giving a label to one more row, with probability p, changes an F1 by (2p - F1) / size, where the
    size counts the true and the predicted rows. A threshold is the p at which the changes cancel.
    """
    labels = probabilities.shape[1]
    weighted_truth = targets * weights.astype(np.float32)[:, None]
    support = weighted_truth.sum(0, dtype=np.float64)
    thresholds = np.full(labels, HIGHEST / 2)
    for _ in range(ROUNDS):
        chosen = probabilities >= thresholds
        right = weighted_truth.sum(0, np.float64, where=chosen)
        sizes = support + np.einsum("r,rl->l", weights, chosen)
        size = max(sizes.sum(), 1)
        micro_f1 = 2 * right.sum() / size
        f1 = (2 * right + PRIOR_ROWS * micro_f1) / (sizes + PRIOR_ROWS)
        own_share = size / (size + labels * (sizes + PRIOR_ROWS))
        thresholds = ((own_share * f1 + (1 - own_share) * micro_f1) / 2).clip(LOWEST, HIGHEST)
    cautious: Array = (CAUTION * thresholds).round(DIGITS)
    return cautious

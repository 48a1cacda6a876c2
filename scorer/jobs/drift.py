"""How some rows differ from a model's training rows, and how much of that sampling explains."""

import math

from scorer.model.schema import Training
from scorer.model.tasks.task import STANDARD_ERRORS, Drift


def length_drift(words: int, rows: int, training: Training) -> Drift:
    """Compare mean lengths.

    The spread of lengths is not recorded. It is taken to equal their mean, as in an exponential
    distribution, which gives the logarithm of the mean a standard error of 1 / sqrt(rows).
    """
    length = words / rows
    shorter, longer = sorted([length, training.mean_words])
    ratio = shorter / longer if longer else 1.0
    margin = math.exp(STANDARD_ERRORS / math.sqrt(rows))
    return Drift(length, training.mean_words, 1 - ratio, max(0.0, 1 - ratio * margin))


def unknown_word_drift(unknown_words: int, words: int, rows: int, training: Training) -> Drift:
    """Compare the shares of unknown words. These cluster in rows, so each row is one draw."""
    rate = unknown_words / max(1, words)
    usual = training.unknown_word_rate
    excess = max(0.0, rate - usual)
    standard_error = math.sqrt(max(0.0, usual * (1 - usual)) / rows)
    return Drift(rate, usual, excess, max(0.0, excess - STANDARD_ERRORS * standard_error))

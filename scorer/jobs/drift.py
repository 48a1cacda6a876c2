"""How far some rows differ from a model's own data, and how much of that sampling explains.

Predictions are compared with the model's predictions on its validation rows, and not with the
training labels: a weak model favours the common classes even in a fair sample. Both sides of each
comparison are samples, so the noise of both is allowed for.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.model.manifest import Manifest
from scorer.model.schema import Training
from scorer.model.tasks.regression import Regression
from scorer.model.tasks.single import SingleLabel
from scorer.model.tasks.task import Tally

# A difference of up to this many standard errors is put down to sampling. It is the usual limit of
# a control chart, because a gate is applied to many files, night after night.
STANDARD_ERRORS = 3


class Drift(NamedTuple):
    """One measure of some rows, beside the same measure of the model's own data."""

    input: Any
    training: Any
    drift: float  # From 0, for no difference, to 1.
    beyond_chance: float  # What is left of the drift after allowing for sampling.


def measure_drift(
    manifest: Manifest, rows: int, words: int, unknown_words: int, tally: Tally
) -> dict[str, Drift]:
    """Return each measure of drift for some rows with text. An imported model has none.

    `tally` counts the model's own predictions, before any threshold or second model changes them.
    """
    training = manifest.statistics
    if not training:
        return {}
    validation_rows = max(1, manifest.validation.get("rows", training.rows))
    unknown_rate = unknown_words / max(1, words)
    measures = {
        "mean_words": _length_drift(words, rows, training),
        "unknown_word_rate": _unknown_word_drift(unknown_rate, rows, training, validation_rows),
    }
    if isinstance(manifest.scoring_task, Regression):
        measures["mean_prediction"] = _mean_drift(manifest, tally, validation_rows)
    elif class_mix := _class_drift(manifest, tally, training):
        measures["class_mix"] = class_mix
    return measures


def _sampling_variance(rows: int, reference_rows: int) -> float:
    """Return the variance of the difference of two sample means, if one row's variance is 1."""
    return 1 / max(1, rows) + 1 / max(1, reference_rows)


def _length_drift(words: int, rows: int, training: Training) -> Drift:
    """Compare mean lengths.

    The spread of lengths is not recorded. It is taken to equal their mean, as in an exponential
    distribution, which gives the logarithm of a mean a standard error of 1 / sqrt(rows).
    """
    length = words / rows
    shorter, longer = sorted([length, training.mean_words])
    ratio = shorter / longer if longer else 1.0
    margin = math.exp(STANDARD_ERRORS * math.sqrt(_sampling_variance(rows, training.rows)))
    return Drift(length, training.mean_words, 1 - ratio, max(0.0, 1 - ratio * margin))


def _unknown_word_drift(rate: float, rows: int, training: Training, validation_rows: int) -> Drift:
    """Compare the shares of unknown words. These cluster in rows, so each row is one draw."""
    usual = training.unknown_word_rate
    excess = max(0.0, rate - usual)
    variance = max(0.0, usual * (1 - usual)) * _sampling_variance(rows, validation_rows)
    return Drift(rate, usual, excess, max(0.0, excess - STANDARD_ERRORS * math.sqrt(variance)))


def _mean_drift(manifest: Manifest, tally: Tally, validation_rows: int) -> Drift:
    """Compare a regression's mean predictions, in standard deviations of the labels."""
    task = manifest.scoring_task
    settings, rows = task.settings, task.predicted_rows(tally)
    mean = tally[1] / max(1, rows)
    if settings.mean_score is None:
        # The file records no predictions. Calibration brings their mean near that of the
        # validation rows' labels, which are a sample of labels whose mean is 0.
        usual, reference_rows = 0.0, validation_rows
    else:
        usual, reference_rows = settings.mean_score, settings.rated_rows
    shift = abs(mean - usual)
    chance = STANDARD_ERRORS * math.sqrt(_sampling_variance(rows, reference_rows))
    return Drift(
        input=settings.offset + settings.scale * mean,
        training=settings.offset + settings.scale * usual,
        drift=_distance_of_normals(shift),
        beyond_chance=_distance_of_normals(max(0.0, shift - chance)),
    )


def _distance_of_normals(shift: float) -> float:
    """Return the total variation distance between two normals so many deviations apart."""
    return math.erf(shift / math.sqrt(8))


def _class_drift(manifest: Manifest, tally: Tally, training: Training) -> Drift | None:
    """Measure the Bray-Curtis dissimilarity between the rates at which labels are predicted.

    With one label in each row, that is the total variation distance.
    """
    task = manifest.scoring_task
    if task.settings.label_rates:
        usual, reference_rows = np.array(task.settings.label_rates), task.settings.rated_rows
        bias = 0.0
    elif isinstance(task, SingleLabel):
        # The file records no predictions, so the training labels stand in for them. The two
        # mixes can differ by as much as the share of rows that the model gets wrong.
        reference_rows = max(1, sum(training.class_rows))
        usual = np.divide(training.class_rows, reference_rows)
        validation = manifest.validation
        bias = 1 - (validation.get("accuracy") or validation.get("teacher_agreement") or 0.0)
    else:
        return None
    rows = max(1, task.predicted_rows(tally))
    rates = np.divide(list(task.label_counts(tally).values()), rows)
    total = float((rates + usual).sum()) or 1.0
    distance = float(abs(rates - usual).sum()) / total
    pooled = (rates * rows + usual * reference_rows) / (rows + reference_rows)
    chance = _chance_difference(pooled, _sampling_variance(rows, reference_rows)) / total
    return Drift(
        input=dict(zip(task.labels.names, rates.tolist(), strict=True)),
        training=dict(zip(task.labels.names, usual.tolist(), strict=True)),
        drift=distance,
        beyond_chance=max(0.0, distance - chance - bias),
    )


def _chance_difference(rates: Array, sampling_variance: float) -> float:
    """Return how large the summed differences between two samples of these rates may be.

    The size of a common label's difference is about half-normal. For a label that is expected
    less than once, its mean is at most twice the variance of one draw.
    """
    variances = rates * (1 - rates)
    means = np.minimum(np.sqrt(2 / math.pi * variances * sampling_variance), 2 * variances)
    # The rates stand in for the smaller variances, because the labels' errors are correlated.
    standard_error = math.sqrt((1 - 2 / math.pi) * rates.sum() * sampling_variance)
    return float(means.sum() + STANDARD_ERRORS * standard_error)

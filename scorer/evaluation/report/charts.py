"""The plots on the page of `score eval --html`."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.evaluation.figures import FIGURES
from scorer.evaluation.ranking import Curve
from scorer.evaluation.report.svg import COLOURS, Series, plot
from scorer.evaluation.tradeoffs import Coverage
from scorer.model.manifest import Manifest
from scorer.model.schema import Training
from scorer.text.columns import joined
from scorer.text.fasttext import FastTextEncoder
from scorer.text.markup import apply_markup_setting
from scorer.text.ngrams import NgramEncoder
from scorer.text.tokenizer import Stream
from scorer.text.words import WordEncoder

MAX_POINTS = 400  # A curve with more points is thinned to this many.
MIN_ANSWERED_ROWS = 30
MIN_BIN_ROWS = 10
MAX_DOTS = 2000
LENGTH_SAMPLE = 20_000
LENGTH_BARS = 40


def model_charts(texts: list[pa.Array], manifest: Manifest) -> list[str]:
    """Return the plots that every task has."""
    figures = []
    if manifest.statistics and len(manifest.statistics.history) > 1:  # One epoch makes no curve.
        figures += _training(manifest.statistics)
    # Several streams may read the same columns, and an imported model's second text is optional.
    streams: dict[tuple[int, ...], Stream] = {}
    for stream in manifest.tokenizer.streams:
        streams.setdefault(tuple(at for at in stream.columns if at < len(manifest.columns)), stream)
    for columns, stream in streams.items():
        name = " and ".join(manifest.columns[at] for at in columns)
        markup = manifest.tokenizer.markup
        figures.append(_lengths([texts[at] for at in columns], name, stream, markup))
    return figures


def coverage_plot(coverage: Coverage, target: dict[str, Any] | None) -> str:
    """Draw the accuracy that each `--min-confidence` gives against the rows that it keeps."""
    # The accuracy of a handful of rows is noise, and would set the scale of the whole plot.
    enough = min(max(1, coverage.answered[0]), MIN_ANSWERED_ROWS)
    steps = np.flatnonzero(coverage.answered >= enough)
    steps = steps[np.unique(coverage.answered[steps], return_index=True)[1]]
    shares = coverage.answered[steps] / coverage.rows
    accuracy = coverage.right[steps] / coverage.answered[steps]
    series = [_thinned("as --min-confidence falls", shares, accuracy)]
    if target and target["min_confidence"] is not None:
        name = f"--min-confidence {target['min_confidence']:g}"
        series.append(Series(name, [target["coverage"]], [target["accuracy"]], "dots"))
    y_range = max(0, accuracy.min(initial=1) - 0.02), 1
    axes = "share of rows answered", "accuracy on those rows"
    return plot("Coverage", axes, series, (0, 1), y_range)


def class_curves(names: list[str], curves: list[Curve | None]) -> list[str]:
    """Draw the second of two classes, each of a few against the rest, or the mean of many."""
    if len(curves) == 2:
        return commonest_curves(names[1:], curves[1:])
    present = [curve for curve in curves if curve]
    if len(present) <= len(COLOURS):
        return commonest_curves(names, curves)
    # Macro-averaging makes the areas under these curves those that the report states.
    grid = np.linspace(0, 1, MAX_POINTS)
    true_rates, precisions = np.zeros((2, len(grid)))
    for curve in present:
        true_rates += np.interp(grid, *curve.roc_points())
        recall, precision = curve.recall_and_precision()
        precisions += precision[recall.searchsorted(grid)]
    name = f"mean of {len(present):,} classes"
    roc = Series(name, np.r_[0, grid], np.r_[0, true_rates / len(present)])
    return _curve_plots([roc], [Series(name, grid, precisions / len(present))])


def commonest_curves(names: list[str], curves: list[Curve | None]) -> list[str]:
    """Draw the classes that have the most rows, as far as there are colours."""
    named = [(name, curve) for name, curve in zip(names, curves, strict=False) if curve]
    commonest = sorted(named, key=lambda item: item[1].negatives)[: len(COLOURS)]
    roc = [_thinned(name, *curve.roc_points()) for name, curve in commonest]
    precision = [_thinned(name, *curve.recall_and_precision()) for name, curve in commonest]
    return _curve_plots(roc, precision)


def _curve_plots(roc: list[Series], precision: list[Series]) -> list[str]:
    chance = Series("chance", [0, 1], [0, 1], "guide")
    return [
        plot("ROC", ("false positive rate", "true positive rate"), [*roc, chance]),
        plot("Precision and recall", ("recall", "precision"), precision),
    ]


def _thinned(name: str, x: Array, y: Array) -> Series:
    kept = _evenly_spaced(len(x), MAX_POINTS)
    # A line through one point would not show.
    return Series(name, x[kept], y[kept], "dots" if len(kept) == 1 else "line")


def _evenly_spaced(length: int, most: int) -> Array:
    return np.linspace(0, length - 1, min(length, most), dtype=np.int64)


def reliability(bins: Array, measure: str) -> str:
    """Draw a reliability diagram from `calibration_bins`."""
    # A bin of a few rows is noise, unless the rows are so few that there is nothing else.
    enough = MIN_BIN_ROWS if bins[0].sum() >= MIN_BIN_ROWS * bins.shape[1] else 1
    sizes, confidence, hits = bins[:, bins[0] >= enough]
    series = [
        Series("binned by confidence", confidence / sizes, hits / sizes, "dots"),
        Series("perfect", [0, 1], [0, 1], "guide"),
    ]
    return plot("Calibration", ("confidence", measure), series)


def prediction_against_truth(truth: Array, predicted: Array) -> str:
    """Draw a sample of the rows. Numbers too long for an axis are shifted and scaled."""
    low, high = min(truth.min(), predicted.min()), max(truth.max(), predicted.max())
    exponent = math.floor(math.log10(high - low or 1))
    unit = 10.0**exponent if abs(exponent) > 2 else 1.0
    base = round(float(low), -exponent - 1) if abs(low) > 100 * 10.0**exponent else 0.0
    note = f" less {base:.15g}" if base else ""
    if unit != 1:
        note += f", in units of {unit:g}"
    kept = _evenly_spaced(len(truth), MAX_DOTS)
    span = (low - base) / unit, (high - base) / unit
    series = [
        Series("rows", (truth[kept] - base) / unit, (predicted[kept] - base) / unit, "scatter"),
        Series("perfect", span, span, "guide"),
    ]
    return plot("Prediction against truth", (f"label{note}", "prediction"), series, span, span)


def _training(training: Training) -> list[str]:
    """Draw the loss, and whichever figure this task's epochs record."""
    history = training.history
    losses = {
        "training": [epoch.training_loss for epoch in history],
        "validation": [epoch.validation_loss for epoch in history],
    }
    plots = [_by_epoch("loss", losses, training)]
    for name, figure in FIGURES.items():
        values: list[Any] = [getattr(epoch, f"validation_{name}", None) for epoch in history]
        if None not in values:
            plots.append(_by_epoch(figure.phrase, {"validation": values}, training))
    return plots


def _by_epoch(measure: str, by_split: dict[str, list[float]], training: Training) -> str:
    epochs = range(1, len(training.history) + 1)
    x_range = 0.5, len(epochs) + 0.5
    y_range = min(map(min, by_split.values())) - 0.02, max(map(max, by_split.values())) + 0.02
    series = [Series(split, epochs, values, "dots") for split, values in by_split.items()]
    series.append(Series("epoch kept", [training.best_epoch] * 2, y_range, "guide"))
    return plot(f"Training: {measure}", ("epoch", measure), series, x_range, y_range, scale="whole")


def _lengths(texts: list[pa.Array], name: str, stream: Stream, markup: str) -> str:
    """Draw a histogram of one stream's lengths, with the length at which the model cuts a text."""
    rows = to_arrow(_evenly_spaced(len(texts[0]), LENGTH_SAMPLE))
    sample = joined(apply_markup_setting([column.take(rows) for column in texts], markup))
    limit = stream.max_length
    encoded = stream.encoder.encode(sample, limit)
    if isinstance(stream.encoder, WordEncoder | FastTextEncoder):
        unit, lengths = "words", encoded.words
    elif isinstance(stream.encoder, NgramEncoder):
        unit, lengths = "known n-grams", encoded.lengths
    else:
        unit, lengths = "tokens", encoded.lengths

    # The chart covers 99% of the texts, and the limit too unless that is far beyond them.
    end = int(np.quantile(lengths, 0.99)) + 1
    if limit < 10 * end:
        end = max(end, limit + limit // 10 + 1)
    bar_width = math.ceil(end / LENGTH_BARS)
    edges = np.arange(0, end + 2 * bar_width, bar_width)
    counts, _ = np.histogram(lengths.clip(max=end), edges)
    top = 1.05 * counts.max()

    affected = f"{encoded.cut.mean():.1%} of the texts" if encoded.cut.any() else "no text"
    line = ([limit, limit], [0, top]) if limit <= edges[-1] else ([], [])
    marker = Series(f"cut at {limit:,}, which shortens {affected}", *line, "guide")
    title = f"Lengths of {name}"
    axes = f"{unit} (last bar: or more)", "texts"
    series = [Series("", edges, counts, "bars"), marker]
    return plot(title, axes, series, (0, edges[-1]), (0, top), scale="whole")

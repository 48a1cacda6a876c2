"""The plots on the page of `score eval --html`."""

import math

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.evaluation.metrics import calibration_bins, pooled_curve
from scorer.evaluation.plots import COLOURS, Series, plot
from scorer.evaluation.ranking import Curve
from scorer.evaluation.result import Evaluation
from scorer.model.manifest import Manifest
from scorer.model.schema import Training
from scorer.text.words import WordEncoder

MAX_POINTS = 400  # A curve with more points is thinned to this many.
HEADLINE_SPLITS = [(name, ["validation"]) for name in ("accuracy", "micro_f1", "pearson")]
MAX_DOTS = 2000
LENGTH_SAMPLE = 20_000
LENGTH_BARS = 40


def charts(result: Evaluation, manifest: Manifest) -> list[str]:
    """Return each plot of a single-label model as an HTML figure."""
    bins = calibration_bins(result.facts.top_probability, result.facts.top_is_right)
    return [*_curves(result), reliability(bins, "accuracy"), *model_charts(result.texts, manifest)]


def model_charts(texts: list[pa.Array], manifest: Manifest) -> list[str]:
    """Return the plots that every task has."""
    figures = []
    if manifest.statistics:
        figures += _training(manifest.statistics)
    for side in range(min(len(manifest.columns), len(manifest.tokenizer.streams))):
        figures.append(_lengths(texts, manifest, side))
    return figures


def _curves(result: Evaluation) -> list[str]:
    """Draw the second of two classes, each of a few against the rest, or many pooled together."""
    classes = len(result.curves)
    curves = list(zip(result.figures["classes"], result.curves, strict=False))
    if classes == 2:
        curves = curves[1:]
    elif classes > len(COLOURS):
        pooled = pooled_curve(result.facts, result.scored.probabilities(), classes)
        curves = [("all classes, pooled", pooled)]
    return curve_plots(curves)


def curve_plots(curves: list[tuple[str, Curve | None]]) -> list[str]:
    roc, precision = [], []
    for name, curve in curves:
        if curve:
            roc.append(_thinned(name, *curve.roc_points()))
            precision.append(_thinned(name, *curve.recall_and_precision()))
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
    sizes, confidence, hits = bins[:, bins[0] > 0]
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
    note = (f" less {base:.15g}" if base else "") + (f", in units of {unit:g}" if unit != 1 else "")
    kept = _evenly_spaced(len(truth), MAX_DOTS)
    span = (low - base) / unit, (high - base) / unit
    series = [
        Series("rows", (truth[kept] - base) / unit, (predicted[kept] - base) / unit, "scatter"),
        Series("perfect", span, span, "guide"),
    ]
    return plot("Prediction against truth", (f"label{note}", "prediction"), series, span, span)


def _training(training: Training) -> list[str]:
    history, best = training.history, training.best_epoch
    epochs = range(1, len(history) + 1)
    x_range = 0.5, len(history) + 0.5
    plots = []
    for figure, splits in (("loss", ["training", "validation"]), *HEADLINE_SPLITS):
        series = []
        for split in splits:
            by_epoch = [getattr(epoch, f"{split}_{figure}") for epoch in history]
            series.append(Series(split, epochs, by_epoch, "dots"))
        values = [value for item in series for value in item.y]
        if None in values:  # The figure is another task's.
            continue
        y_range = min(values) - 0.02, max(values) + 0.02
        series.append(Series("epoch kept", [best, best], y_range, "guide"))
        axes = "epoch", figure.replace("_", " ")
        plots.append(plot(f"Training: {axes[1]}", axes, series, x_range, y_range, scale="whole"))
    return plots


def _lengths(texts: list[pa.Array], manifest: Manifest, side: int) -> str:
    """Draw a histogram of one column's lengths, with the length at which the model cuts a text."""
    stream = manifest.tokenizer.streams[side]
    column = texts[stream.columns[0]]
    sample = column.take(to_arrow(_evenly_spaced(len(column), LENGTH_SAMPLE)))
    limit = stream.max_length
    encoded = stream.encoder.encode(sample, limit)
    if isinstance(stream.encoder, WordEncoder):
        unit, lengths = "words", encoded.words
    else:
        unit, lengths = "ids", encoded.lengths

    # The chart covers 99% of the texts, and the limit too unless that is far beyond them.
    end = int(np.quantile(lengths, 0.99)) + 1
    if limit < 10 * end:
        end = max(end, limit + limit // 10 + 1)
    bar_width = math.ceil(end / LENGTH_BARS)
    edges = np.arange(0, end + 2 * bar_width, bar_width)
    counts, _ = np.histogram(lengths.clip(max=end), edges)
    top = 1.05 * counts.max()

    share_cut = f"{encoded.cut.mean():.1%} of texts"
    if limit > edges[-1]:
        marker = Series(f"cut at {limit:,}, off the chart: {share_cut}", [], [], "guide")
    else:
        marker = Series(f"cut at {limit:,}: {share_cut}", [limit, limit], [0, top], "guide")
    title = f"Lengths of {manifest.columns[stream.columns[0]]}"
    axes = f"{unit} (last bar: or more)", "texts"
    series = [Series("", edges, counts, "bars"), marker]
    return plot(title, axes, series, (0, edges[-1]), (0, top), scale="whole")

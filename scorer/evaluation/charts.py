"""The plots on the page of `score eval --html`."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.evaluation.coverage import Coverage
from scorer.evaluation.metrics import calibration_bins, pooled_curve
from scorer.evaluation.plots import COLOURS, Series, plot
from scorer.evaluation.ranking import Curve
from scorer.evaluation.result import Evaluation
from scorer.model.manifest import Manifest
from scorer.model.schema import Training
from scorer.text.columns import joined
from scorer.text.tokenizer import Stream
from scorer.text.words import WordEncoder

MAX_POINTS = 400  # A curve with more points is thinned to this many.
HEADLINE_SPLITS = [(name, ["validation"]) for name in ("accuracy", "micro_f1", "pearson")]
MIN_ANSWERED_ROWS = 30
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
    if manifest.statistics and len(manifest.statistics.history) > 1:  # One epoch makes no curve.
        figures += _training(manifest.statistics)
    # Several streams may read the same columns, and an imported model's second text is optional.
    streams: dict[tuple[int, ...], Stream] = {}
    for stream in manifest.tokenizer.streams:
        streams.setdefault(tuple(at for at in stream.columns if at < len(manifest.columns)), stream)
    for columns, stream in streams.items():
        name = " and ".join(manifest.columns[at] for at in columns)
        figures.append(_lengths([texts[at] for at in columns], name, stream))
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


def _lengths(texts: list[pa.Array], name: str, stream: Stream) -> str:
    """Draw a histogram of one stream's lengths, with the length at which the model cuts a text."""
    rows = to_arrow(_evenly_spaced(len(texts[0]), LENGTH_SAMPLE))
    sample = joined([column.take(rows) for column in texts])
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
    title = f"Lengths of {name}"
    axes = f"{unit} (last bar: or more)", "texts"
    series = [Series("", edges, counts, "bars"), marker]
    return plot(title, axes, series, (0, edges[-1]), (0, top), scale="whole")

"""The page of `score eval --html`: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.evaluation.evaluate import Evaluation
from scorer.evaluation.figures import (
    CLASS_FIGURES,
    TITLES,
    cascade_table,
    commonest_mistakes,
    notes,
)
from scorer.evaluation.metrics import calibration, curve
from scorer.evaluation.plots import COLOURS, Series, plot, thinned
from scorer.model.labels import NO_CLASS
from scorer.model.manifest import Manifest
from scorer.storage.publish import published
from scorer.text.words import WordEncoder

MAX_MATRIX = 30
MISTAKES = 25
EXCERPT = 700
LENGTH_SAMPLE = 20_000
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2127; max-width: 1200px; margin: 2em auto;
  padding: 0 1em }
h1 { overflow-wrap: anywhere } h2 { margin-top: 1.8em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .8em; border-bottom: 1px solid #dde; text-align: left; vertical-align: top }
td.number { text-align: right } td.text { overflow-wrap: anywhere; white-space: pre-wrap }
.wide { overflow: auto; max-height: 80vh }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 1.5em }
figure { margin: 0 } figcaption { font-weight: 600 }
.legend span { margin-right: 1em; font-size: 13px }
.legend i { display: inline-block; width: 1em; height: .3em; margin: 0 .4em .2em 0 }
"""


def write_page(result: Evaluation, manifest: Manifest, path: Path) -> None:
    figures, title = result.figures, escape(f"Evaluation of {Path(result.figures['model']).name}")
    overall = {title: figures[key] for key, title in TITLES.items() if key in figures}
    classes = [[name, *map(row.get, CLASS_FIGURES)] for name, row in figures["classes"].items()]
    plots = [
        *_curves(result),
        _calibration(result),
        *(_training(manifest) if manifest.training else []),
        *_lengths(result, manifest),
    ]
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1><p>{escape(" ".join(notes(figures)))}</p>
{_table(list(overall), [list(overall.values())])}
<h2>Classes</h2>{_table(["label", *CLASS_FIGURES], classes)}
<h2>Confusion matrix</h2>{_confusion(result.names, figures["confusion_matrix"])}
{_cascade(figures)}
<h2>Plots</h2><div class="plots">{"".join(plots)}</div>
<h2>Most confident mistakes</h2>{_mistakes(result, manifest)}
</html>
"""
    with published(path) as file:
        file.write(page.encode(errors="replace"))


def _cell(value: object) -> str:
    if isinstance(value, str):
        return f'<td class="{"text" if len(value) > 30 else ""}" dir="auto">{escape(value)}</td>'
    shown = "-" if value is None else f"{value:.4f}" if isinstance(value, float) else f"{value:,}"
    return f'<td class="number">{shown}</td>'


def _framed(header: Sequence[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return _framed(header, ("".join(map(_cell, row)) for row in rows))


def _confusion(names: list[str], matrix: list[list[int]]) -> str:
    if len(names) > MAX_MATRIX:
        mistakes = commonest_mistakes(names, matrix)[:MAX_MATRIX]
        return "<p>The commonest confusions.</p>" + _table(
            ["label", "mistaken for", "rows"], mistakes
        )

    def shaded(count: int, total: int) -> str:
        shade = f"background:rgba(0,114,178,{0.55 * count / max(1, total):.2f})"
        return f'<td class="number" style="{shade}">{count:,}</td>'

    rows = (
        _cell(name) + "".join(shaded(count, sum(row)) for count in row)
        for name, row in zip(names, matrix, strict=True)
    )
    return _framed(["label \\ prediction", *names], rows)


def _cascade(figures: dict[str, Any]) -> str:
    if "cascade" not in figures:
        return ""
    header, *rows = cascade_table(figures["cascade"])
    return f"<h2>Cascade</h2>{_table(header, rows)}"


def _curves(result: Evaluation) -> list[str]:
    """Draw the second of two classes; of more, each against the rest, or all pooled."""
    scored = ~result.scores.blank
    probabilities = result.scores.probabilities[scored]
    right = result.truth[scored, None] == np.arange(probabilities.shape[1])
    questions = list(zip(result.names, right.T, probabilities.T, strict=False))
    if len(questions) == 2:
        questions = questions[1:]
    elif len(questions) > len(COLOURS):
        questions = [("all classes, pooled", right.ravel(), probabilities.ravel())]
    roc, precision = [], []
    for name, positive, scores in questions:
        if positive.any() and not positive.all():
            true, false = thinned(*curve(positive, scores))
            recall = true / true[-1]
            roc.append(Series(name, np.append(0, false / false[-1]), np.append(0, recall)))
            precision.append(Series(name, recall, true / (true + false)))
    chance = Series("chance", [0, 1], [0, 1], "guide")
    return [
        plot("ROC", ("false positive rate", "true positive rate"), [*roc, chance]),
        plot("Precision and recall", ("recall", "precision"), precision),
    ]


def _calibration(result: Evaluation) -> str:
    scored = ~result.scores.blank
    sizes, confidence, accuracy = calibration(
        result.truth[scored], result.scores.probabilities[scored]
    )
    series = [
        Series("rows, binned by confidence", confidence[sizes > 0], accuracy[sizes > 0], "dots"),
        Series("perfect", [0, 1], [0, 1], "guide"),
    ]
    return plot("Calibration", ("confidence", "accuracy"), series)


def _training(manifest: Manifest) -> list[str]:
    history = manifest.training["history"]
    epochs, best = range(1, len(history) + 1), manifest.training["best_epoch"]
    plots = []
    for figure, sides in (("loss", ("training", "validation")), ("accuracy", ("validation",))):
        series = [Series(s, epochs, [e[f"{s}_{figure}"] for e in history], "dots") for s in sides]
        values = [value for item in series for value in item.y]
        span = max(0, min(values) - 0.02), max(values) + 0.02
        series.append(Series("epoch kept", [best, best], span, "guide"))
        x_range = 0.5, len(history) + 0.5
        plots.append(
            plot(f"Training: {figure}", ("epoch", figure), series, x_range, span, scale="whole")
        )
    return plots


def _lengths(result: Evaluation, manifest: Manifest) -> list[str]:
    plots = []
    for stream in manifest.tokenizer.streams[: len(manifest.columns)]:
        texts = result.texts[stream.columns[0]]
        texts = texts.take(
            np.linspace(0, len(texts) - 1, min(len(texts), LENGTH_SAMPLE), dtype=int)
        )
        encoded = stream.encoder.encode(texts, stream.max_length)
        in_words = isinstance(stream.encoder, WordEncoder)
        lengths, limit = encoded.words if in_words else encoded.lengths, stream.max_length
        end = int(np.quantile(lengths, 0.99)) + 1
        end = max(end, limit + limit // 10 + 1) if limit < 10 * end else end
        step = -(-end // 40)
        edges = np.arange(0, end + 2 * step, step)
        counts = np.histogram(lengths.clip(max=end), edges)[0]
        top, far = 1.05 * counts.max(), limit > edges[-1]
        note = (
            f"cut at {limit:,}{', off the chart' if far else ''}: {encoded.cut.mean():.1%} of texts"
        )
        marker = Series(note, *(([], []) if far else ([limit, limit], [0, top])), "guide")
        title = f"Lengths of {manifest.columns[stream.columns[0]]}"
        axes = f"{'words' if in_words else 'ids'} (last bar: or more)", "texts"
        series = [Series("", edges, counts, "bars"), marker]
        plots.append(plot(title, axes, series, (0, edges[-1]), (0, top), scale="whole"))
    return plots


def _mistakes(result: Evaluation, manifest: Manifest) -> str:
    wrong = np.flatnonzero((result.predicted != result.truth) & (result.predicted != NO_CLASS))
    confidence = result.scores.probabilities[wrong, result.predicted[wrong]]
    rows = [
        [
            float(confidence[at]),
            result.names[result.truth[wrong[at]]],
            result.names[result.predicted[wrong[at]]],
            *(_excerpt(column, int(wrong[at])) for column in result.texts),
        ]
        for at in np.argsort(-confidence, kind="stable")[:MISTAKES]
    ]
    header = ["confidence", "label", "prediction", *manifest.columns]
    return _table(header, rows) if rows else "<p>There are none.</p>"


def _excerpt(column: pa.Array, row: int) -> str:
    text = (column[row : row + 1].cast(pa.large_binary())[0].as_py() or b"").decode(
        errors="replace"
    )
    return text[:EXCERPT] + "\u2026" * (len(text) > EXCERPT)

"""The page of `score eval --html`: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.evaluation.charts import charts
from scorer.evaluation.figures import cascade_table, class_table, mistakes_table, notes, overall
from scorer.evaluation.result import Evaluation
from scorer.model.labels import NO_CLASS
from scorer.model.manifest import Manifest

MAX_MATRIX = 30  # With more classes, the page lists the commonest mistakes instead.
SHOWN_MISTAKES = 25
EXCERPT_CHARACTERS = 700
SHORT_CELL = 30  # A cell with more characters than this may be wrapped anywhere.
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


def render_page(result: Evaluation, manifest: Manifest) -> bytes:
    """Return the page of a single-label model."""
    figures = result.figures
    sections = {"Classes": table(class_table(figures)), "Confusion matrix": _confusion(figures)}
    if "cascade" in figures:
        sections["Cascade"] = table(cascade_table(figures["cascade"]))
    sections["Plots"] = plot_grid(charts(result, manifest))
    sections["Most confident mistakes"] = _mistakes(result, manifest)
    return document(figures, overall(figures), sections)


def document(figures: dict[str, Any], headline: dict[str, Any], sections: dict[str, str]) -> bytes:
    """Return a page. The sections are HTML, by their headings."""
    title = escape(f"Evaluation of {Path(figures['model']).name}")
    body = "\n".join(f"<h2>{heading}</h2>{content}" for heading, content in sections.items())
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1><p>{escape(" ".join(notes(figures)))}</p>
{table([list(headline), list(headline.values())])}
{body}
</html>
"""
    return page.encode(errors="replace")


def plot_grid(plots: list[str]) -> str:
    return f'<div class="plots">{"".join(plots)}</div>'


def _cell(value: object) -> str:
    if isinstance(value, str):
        style = "text" if len(value) > SHORT_CELL else ""
        return f'<td class="{style}" dir="auto">{escape(value)}</td>'
    if value is None:
        shown = "-"
    elif isinstance(value, float):
        shown = f"{value:.4f}"
    else:
        shown = f"{value:,}"
    return f'<td class="number">{shown}</td>'


def _framed(header: Sequence[str], rows: Iterable[str]) -> str:
    """Return a table whose rows are already HTML."""
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def table(cells: Sequence[Sequence[Any]]) -> str:
    header, *rows = cells
    return _framed(header, ["".join(map(_cell, row)) for row in rows])


def _confusion(figures: dict[str, Any]) -> str:
    names = list(figures["classes"])
    if len(names) > MAX_MATRIX:
        return "<p>The commonest confusions.</p>" + table(mistakes_table(figures, MAX_MATRIX))
    rows = []
    for name, counts in zip(names, figures["confusion_matrix"], strict=True):
        total = max(1, sum(counts))
        rows.append(_cell(name) + "".join(_shaded_cell(count, total) for count in counts))
    return _framed(["label \\ prediction", *names], rows)


def _shaded_cell(count: int, total: int) -> str:
    shade = f"background:rgba(0,114,178,{0.55 * count / total:.2f})"
    return f'<td class="number" style="{shade}">{count:,}</td>'


def _mistakes(result: Evaluation, manifest: Manifest) -> str:
    wrong = np.flatnonzero((result.predicted != result.truth) & (result.predicted != NO_CLASS))
    if not len(wrong):
        return "<p>There are none.</p>"
    most_confident_first = wrong[np.argsort(-result.confidence[wrong], kind="stable")]
    names = list(result.figures["classes"])
    cells: list[list[Any]] = [["confidence", "label", "prediction", *manifest.columns]]
    for row in most_confident_first[:SHOWN_MISTAKES].tolist():
        labels = names[result.truth[row]], names[result.predicted[row]]
        cells.append([float(result.confidence[row]), *labels, *excerpts(result.texts, row)])
    return table(cells)


def excerpts(texts: list[pa.Array], row: int) -> list[str]:
    return [_excerpt(column, row) for column in texts]


def _excerpt(column: pa.Array, row: int) -> str:
    encoded = column.slice(row, 1).cast(pa.large_binary())[0].as_py() or b""
    text: str = encoded.decode(errors="replace")
    if len(text) > EXCERPT_CHARACTERS:
        return text[:EXCERPT_CHARACTERS] + "\u2026"
    return text

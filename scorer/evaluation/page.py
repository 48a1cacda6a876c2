"""The page of `score eval --html`: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from scorer.evaluation.charts import charts, coverage_plot
from scorer.evaluation.coverage import Coverage
from scorer.evaluation.figures import (
    Table,
    cascade_table,
    class_table,
    excerpts,
    mistakes_table,
    notes,
    overlap_warnings,
    weakest_table,
)
from scorer.evaluation.result import Evaluation
from scorer.model.labels import NO_CLASS
from scorer.model.manifest import Manifest

MAX_MATRIX = 30  # With more classes, the matrix cannot be read.
LEADING_ROWS = 10
SHOWN_MISTAKES = 25
SHORT_CELL = 30  # A cell with more characters than this may be wrapped anywhere.
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2127; max-width: 1200px; margin: 2em auto;
  padding: 0 1em }
h1 { overflow-wrap: anywhere } h2 { margin-top: 1.8em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .8em; border-bottom: 1px solid #dde; text-align: left; vertical-align: top }
td { white-space: nowrap } td.text { overflow-wrap: anywhere; white-space: normal }
.number { text-align: right } th { position: sticky; top: 0; background: white }
.wide { overflow: auto; max-height: 80vh }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 1.5em }
.panels { display: flex; flex-wrap: wrap; gap: 1.5em 2.5em; font-size: 14px }
.panels figure { max-width: 100% } .panels figure:last-child { flex: 1 1 320px; max-width: 440px }
.panels td, .panels th { padding: .25em .55em }
.tiles { display: flex; flex-wrap: wrap; gap: .8em }
.tiles div { background: #f3f5f8; border-radius: 6px; padding: .6em 1em }
.tiles strong { display: block; font-size: 24px } .tiles small { color: #555 }
.warning { background: #fff1dc; border-left: 4px solid #d55e00; padding: .6em 1em }
figure { margin: 0 } figcaption { font-weight: 600 }
.legend span { margin-right: 1em; font-size: 13px }
.legend i { display: inline-block; width: 1em; height: .3em; margin: 0 .4em .2em 0 }
"""


def single_label_sections(result: Evaluation, manifest: Manifest) -> dict[str, str]:
    """Lead with what stays readable however many classes there are."""
    figures = result.figures
    is_answered, is_right = result.predicted != NO_CLASS, result.predicted == result.truth
    coverage = Coverage.of(result.confidence, is_answered, is_right)
    panels = [
        _panel("Weakest classes", weakest(figures)),
        _panel("Commonest confusions", table(mistakes_table(figures, LEADING_ROWS))),
        coverage_plot(coverage, figures.get("target")),
    ]
    sections = {"Where it goes wrong": f'<div class="panels">{"".join(panels)}</div>'}
    if "cascade" in figures:
        sections["Cascade"] = table(cascade_table(figures["cascade"]))
    sections["Plots"] = plot_grid(charts(result, manifest))
    sections["Most confident mistakes"] = _mistakes(result, manifest)
    sections["All classes"] = table(class_table(figures))
    if len(figures["classes"]) <= MAX_MATRIX:
        sections["Confusion matrix"] = _confusion(figures)
    return sections


def weakest(figures: dict[str, Any]) -> str:
    return table(weakest_table(figures, LEADING_ROWS))


def _panel(title: str, content: str) -> str:
    return f"<figure><figcaption>{title}</figcaption>{content}</figure>"


def _tiles(headline: Table) -> str:
    tiles = (
        f"<div>{escape(title)}<strong>{value or '-'}</strong>"
        f"<small>{interval and f'95%: {interval}'}</small></div>"
        for title, value, interval in headline[1:]
    )
    return f'<div class="tiles">{"".join(tiles)}</div>'


def document(figures: dict[str, Any], headline: Table, sections: dict[str, str]) -> bytes:
    """Return a page. The sections are HTML, by their headings."""
    title = escape(f"Evaluation of {Path(figures['model']).name}")
    body = "\n".join(f"<h2>{heading}</h2>{content}" for heading, content in sections.items())
    warnings = "".join(f'<p class="warning">{escape(w)}</p>' for w in overlap_warnings(figures))
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1><p>{"<br>".join(map(escape, notes(figures)))}</p>
{warnings}{_tiles(headline)}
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


def _framed(header: Sequence[str], example: Sequence[Any], rows: Iterable[str]) -> str:
    """Return a table whose rows are already HTML. The headings align as the example's values do."""
    styles = ["" if isinstance(value, str) else "number" for value in example]
    headings = zip(header, styles, strict=True)
    head = "".join(f'<th class="{style}">{escape(name)}</th>' for name, style in headings)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def table(cells: Sequence[Sequence[Any]]) -> str:
    header, *rows = cells
    if not rows:
        return "<p>There are none.</p>"
    return _framed(header, rows[0], ["".join(map(_cell, row)) for row in rows])


def _confusion(figures: dict[str, Any]) -> str:
    names = list(figures["classes"])
    rows = []
    for name, counts in zip(names, figures["confusion_matrix"], strict=True):
        total = max(1, sum(counts))
        rows.append(_cell(name) + "".join(_shaded_cell(count, total) for count in counts))
    return _framed(["label \\ prediction", *names], ["", *range(len(names))], rows)


def _shaded_cell(count: int, total: int) -> str:
    shade = f"background:rgba(0,114,178,{0.55 * count / total:.2f})"
    return f'<td class="number" style="{shade}">{count:,}</td>'


def _mistakes(result: Evaluation, manifest: Manifest) -> str:
    wrong = np.flatnonzero((result.predicted != result.truth) & (result.predicted != NO_CLASS))
    most_confident_first = wrong[np.argsort(-result.confidence[wrong], kind="stable")]
    names = list(result.figures["classes"])
    cells: list[list[Any]] = [["confidence", "label", "prediction", *manifest.columns]]
    for row in most_confident_first[:SHOWN_MISTAKES].tolist():
        labels = names[result.truth[row]], names[result.predicted[row]]
        cells.append([float(result.confidence[row]), *labels, *excerpts(result.texts, row)])
    return table(cells)

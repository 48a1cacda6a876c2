"""The page of `score eval --html`: one file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from scorer.evaluation.report.sentences import notes
from scorer.evaluation.report.tables import Number, Table

LEADING_ROWS = 10
SHORT_CELL = 30  # A cell with more characters than this may be wrapped anywhere.
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2127; max-width: 1280px; margin: 2em auto;
  padding: 0 1em }
h1, p { overflow-wrap: anywhere } h2 { margin-top: 1.8em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .8em; border-bottom: 1px solid #dde; text-align: left; vertical-align: top }
td { white-space: nowrap } td.text { overflow-wrap: anywhere; white-space: normal; min-width: 14em }
.number { text-align: right } th { position: sticky; top: 0; background: white }
.wide { overflow: auto; max-height: 80vh }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 1.5em }
.panels { display: flex; flex-wrap: wrap; gap: 1.5em 2em; font-size: 14px }
.panels figure { max-width: 100% } .panels .plot { flex: 1 1 260px; max-width: 440px }
.panels td, .panels th { padding: .25em .5em }
.tiles { display: flex; flex-wrap: wrap; gap: .8em }
.tiles div { background: #f3f5f8; border-radius: 6px; padding: .6em 1em }
.tiles strong { display: block; font-size: 24px } .tiles small { color: #555 }
.warning { background: #fff1dc; border-left: 4px solid #d55e00; padding: .6em 1em }
figure { margin: 0 } figcaption { font-weight: 600 }
.legend span { display: inline-block; margin-right: 1em; font-size: 13px }
.legend i { display: inline-block; width: 1em; height: .3em; margin: 0 .4em .2em 0 }
"""


def document(
    figures: dict[str, Any], headline: Table, warnings: list[str], sections: dict[str, str]
) -> bytes:
    """Return a page. The sections are HTML, by their headings."""
    title = escape(f"Evaluation of {Path(figures['model']).name}")
    banners = "".join(f'<p class="warning">{escape(warning)}</p>' for warning in warnings)
    body = "\n".join(f"<h2>{heading}</h2>{content}" for heading, content in sections.items())
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1><p>{"<br>".join(map(escape, notes(figures)))}</p>
{banners}{_tiles(headline)}
{body}
</html>
"""
    return page.encode(errors="replace")


def _tiles(headline: Table) -> str:
    tiles = []
    for title, value, interval in headline[1:]:
        remark = f"<small>95%: {interval}</small>" if interval else ""
        tiles.append(f"<div>{escape(title)}<strong>{value or '-'}</strong>{remark}</div>")
    return f'<div class="tiles">{"".join(tiles)}</div>'


def side_by_side(panels: list[str]) -> str:
    return f'<div class="panels">{"".join(panels)}</div>'


def panel(title: str, cells: Table) -> str:
    return f"<figure><figcaption>{title}</figcaption>{table(cells)}</figure>"


def plot_grid(plots: list[str]) -> str:
    return f'<div class="plots">{"".join(plots)}</div>'


def table(cells: Table) -> str:
    header, *rows = cells
    if not rows:
        return "<p>There are none.</p>"
    return _framed(header, rows[0], ["".join(map(_cell, row)) for row in rows])


def shaded_table(cells: Table) -> str:
    """Return a table of counts, in which each is shaded by its share of its row."""
    header, *rows = cells
    lines = []
    for name, *counts in rows:
        total = max(1, sum(counts))
        lines.append(_cell(name) + "".join(_shaded_cell(count, total) for count in counts))
    return _framed(header, rows[0], lines)


def _shaded_cell(count: int, total: int) -> str:
    shade = f"background:rgba(0,114,178,{0.55 * count / total:.2f})"
    return f'<td class="number" style="{shade}">{count:,}</td>'


def _is_number(value: object) -> bool:
    return isinstance(value, Number | int | float)


def _cell(value: object) -> str:
    if value is None:
        shown = "-"
    elif isinstance(value, float):
        shown = f"{value:.4f}"
    elif isinstance(value, int):
        shown = f"{value:,}"
    else:
        shown = str(value)
    if value is None or _is_number(value):
        return f'<td class="number">{escape(shown)}</td>'
    style = "text" if len(shown) > SHORT_CELL else ""
    return f'<td class="{style}" dir="auto">{escape(shown)}</td>'


def _framed(header: Sequence[str], example: Sequence[Any], rows: Iterable[str]) -> str:
    """Return a table whose rows are already HTML. The headings align as the example's values do."""
    styles = ["number" if _is_number(value) else "" for value in example]
    headings = zip(header, styles, strict=True)
    head = "".join(f'<th class="{style}">{escape(name)}</th>' for name, style in headings)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'

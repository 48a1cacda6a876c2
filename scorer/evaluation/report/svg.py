"""Small plots as inline SVG."""

import math
from collections.abc import Sequence
from html import escape
from typing import Literal, NamedTuple

from scorer.compute.arrays import Array

WIDTH, HEIGHT = 380, 290
LEFT, TOP, RIGHT, BOTTOM = 54, 12, 16, 44  # These are the margins around the axes.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
STYLE = """
svg { background: white } text { font: 12px system-ui, sans-serif; fill: #555 }
.grid { stroke: #e6e8ec } polyline { fill: none; stroke-width: 2 }
.guide { stroke-dasharray: 4 4; stroke-width: 1.5 }
.scatter { stroke-width: 3; stroke-linecap: round; stroke-opacity: .5 }
"""

Range = tuple[float, float]


class Series(NamedTuple):
    name: str
    x: Sequence[float] | Array
    y: Sequence[float] | Array
    # For bars, `x` holds their edges.
    style: Literal["line", "dots", "scatter", "guide", "bars"] = "line"
    labels: Sequence[str] = ()  # These are written above the points.


def plot(
    title: str, axes: tuple[str, str], series: list[Series], *ranges: Range, scale: str = ""
) -> str:
    """Return a figure for an HTML page."""
    legend = (
        f'<span><i style="background:{_colour(number, item)}"></i>{escape(item.name)}</span>'
        for number, item in enumerate(series)
        if item.name
    )
    return (
        f'<figure class="plot"><figcaption>{escape(title)}</figcaption>'
        f"{drawing(title, axes, series, ranges or ((0, 1), (0, 1)), scale)}"
        f'<div class="legend">{"".join(legend)}</div></figure>'
    )


def drawing(
    title: str,
    axes: tuple[str, str],
    series: list[Series],
    ranges: Sequence[Range],
    scale: str,
    key: bool = False,
) -> str:
    """Return an SVG image. With `key`, the series are named inside it.

    `scale` is "whole" if x takes whole numbers, and "log" if x and y are logarithms.
    """
    x_range, y_range = ranges

    def x_pixel(value: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * _share(value, x_range)

    def y_pixel(value: float) -> float:
        return HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * _share(value, y_range)

    def tick_label(tick: float) -> str:
        if scale != "log":
            return f"{tick:g}"
        thousands = max(0, min(2, int(tick) // 3))
        suffix = ["", "k", "M"][thousands]
        return f"{10 ** (tick - 3 * thousands):g}{suffix}"

    parts = [f"<title>{escape(title)}</title><style>{STYLE}</style>"]
    for tick in _ticks(x_range, bool(scale)):
        parts.append(f'<path class="grid" d="M{x_pixel(tick):.1f} {TOP}V{HEIGHT - BOTTOM}"/>')
        parts.append(_text(x_pixel(tick), HEIGHT - BOTTOM + 16, tick_label(tick)))
    for tick in _ticks(y_range, scale == "log"):
        parts.append(f'<path class="grid" d="M{LEFT} {y_pixel(tick):.1f}H{WIDTH - RIGHT}"/>')
        parts.append(_text(LEFT - 6, y_pixel(tick) + 4, tick_label(tick), "end"))
    parts.append(_text((LEFT + WIDTH - RIGHT) / 2, HEIGHT - 6, axes[0]))
    parts.append(f'<g transform="rotate(-90)">{_text((BOTTOM - HEIGHT) / 2, 11, axes[1])}</g>')

    for number, item in enumerate(series):
        xs = [x_pixel(x) for x in item.x]
        ys = [y_pixel(y) for y in item.y]
        colour = _colour(number, item)
        parts.append(_drawn(xs, ys, item.style, colour))
        parts += [_text(x, y - 7, text) for x, y, text in zip(xs, ys, item.labels, strict=False)]
        if key:
            line = HEIGHT - BOTTOM - 15 * (len(series) - number)
            parts.append(_drawn([WIDTH - RIGHT - 8], [line], "dots", colour))
            parts.append(_text(WIDTH - RIGHT - 16, line + 4, item.name, "end"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 {WIDTH} {HEIGHT}">'
        f"{''.join(parts)}</svg>"
    )


def _colour(number: int, item: Series) -> str:
    return "#888" if item.style == "guide" else COLOURS[number % len(COLOURS)]


def _drawn(xs: list[float], ys: list[float], style: str, colour: str) -> str:
    if style == "bars":
        bars = zip(xs, xs[1:], ys, strict=False)
        path = "".join(
            f"M{a:.1f} {HEIGHT - BOTTOM}V{y:.1f}H{b:.1f}V{HEIGHT - BOTTOM}" for a, b, y in bars
        )
        return f'<path fill="{colour}" d="{path}"/>'
    points = list(zip(xs, ys, strict=True))
    if style == "scatter":
        path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in points)
        return f'<path class="scatter" stroke="{colour}" d="{path}"/>'
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    dots = (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points)
    marks = "".join(dots) if style == "dots" else ""
    return f'<polyline class="{style}" stroke="{colour}" points="{line}"/>{marks}'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _share(value: float, span: Range) -> float:
    return (value - span[0]) / (span[1] - span[0] or 1)


def _ticks(span: Range, whole: bool) -> list[float]:
    """Return about five round values in the span, a step of 1, 2 or 5 times a power of 10 apart."""
    rough = max((span[1] - span[0]) / 5, 1 if whole else 1e-9)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    first = math.ceil(span[0] / step)
    last = math.floor(span[1] / step + 1e-9)
    return [step * multiple for multiple in range(first, last + 1)]

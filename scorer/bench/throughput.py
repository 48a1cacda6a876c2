"""The plot of `score bench`: what each batch size gains in throughput and costs in latency."""

import math
from typing import Any

from scorer.evaluation.report.svg import Range, Series, drawing


def draw_plot(report: dict[str, Any]) -> str:
    """Return an SVG image with logarithmic axes."""
    series = []
    for device, figures in report["devices"].items():
        points = figures["latency"]
        rates = [math.log10(point["rows_per_second"]) for point in points]
        sizes = [f"{point['batch_size']:,}" for point in points]
        for percentile, labels in (("p50", sizes), ("p99", [])):
            times = [math.log10(point[f"{percentile}_ms"]) for point in points]
            series.append(Series(f"{device} {percentile}", times, rates, "dots", labels))
    x_range = _whole_decades([x for item in series for x in item.x])
    y_range = _whole_decades([y for item in series for y in item.y])
    axes = "latency, ms (points are batch sizes)", "rows per second"
    return drawing("Latency and throughput", axes, series, [x_range, y_range], "log", key=True)


def _whole_decades(logarithms: list[float]) -> Range:
    return math.floor(min(logarithms) - 0.1), math.ceil(max(logarithms) + 0.1)

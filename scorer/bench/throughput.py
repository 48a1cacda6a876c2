"""The plot of `score bench`: what each batch size gains in throughput and costs in latency."""

import math
from pathlib import Path
from typing import Any

from scorer.evaluation.plots import Series, drawing
from scorer.storage.publish import published


def write_plot(report: dict[str, Any], path: Path) -> None:
    series = []
    for device, figures in report["devices"].items():
        points = figures["latency"]
        rates = [math.log10(point["rows_per_second"]) for point in points]
        sizes = [f"{point['batch_size']:,}" for point in points]
        for share, labels in (("p50", sizes), ("p99", [])):
            times = [math.log10(point[f"{share}_ms"]) for point in points]
            series.append(Series(f"{device} {share}", times, rates, "dots", labels))
    xs, ys = [x for item in series for x in item.x], [y for item in series for y in item.y]
    ranges = [(math.floor(min(v) - 0.1), math.ceil(max(v) + 0.1)) for v in (xs, ys)]
    axes = "latency, ms (points are batch sizes)", "rows per second"
    with published(path) as file:
        file.write(
            drawing("Latency and throughput", axes, series, ranges, "log", key=True).encode()
        )

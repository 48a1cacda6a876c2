"""What is done with the measurements: comparing them with a baseline, and plotting them."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from scorer.bench.latency import slowest_call
from scorer.errors import ScoreError
from scorer.evaluation.report.svg import Range, Series, drawing

log = logging.getLogger(__name__)

Report = dict[str, Any]


class Cost(NamedTuple):
    """A figure of which less is better, and its noise as a share of it."""

    value: float
    noise: float


def read_baseline(path: Path, devices: list[str], batch_sizes: Sequence[int]) -> Report:
    """Read an earlier report, and check that it has something to compare with."""
    problem = ScoreError(
        f"{path} is not a report of `score bench`; give one that -o or --json wrote."
    )
    try:
        report: Report = json.loads(path.read_bytes())
        costs = _costs(report)
        valid = all(cost.value > 0 and cost.noise >= 0 for cost in costs.values())
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError):
        raise problem from None
    if not valid:
        raise problem
    shared = [device for device in devices if device in report["devices"]]
    if not shared:
        raise ScoreError(f"{path} did not measure {' or '.join(devices)}; check --device.")
    for device in shared:
        missing = [size for size in batch_sizes if _latency_name(device, size) not in costs]
        if missing:
            sizes = ", ".join(map(str, missing))
            log.warning("The baseline has no %s latency to compare at batch %s.", device, sizes)
    return report


def differences(old: Report, new: Report) -> list[str]:
    """Say how the two runs were not alike, since that may explain any change."""
    sentences = {
        "model_sha256": f"The baseline is of a different model ({old.get('model')}).",
        "input": "The baseline was measured on a different input.",
        "threads": f"The baseline was measured with {old.get('threads')} threads.",
        "hardware": "The baseline was measured on a different machine or system.",
        "versions": "The baseline was measured with different versions of the software.",
    }
    return [sentence for key, sentence in sentences.items() if old.get(key) != new[key]]


def regressions(old: Report, new: Report, tolerance: float) -> list[dict[str, Any]]:
    """List what costs more than it did, by more than the tolerance and both runs' noise.

    A batch size that has become too slow to measure is listed with no `change`.
    """
    old_costs = _costs(old)
    found: list[dict[str, Any]] = []
    for name, cost in _costs(new).items():
        if before := old_costs.get(name):
            change = cost.value / before.value - 1
            allowed = tolerance + cost.noise + before.noise
            if change > allowed:
                found.append({"figure": name, "change": change, "allowed": allowed})
    for device, figures in new["devices"].items():
        for size in figures["too_slow"]:
            name = _latency_name(device, size)
            before = old_costs.get(name)
            if before is None:
                continue
            if before.value > 1000 * slowest_call(new["seconds"]):
                log.warning("%s was not compared; that needs the baseline's --seconds.", name)
            else:
                found.append({"figure": name, "change": None, "allowed": tolerance + before.noise})
    return found


def describe_regression(regression: dict[str, Any]) -> str:
    figure, change, allowed = regression["figure"], regression["change"], regression["allowed"]
    if change is None:
        return f"{figure} is in the baseline, and is now too slow to measure."
    return f"{figure} is {change:.0%} worse than the baseline, where {allowed:.0%} is allowed."


def _latency_name(device: str, batch_size: int) -> str:
    return f"{device} p50 at batch {batch_size}"


def _costs(report: Report) -> dict[str, Cost]:
    costs = {}
    for device, figures in report["devices"].items():
        for point in figures["latency"]:
            name = _latency_name(device, point["batch_size"])
            costs[name] = Cost(point["p50_ms"], point["noise"])
        job, start = figures["job"], figures["cold_start"]
        costs[f"{device} time for a file"] = Cost(1 / job["rows_per_second"], job["noise"])
        costs[f"{device} cold start"] = Cost(start["seconds"], start["noise"])
        if job["peak_memory_mib"]:
            costs[f"{device} peak memory"] = Cost(job["peak_memory_mib"], 0)
    return costs


def draw_plot(report: Report) -> str:
    """Return an SVG image of throughput against latency for each batch size, on log axes."""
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

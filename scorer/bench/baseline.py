"""Tell a regression from noise."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scorer.errors import ScoreError

log = logging.getLogger(__name__)

Report = dict[str, Any]


def read_baseline(path: Path, devices: list[str]) -> Report:
    try:
        report: Report = json.loads(path.read_bytes())
        if all(cost > 0 and noise >= 0 for _, (cost, noise) in _costs(report)):
            if not report["devices"].keys() & devices:
                raise ScoreError(f"{path} did not measure {' or '.join(devices)}; check --device.")
            return report
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError):
        pass
    raise ScoreError(f"{path} is not a report of `score bench`; give one that -o or --json wrote.")


def regressions(old: Report, new: Report, tolerance: float) -> list[dict[str, Any]]:
    """List what costs more than it did, by more than the tolerance and both runs' noise."""
    before, found = dict(_costs(old)), []
    for key in ("model_sha256", "input", "threads", "hardware", "versions"):
        if old.get(key) != new[key]:
            log.warning("The baseline differs in its %s, which may explain any change.", key)
    for name, (cost, noise) in (item for item in _costs(new) if item[0] in before):
        change, allowed = cost / before[name][0] - 1, tolerance + noise + before[name][1]
        if change > allowed:
            found.append({"figure": name, "change": change, "allowed": allowed})
    return found


def _costs(report: Report) -> Iterator[tuple[str, tuple[float, float]]]:
    for device, figures in report["devices"].items():
        for point in figures["latency"]:
            yield f"{device} p50 at batch {point['batch_size']}", (point["p50_ms"], point["noise"])
        job, start = figures["job"], figures["cold_start"]
        yield f"{device} time for a file", (1 / job["rows_per_second"], job["noise"])
        yield f"{device} cold start", (start["seconds"], start["noise"])
        if job["peak_memory_mib"]:
            yield f"{device} peak memory", (job["peak_memory_mib"], 0)

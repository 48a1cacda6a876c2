"""A benchmark from start to end: check the options, measure, write, and compare."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scorer.bench.measure import devices_for, measure
from scorer.bench.report import (
    Report,
    describe_regression,
    differences,
    draw_plot,
    read_baseline,
    regressions,
)
from scorer.errors import GateError, UsageError
from scorer.evaluation.report.destination import check_writable
from scorer.jobs.options import Options
from scorer.labelled.frames import check_reading
from scorer.model.file import Name
from scorer.model.loaded import ModelSource, open_one
from scorer.storage.publish import published

log = logging.getLogger(__name__)

BATCH_SIZES = (1, 4, 16, 64, 256, 1024, 4096)
TOLERANCE = 0.2
# The flag of each keyword that describes a file, and so means nothing for generated text.
FILE_OPTIONS = {
    "text": "--text",
    "join": "--join",
    "on": "--on",
    "encoding": "--encoding",
    "delimiter": "--delimiter",
    "header": "--no-header",
    "quotes": "--quotes",
    "backslash_escapes": "--backslash-escapes",
    "sheet": "--sheet",
}


def bench(
    source: Name | None = None,
    output: Name | None = None,
    *,
    model: ModelSource | None = None,
    escalate: ModelSource | None = None,
    below: float | None = None,
    batch_sizes: Sequence[int] = BATCH_SIZES,
    seconds: float = 1.0,
    rows: int | None = None,
    plot: Name | None = None,
    baseline: Name | None = None,
    tolerance: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    **file_options: Any,
) -> Report:
    """Return the report that `score bench --json` prints. The keywords are that command's.

    A regression raises `GateError`, whose `summary` is the report.
    """
    _check_numbers(seconds, batch_sizes, rows, tolerance)
    if tolerance is not None and baseline is None:
        raise UsageError("--tolerance needs a report to compare with; add --baseline.")
    _check_source(source, file_options)
    # The prefix keeps the result columns from clashing with those of a file that has been scored.
    chosen = Options.of(**file_options, device=device, threads=threads, prefix="benchmark_")
    if source is not None:
        check_reading(chosen.reading, source)
    scorer = open_one(model, escalate, below)
    inputs = [source, chosen.reading.join, baseline, *(file.name for file in scorer.files)]
    for name in (output, plot):
        if name is not None:
            check_writable(name, inputs)
    old = None
    if baseline is not None:
        old = read_baseline(Path(baseline), devices_for(scorer, chosen.device), batch_sizes)

    sizes = sorted(set(batch_sizes))
    report = measure(None if source is None else str(source), scorer, chosen, sizes, seconds)
    if rows:
        for figures in report["devices"].values():
            projected = figures["cold_start"]["seconds"] + rows / figures["job"]["rows_per_second"]
            figures["projection"] = {"rows": rows, "seconds": projected}
    if old:
        report |= _compared(old, report, TOLERANCE if tolerance is None else tolerance)
    if output is not None:
        _write(output, json.dumps(report, indent=2) + "\n")
    if plot is not None:
        _write(plot, draw_plot(report))
    if report.get("regressions"):
        sentences = map(describe_regression, report["regressions"])
        raise GateError("\n".join(sentences), summary=report)
    return report


def _check_numbers(
    seconds: float, batch_sizes: Sequence[int], rows: int | None, tolerance: float | None
) -> None:
    if not (0 < seconds < math.inf and min(batch_sizes, default=0) > 0):
        raise UsageError("--seconds and --batch-sizes must be above 0.")
    if rows is not None and rows < 1:
        raise UsageError(f"--rows must be 1 or more, not {rows}.")
    if tolerance is not None and not 0 <= tolerance <= 1:
        raise UsageError(f"--tolerance takes a share from 0 to 1, not {tolerance:g}.")


def _check_source(source: Name | None, file_options: dict[str, Any]) -> None:
    for keyword in file_options:
        if keyword not in FILE_OPTIONS:
            raise UsageError(f"{keyword!r} has no meaning for a benchmark; leave it out.")
        if source is None:
            flag = FILE_OPTIONS[keyword]
            raise UsageError(f"{flag} describes a file; name one, or leave {flag} out.")
    if source is not None and (source == "-" or "*" in str(source) or Path(source).is_dir()):
        raise UsageError(f"{str(source)!r} is not one file; name a typical file of the job.")


def _compared(old: Report, new: Report, tolerance: float) -> Report:
    unlike = differences(old, new)
    for sentence in unlike:
        log.warning("%s That may explain any change.", sentence)
    return {"baseline_differences": unlike, "regressions": regressions(old, new, tolerance)}


def _write(path: Name, text: str) -> None:
    with published(Path(path)) as file:
        file.write(text.encode())

"""`score bench`, the shell over `scorer.benchmark`."""

from datetime import timedelta
from functools import partial
from typing import Any

import click

from scorer.cli import options, values
from scorer.cli.command import Command
from scorer.cli.options import OUTPUT, file_argument, file_option, option
from scorer.cli.terminal import aligned, show, show_even_if_gated, show_json

MEASURING = "Measuring"
EXAMPLES = """
    score bench
    score bench tickets.csv -m triage.onnx --rows 200000000
    score bench tickets.csv -m triage.onnx -o old.json --plot latency.svg
    score bench tickets.csv -m triage.onnx --baseline old.json
"""


def sizes(text: str) -> list[int]:
    if not all(size.strip().isdecimal() for size in text.split(",")):
        raise click.BadParameter(f"give whole numbers such as 1,32,1024, not {text!r}.")
    return [int(size) for size in text.split(",")]


@click.command("bench", cls=Command, examples=EXAMPLES)
@file_argument("source", required=False, metavar="[INPUT]")
@option(
    "--batch-sizes",
    type=sizes,
    metavar="N,N",
    section=MEASURING,
    help="The batch sizes to time (default: 1,4,16,64,256,1024,4096).",
)
@option(
    "--seconds",
    type=float,
    metavar="SECONDS",
    section=MEASURING,
    help="How long to spend on each figure (default: 1).",
)
@option(
    "--rows",
    type=int,
    metavar="N",
    section=MEASURING,
    help="Project how long a run over this many such rows would take.",
)
@file_option(
    "--baseline",
    metavar="OLD.json",
    section=MEASURING,
    help="Exit 3 if anything is worse than in this report.",
)
@option(
    "--tolerance",
    type=values.share,
    metavar="SHARE",
    section=MEASURING,
    help="How much worse a figure may be, on top of the measured noise (default: 0.2).",
)
@file_option(
    "-o",
    "--output",
    type=values.file_ending(".json"),
    metavar="NEW.json",
    section=OUTPUT,
    help="Write the report to this file.",
)
@file_option(
    "--plot",
    type=values.file_ending(".svg"),
    metavar="FILE.svg",
    section=OUTPUT,
    help="Draw latency against throughput.",
)
@options.as_json
@options.model()
@options.text()
@options.reading("source")
def command(as_json: bool = False, **chosen: Any) -> None:
    """Measure a model's latency, throughput, memory and start-up on this machine.

    INPUT is one typical file of the job. Without it, generated text is used.
    """
    from scorer.bench.run import bench

    show_even_if_gated(partial(bench, **chosen), show_json if as_json else _show_tables)


def _show_tables(report: dict[str, Any]) -> None:
    source = report["input"]
    parts = [
        f"Model {report['model']} on {source['name']} ({source['mean_bytes']:,.0f} bytes "
        f"a row), with {report['threads']} thread(s) of {report['hardware']['cpu']}."
    ]
    for device, figures in report["devices"].items():
        parts.append(_latency_table(device, figures["latency"]))
        if figures["too_slow"]:
            parts.append("Larger batches would take too long; --seconds allows more time.")
        parts.append(_stage_table(figures["stage_microseconds"]))
        parts.append(_job_table(figures))
    if report.get("regressions") == []:
        parts.append("Nothing is worse than the baseline.")
    show("\n\n".join(parts))


def _latency_table(device: str, points: list[dict[str, Any]]) -> str:
    rows = [[f"{device} batch", "p50 ms", "p95 ms", "p99 ms", "rows/s", "calls"]]
    for point in points:
        times = [f"{point[key]:,.3f}" for key in ("p50_ms", "p95_ms", "p99_ms")]
        rate = f"{point['rows_per_second']:,.0f}"
        rows.append([f"{point['batch_size']:,}", *times, rate, f"{point['calls']:,}"])
    return aligned(rows)


def _stage_table(stages: dict[str, float]) -> str:
    total = sum(stages.values())
    rows = [[name, f"{taken:,.2f}", f"{taken / total:.0%}"] for name, taken in stages.items()]
    return aligned([["stage", "microseconds a row, on one thread", "share"], *rows])


def _job_table(figures: dict[str, Any]) -> str:
    job = figures["job"]
    memory = f"{job['peak_memory_mib']:,} MiB" if job["peak_memory_mib"] else None
    rows: list[list[str | None]] = [
        ["File to file", f"{job['rows_per_second']:,.0f} rows/s"],
        ["Serial share", f"{figures['serial_share']['total']:.1%}"],
        ["Peak memory", memory],
        ["Cold start", f"{figures['cold_start']['seconds']:.2f} s"],
    ]
    if projection := figures.get("projection"):
        rows.append([f"Time for {projection['rows']:,} rows", _duration(projection["seconds"])])
    return aligned(rows)


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))

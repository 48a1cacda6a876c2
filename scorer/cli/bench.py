"""Measure a model's latency, throughput, memory and start-up on this machine."""

import argparse
import json
from pathlib import Path
from typing import Any

from scorer.cli import options
from scorer.cli.layout import aligned
from scorer.errors import GateError, UsageError

BATCH_SIZES = (1, 4, 16, 64, 256, 1024, 4096)


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", nargs="?", metavar="INPUT", help="a file (default: generated text)"
    )
    options.add_model(parser)
    options.add_cascade(parser)
    options.add_text(parser)
    parser.add_argument(
        "--batch-sizes",
        type=sizes,
        default=BATCH_SIZES,
        metavar="N,N",
        help=f"default: {','.join(map(str, BATCH_SIZES))}",
    )
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="to spend on each figure (default: 1)"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=options.file_ending(".json"),
        metavar="NEW.json",
        help="write the report",
    )
    parser.add_argument(
        "--plot",
        type=options.file_ending(".svg"),
        metavar="FILE.svg",
        help="draw latency against throughput",
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="OLD.json",
        help="exit 3 if anything is worse than in this report",
    )
    parser.add_argument(
        "--tolerance",
        type=options.share,
        default=0.2,
        metavar="SHARE",
        help="how much worse a figure may be, on top of the measured noise (default: 0.2)",
    )
    options.add_json(parser)
    options.add_reading(parser)


def sizes(text: str) -> list[int]:
    if not all(size.strip().isdecimal() for size in text.split(",")):
        raise argparse.ArgumentTypeError(f"give whole numbers such as 1,32,1024, not {text!r}")
    return sorted({int(size) for size in text.split(",")})


def execute(arguments: argparse.Namespace) -> None:
    from scorer.bench.baseline import read_baseline, regressions
    from scorer.bench.measure import Effort, devices_for, measure
    from scorer.bench.throughput import write_plot
    from scorer.jobs.options import Options
    from scorer.model.file import open_model
    from scorer.model.loaded import file_of
    from scorer.storage.publish import published

    _check(arguments)
    file = open_model(arguments.model).escalating(file_of(arguments.escalate), arguments.below)
    devices = devices_for(file, arguments.device)
    baseline = arguments.baseline and read_baseline(arguments.baseline, devices)
    chosen = Options(**options.fields_of(Options, arguments), prefix="benchmark_")
    report = measure(
        arguments.input, file, chosen, Effort(arguments.batch_sizes, arguments.seconds)
    )
    if baseline:
        report["regressions"] = regressions(baseline, report, arguments.tolerance)
    text = json.dumps(report, indent=2)
    print(text if arguments.json else _tables(report, arguments.batch_sizes))
    if arguments.output:
        with published(arguments.output) as output:
            output.write(f"{text}\n".encode())
    if arguments.plot:
        write_plot(report, arguments.plot)
    if worse := report.get("regressions"):
        line = "{figure} is {change:.0%} worse than the baseline, where {allowed:.0%} is allowed."
        raise GateError("\n".join(line.format(**item) for item in worse))


def _check(arguments: argparse.Namespace) -> None:
    if not (0 < arguments.seconds < float("inf") and min(arguments.batch_sizes) > 0):
        raise UsageError("--seconds and --batch-sizes must be above 0.")
    if not arguments.input and (arguments.text or arguments.join):
        raise UsageError("--text and --join describe a file; name one, or leave them out.")
    if (name := arguments.input) and (name == "-" or "*" in name or Path(name).is_dir()):
        raise UsageError(f"{name} is not one file; name a typical file of the job.")
    names = arguments.input, arguments.join, arguments.baseline
    inputs = [Path(name).resolve() for name in names if name]
    if arguments.output and arguments.output.resolve() in inputs:
        raise UsageError("The report would replace the input or the baseline; change -o.")


def _tables(report: dict[str, Any], asked: list[int]) -> str:
    source, hardware = report["input"], report["hardware"]
    parts = [
        f"Model {report['model']} on {source['name']} ({source['mean_bytes']:,.0f} bytes "
        f"a row), with {report['threads']} threads of {hardware['cpu']}."
    ]
    for device, figures in report["devices"].items():
        points, job, stages = figures["latency"], figures["job"], figures["stage_microseconds"]
        rows = [[f"{device} batch", "p50 ms", "p95 ms", "p99 ms", "rows/s", "calls"]]
        for point in points:
            times = [f"{point[f'p{share}_ms']:,.3f}" for share in (50, 95, 99)]
            rows.append(
                [
                    f"{point['batch_size']:,}",
                    *times,
                    f"{point['rows_per_second']:,.0f}",
                    f"{point['calls']:,}",
                ]
            )
        parts.append(aligned(rows))
        if len(points) < len(asked):
            parts.append("Larger batches would take too long; --seconds allows more time.")
        total = sum(stages.values())
        shares = [[name, f"{taken:,.2f}", f"{taken / total:.0%}"] for name, taken in stages.items()]
        parts.append(aligned([["stage", "microseconds a row, on one thread", "share"], *shares]))
        overall = [
            ["File to file", f"{job['rows_per_second']:,.0f} rows/s"],
            ["Peak memory", job["peak_memory_mib"] and f"{job['peak_memory_mib']:,} MiB"],
            ["Cold start", f"{figures['cold_start']['seconds']:.2f} s"],
        ]
        parts.append(aligned(overall))
    if report.get("regressions") == []:
        parts.append("Nothing is worse than the baseline.")
    return "\n\n".join(parts)

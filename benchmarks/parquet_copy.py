"""Measure what copying Parquet column chunks gains, and how much of a run is serial."""

import sys
from argparse import Namespace
from pathlib import Path

from inputs import converted, made
from timing import Command, arguments, header, row, side_by_side

import scorer
from scorer.bench.job import FileBenchmark
from scorer.jobs.options import Options
from scorer.storage.places import place_of

SIZES = {"reviews": 500_000, "headlines": 5_000_000}


def run(source: Path, output: Path, copy: bool) -> Command:
    change = "pass" if copy else "copying.can_copy = lambda *_: False"
    script = (
        "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import scorer.__main__ as program;"
        f"from scorer.tables.parquet import copying; {change}; program.start()"
    )
    return [sys.executable, "-c", script, "run", source, "-m", "sentiment", "-o", output]


def gain(args: Namespace) -> None:
    header("Rows", "Copied, s", "Encoded afresh, s", "Gain")
    for kind, rows in SIZES.items():
        source, out = made(kind, rows, args.data, args.work), args.work / "out"
        commands = {
            "copied": run(source, out / "copied.parquet", copy=True),
            "afresh": run(source, out / "afresh.parquet", copy=False),
        }
        copied, afresh = side_by_side(commands, args.runs, out).values()
        row(f"{rows:,} {kind}", copied, afresh, f"{afresh.seconds / copied.seconds:.2f}x")


def serial(args: Namespace) -> None:
    """Measure as `score bench` does, for about as long as a whole file takes."""
    model = scorer.load("sentiment", threads=2)
    header("Rows", "Format", "Cutting batches", "Putting them in order", "Serial share")
    for kind, rows in SIZES.items():
        for extension in (".parquet", ".csv", ".jsonl"):
            source = converted(made(kind, rows, args.data, args.work), extension)
            job = FileBenchmark(place_of(source), Options(), rows)
            job.rate(model, seconds=0.01)  # Start-up is left out.
            shares = job.serial_shares(model, seconds=3).values()
            row(f"{rows:,} {kind}", extension, *(f"{s:.1%}" for s in (*shares, sum(shares))))


if __name__ == "__main__":
    parts = {"gain": gain, "serial": serial}
    parsed = arguments(__doc__, list(parts))
    for name in parsed.only:
        parts[name](parsed)

"""Measure what copying Parquet column chunks gains, and how much of a run is serial."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from inputs import made
from timing import Command, arguments, header, row, side_by_side

import scorer
from scorer.tables.parquet.copying import CopyingWriter
from scorer.tables.parquet.reader import ParquetReader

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


def serial_shares(source: Path, output: Path) -> tuple[float, float]:
    """Return the shares of a one-thread run's CPU time in the iterator and in the writer."""
    spent = {"read": 0.0, "write": 0.0}
    chunks, write = ParquetReader.chunks, CopyingWriter.write

    def timed(stage: str, work: Callable[..., Any], *values: Any) -> Any:
        started = time.thread_time()
        result = work(*values)
        spent[stage] += time.thread_time() - started
        return result

    def timed_chunks(*values: Any) -> Iterator[Any]:
        remaining = chunks(*values)
        while chunk := timed("read", next, remaining, None):
            yield chunk

    model = scorer.load("sentiment")
    model.score(["Start-up is left out."])
    output.unlink(missing_ok=True)
    with (
        patch.object(ParquetReader, "chunks", timed_chunks),
        patch.object(CopyingWriter, "write", lambda *values: timed("write", write, *values)),
    ):
        started = time.thread_time()
        scorer.run(source, output, model=model, threads=1)
        total = time.thread_time() - started
    return spent["read"] / total, spent["write"] / total


def serial(args: Namespace) -> None:
    header("Rows", "Cutting batches", "Writing in order")
    for kind, rows in SIZES.items():
        shares = serial_shares(made(kind, rows, args.data, args.work), args.work / "serial.parquet")
        row(f"{rows:,} {kind}", *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    parts = {"gain": gain, "serial": serial}
    parsed = arguments(__doc__, list(parts))
    for name in parsed.only:
        parts[name](parsed)

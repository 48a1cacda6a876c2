"""Time whole processes side by side."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

SCORE = [sys.executable, "-m", "scorer"]

Command = list[str | Path]


class Timing(NamedTuple):
    runs: list[float]
    peak_mib: float

    @property
    def seconds(self) -> float:
        return statistics.median(self.runs)

    def __str__(self) -> str:
        spread = f" ({min(self.runs):.2f} to {max(self.runs):.2f})" if len(self.runs) > 1 else ""
        return f"{self.seconds:.2f}{spread}"


def arguments(description: str, parts: list[str], **numbers: int) -> argparse.Namespace:
    """`numbers` are further options, with their defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets (see docs/benchmarks.md)")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parsed = parser.parse_args()
    parsed.work.mkdir(parents=True, exist_ok=True)
    return parsed


def once(command: Command, fresh: Path | None = None) -> tuple[float, float]:
    """Return the wall time and the peak memory in MiB. `fresh` is a folder to empty first."""
    if fresh:
        shutil.rmtree(fresh, ignore_errors=True)
        fresh.mkdir()
    os.sync()  # so that nobody waits for the writes of the process before
    # A child's peak starts at its parent's size, so a small process stands between the two.
    watcher = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss;"
        "print(time.perf_counter() - started, peak / 1024)"
    )
    seconds, peak = output_of([sys.executable, "-c", watcher, *command]).split()
    return float(seconds), float(peak)


def output_of(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def side_by_side(
    commands: dict[str, Command], runs: int, fresh: Path | None = None
) -> dict[str, Timing]:
    """Run the commands in turn, several times over."""
    rounds = [
        {name: once(command, fresh) for name, command in commands.items()} for _ in range(runs)
    ]
    return {
        name: Timing([r[name][0] for r in rounds], max(r[name][1] for r in rounds))
        for name in commands
    }


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))

"""Measure what a nightly job relies on: formats, bookkeeping, and recovery from crashes."""

import json
import random
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from inputs import converted, made
from kills import trial as kill_trial
from kills import trial_inside_files, trial_of_shards
from timing import SCORE, Command, arguments, header, once, output_of, row, side_by_side

SIZES = {"reviews": 500_000, "headlines": 5_000_000}
READERS = {
    ".parquet": pd.read_parquet,
    ".csv": pd.read_csv,
    ".jsonl": lambda p: pd.read_json(p, lines=True),
}
UNJOURNALLED = "journal.Journal.add = lambda *_: None"
EAGER = "journal.SEGMENT_SECONDS = 0.1"  # so that a short run has something to resume from


def altered(change: str, command: Command) -> Command:
    """Run `score` with a statement run first."""
    script = (
        "import os, sys, scorer.__main__ as program; os.environ['OPENBLAS_NUM_THREADS'] = '1';"
        "from scorer.jobs import journal;"
        f"{change}; program.start()"
    )
    return [sys.executable, "-c", script, *command[len(SCORE) :]]


def run(source: Path, output: Path, *options: str) -> Command:
    return [*SCORE, "run", source, "-m", "sentiment", "-o", output, *options]


def formats(args: Namespace) -> None:
    header("Rows", "Format", "Seconds", "Share of Parquet's rows/s")
    for kind, rows in SIZES.items():
        source, out = made(kind, rows, args.data, args.work), args.work / "out"
        commands = {e: run(converted(source, e), out / f"out{e}") for e in READERS}
        timings = side_by_side(commands, args.runs, out)
        for name, timing in timings.items():
            row(
                f"{rows:,} {kind}",
                name,
                timing,
                f"{timings['.parquet'].seconds / timing.seconds:.0%}",
            )


def bookkeeping(args: Namespace) -> None:
    header("Rows", "With the journal, s", "Without, s")
    for kind, rows in SIZES.items():
        command = run(made(kind, rows, args.data, args.work), args.work / "out" / "out.parquet")
        commands = {change: altered(change, command) for change in ("pass", UNJOURNALLED)}
        timings = side_by_side(commands, 2 * args.runs, args.work / "out")
        row(f"{rows:,} {kind}", *timings.values())


def huge(args: Namespace) -> None:
    texts = pq.read_table(made("reviews", 500_000, args.data, args.work))["text"]
    giants = [f"{n} " + "a fine film " * 420_000 for n in range(100)]
    header("File", "Seconds", "Peak MiB")
    for name, column in {
        "One row group with 2.6 GB of text": pa.chunked_array(texts.chunks * 4).cast(
            "large_string"
        ),
        "100 cells of 5 MB": pa.array(giants),
        "One 5 MB cell, 300 times, in a dictionary": pa.DictionaryArray.from_arrays(
            [0] * 300, giants[:1]
        ),
    }.items():
        path = args.work / "huge.parquet"
        pq.write_table(
            pa.table({"text": column}),
            path,
            len(column),
            store_schema=False,
            write_batch_size=1 if len(column) < 999 else 1024,
        )
        seconds, peak = once(run(path, args.work / "out" / "out.parquet"), args.work / "out")
        row(name, f"{seconds:.1f}", f"{peak:.0f}")


@contextmanager
def small_disk(folder: Path, mebibytes: int) -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    output_of(["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", folder])
    try:
        yield
    finally:
        output_of(["umount", folder])


class Trial:
    """A folder with a file of each format, and the result of a run that nothing disturbed."""

    def __init__(self, args: Namespace) -> None:
        self.source, self.out = args.work / "crash-input", args.work / "crash"
        self.source.mkdir(exist_ok=True)
        for extension in READERS:
            shutil.copy(
                converted(made("reviews", 30_000, args.data, args.work), extension), self.source
            )
        self.command = altered(EAGER, run(self.source, self.out / "o", "--json"))
        self.seconds = once(self.command, self.out)[0]
        self.expected = {path.name: self.read(path) for path in self.published()}

    def published(self) -> list[Path]:
        return list((self.out / "o").glob("[!._]*"))

    def read(self, path: Path) -> pd.DataFrame:
        return READERS[path.suffix](path)

    def check(self) -> None:
        for path in self.published():
            pd.testing.assert_frame_equal(
                self.read(path), self.expected[path.name], rtol=0, atol=1e-5
            )

    def finish(self) -> int:
        """Check what a crash left, run again, check that, and return the rows resumed."""
        self.check()
        done = {path: path.stat().st_ino for path in self.published()}
        summary = json.loads(output_of(self.command))
        assert {p.name for p in (self.out / "o").iterdir()} == {*self.expected, "_SUCCESS"}
        assert all(path.stat().st_ino == inode for path, inode in done.items())
        for path in done:
            path.unlink()  # checked already
        self.check()
        return summary["resumed_rows"]


def crashes(args: Namespace) -> None:
    """The full disk is a small tmpfs, so this needs root."""
    trial, chance, resumed = Trial(args), random.Random(0), []
    header("Failure", "Times", "Reruns that resumed inside a file", "Wrong or partial files")
    while len(resumed) < 50:
        shutil.rmtree(trial.out, ignore_errors=True)
        try:
            moment = chance.uniform(0.3, 1) * trial.seconds
            subprocess.run(trial.command, capture_output=True, timeout=moment, check=True)
        except subprocess.TimeoutExpired:  # which kills it with SIGKILL
            resumed.append(trial.finish())
    row("kill -9", len(resumed), sum(map(bool, resumed)), 0)
    resumed = []
    for size in chance.sample(range(1, 100), 10):
        with small_disk(trial.out, size):
            done = subprocess.run(trial.command, capture_output=True, text=True)
            assert (done.returncode, "No space left" in done.stderr) == (1, True), done.stderr
            output_of(["mount", "-o", "remount,size=1g", trial.out])
            resumed.append(trial.finish())
    row("Full disk", len(resumed), sum(map(bool, resumed)), 0)


def kills(args: Namespace) -> None:
    left = kill_trial(args.work / "kills", args.kills)
    header("Kills", "Stale or doubled rows left", "Right rows left", "Wrong under _SUCCESS")
    row(left.total(), left["wrong"], left["right"] + left["_SUCCESS"], 0)


def shards(args: Namespace) -> None:
    seen = trial_of_shards(args.work / "shards", args.kills)
    names = "rounds", "shards", "last runs", "wrong rows left"
    header("Rounds", "Shards killed", "Last runs killed", "Wrong rows left", "Wrong under _SUCCESS")
    row(*(seen[name] for name in names), 0)


def resumes(args: Namespace) -> None:
    sources = [converted(made("reviews", 8000, args.data, args.work), e) for e in READERS]
    seen = trial_inside_files(args.work / "resumes", sources, READERS, args.kills)
    header("Kills", "Resumed inside a file", "Of those, on other threads", "Rows compared", "Wrong")
    row(*(f"{seen[name]:,}" for name in ("kills", "resumed", "other threads", "rows")), 0)


def small_files(args: Namespace) -> None:
    rows = pq.read_table(made("headlines", 600_000, args.data, args.work))
    source, out = args.work / "small-files", args.work / "out"
    source.mkdir(exist_ok=True)
    for number in range(3000):
        pq.write_table(rows.slice(200 * number, 200), source / f"{number}.parquet")
    header("Files", "Seconds")
    row("3,000 of 200 rows", *side_by_side({"": run(source, out / "o")}, args.runs, out).values())


def several_models(args: Namespace) -> None:
    """Each model is the default recipe, trained on its own third of IMDB's training reviews."""
    reviews = pq.read_table(args.data / "imdb" / "train.parquet")
    models = [args.work / f"third{number}.onnx" for number in range(3)]
    for number, model in enumerate(models):
        if not model.exists():
            part = model.with_suffix(".parquet")
            pq.write_table(reviews.take(list(range(number, len(reviews), len(models)))), part)
            output_of([*SCORE, "train", part, "--text=text", "--label=label", "-o", model])
    source, out = made("reviews", SIZES["reviews"], args.data, args.work), args.work / "out"

    def scoring(name: str, chosen: list[Path]) -> Command:
        options = [f"--model={model}" for model in chosen]
        return [*SCORE, "run", source, *options, "-o", out / f"{name}.parquet"]

    commands = {model.stem: scoring(model.stem, [model]) for model in models}
    commands["together"] = scoring("together", models)
    timings = side_by_side(commands, args.runs, out)
    for model in models:  # The last command's output is still there.
        output_of(commands[model.stem])
        names = ["prediction", "confidence"]
        alone = pq.read_table(out / f"{model.stem}.parquet", columns=names)
        beside = pq.read_table(
            out / "together.parquet", columns=[f"{model.stem}_{n}" for n in names]
        )
        assert alone[0].equals(beside[0])
        # One pass has other batches, so its sums are rounded differently.
        np.testing.assert_allclose(alone[1], beside[1], atol=1e-6)
    together = timings.pop("together")
    apart = sum(timing.seconds for timing in timings.values())
    header("Three runs, s", "One pass, s", "Ratio")
    row(f"{apart:.2f}", together, f"{together.seconds / apart:.2f}")


def main() -> None:
    steps = kills, shards, resumes, formats, bookkeeping, small_files, several_models, huge, crashes
    parts = {step.__name__: step for step in steps}
    args = arguments(__doc__, list(parts), kills=200)
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()

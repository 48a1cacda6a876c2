"""Kill runs at random moments, and check that neither `_SUCCESS` nor any row is ever wrong."""

import logging
import os
import random
import shutil
import signal
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

import scorer
from scorer.jobs import journal
from scorer.model import loaded

PARTS = 6
ROWS = 20
SHARDS = 3
TEXTS = ["a great film", "an awful film", ""]
CONDITIONS = {"pos>=0.5": TEXTS[0], "pos<0.5": TEXTS[1]}  # The text that passes each.


class Folder:
    """An input folder whose parts are rewritten under new names, as Spark does, and its output."""

    def __init__(self, work: Path) -> None:
        shutil.rmtree(work, ignore_errors=True)
        self.source, self.output = work / "in", work / "out"
        self.chance = random.Random(0)
        self.model = scorer.load(device="cpu", threads=1)  # One thread is safe to fork.
        self.version = 0
        for part in range(PARTS):
            self.write(part, rename=True)

    def write(self, part: int, rename: bool) -> None:
        self.version += 1
        folder = self.source / f"dt={part % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"part-{part}-{self.version}.csv"
        for old in list(folder.glob(f"part-{part}-*")):
            old.unlink()
            path = path if rename else old
        texts = [TEXTS[(self.version + row) % len(TEXTS)] for row in range(ROWS)]
        rows = [f"{part * ROWS + row},{self.version},{texts[row]}\n" for row in range(ROWS)]
        path.write_text("id,version,text\n" + "".join(rows))

    def change(self) -> None:
        for part in self.chance.sample(range(PARTS), 3):
            self.write(part, rename=self.chance.random() < 0.6)

    def run(self, source: Path, prune: bool) -> None:
        scorer.run(source, self.output, model=self.model, prune=prune)

    def run_in_child(self, prune: bool, seconds: float | None) -> float | None:
        """Kill a run `seconds` after it takes `_SUCCESS` away. Return its time if it ends first."""
        child = os.fork()
        if not child:
            try:
                self.run(self.source, prune)
            finally:
                os._exit(0)
        while self.has_success():
            if os.waitpid(child, os.WNOHANG)[0]:
                return 0
            time.sleep(0.0002)
        started = time.perf_counter()
        if seconds is not None:
            time.sleep(seconds)
            os.kill(child, signal.SIGKILL)
        was_killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
        return None if was_killed else time.perf_counter() - started

    def has_success(self) -> bool:
        return (self.output / "_SUCCESS").exists()

    def check(self) -> None:
        rows = rows_in(self.output)
        assert len({number for number, _ in rows}) == PARTS * ROWS, "A row was lost."
        assert not self.has_success() or rows == rows_in(self.source), "_SUCCESS is wrong."


def rows_in(folder: Path) -> Counter[tuple[str, ...]]:
    lines = [line for path in folder.rglob("*.csv") for line in path.read_text().splitlines()[1:]]
    return Counter(tuple(line.split(",")[:2]) for line in lines)


def trial(work: Path, kills: int) -> Counter[str]:
    """Return how often a kill left each kind of folder."""
    logging.disable(logging.WARNING)
    folder = Folder(work)
    folder.run(folder.source, prune=False)
    folder.change()
    seconds = folder.run_in_child(prune=True, seconds=None)
    left = Counter[str]()
    while left.total() < kills:
        folder.change()
        prune = folder.chance.random() < 0.7
        if folder.run_in_child(prune, folder.chance.uniform(0, seconds)) is None:
            is_right = rows_in(folder.output) == rows_in(folder.source)
            left["_SUCCESS" if folder.has_success() else "right" if is_right else "wrong"] += 1
        folder.check()
        # Neither a run over one partition nor a plain rerun may bless what the kill left.
        for source in (folder.source / f"dt={folder.chance.randrange(2)}", folder.source):
            with suppress(scorer.ScoreError):
                folder.run(source, prune=False)
            folder.check()
        folder.run(folder.source, prune=True)
        folder.check()
        assert folder.has_success()
        assert not list(work.rglob("*.tmp")), "A draft was left."
    return left


class FilteredFolder(Folder):
    """The same folder, filtered by an array job into kept and rejected rows."""

    def __init__(self, work: Path) -> None:
        super().__init__(work)
        self.rejects = work / "rejects"
        self.where = next(iter(CONDITIONS))

    def filter(self, source: Path, **options: Any) -> int:
        """Return how many files were scored."""
        options |= {"model": self.model, "where": self.where, "rejects": self.rejects}
        return scorer.run(source, self.output, **options).files["scored"]

    def start(self, **options: Any) -> int:
        """Start a run in a process of its own, and return the process's id."""
        child = os.fork()
        if not child:
            try:
                self.filter(self.source, **options)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        return child

    def start_shards(self) -> list[int]:
        return [self.start(shard=(number, SHARDS)) for number in range(SHARDS)]

    def has_success(self) -> bool:
        return super().has_success() or (self.rejects / "_SUCCESS").exists()

    def is_right(self) -> bool:
        """Say whether each input has its two outputs, with the right rows in the right order."""
        expected = {}
        for path in self.source.rglob("*.csv"):
            name, rows = path.relative_to(self.source), cells_of(path)
            expected[self.output / name] = [r for r in rows if r[2] == CONDITIONS[self.where]]
            expected[self.rejects / name] = [r for r in rows if r[2] != CONDITIONS[self.where]]
        paths = [*self.output.rglob("*.csv"), *self.rejects.rglob("*.csv")]
        return {path: cells_of(path) for path in paths} == expected

    def check(self) -> None:
        assert not self.has_success() or self.is_right(), "_SUCCESS is wrong."


def cells_of(path: Path) -> list[list[str]]:
    return [line.split(",")[:3] for line in path.read_text().splitlines()[1:]]


def count_killed(children: list[int]) -> int:
    """Wait for some runs. Those that were not killed must succeed."""
    codes = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    assert set(codes) <= {0, -signal.SIGKILL}, "A run failed."
    return codes.count(-signal.SIGKILL)


def trial_of_shards(work: Path, kills: int) -> Counter[str]:
    """Kill some of the shards that run side by side, and then the last run, in `kills` rounds.

    Inputs are rewritten and renamed, and the condition changes, between the rounds.
    """
    logging.disable(logging.WARNING)
    folder = FilteredFolder(work)
    chance = folder.chance
    journal.SEGMENT_SECONDS, loaded.BATCH_BYTES = 0, 200  # So that a kill can fall inside a file.
    folder.filter(folder.source)
    seen = Counter[str]()
    shard_seconds = last_seconds = 0.0
    while seen["rounds"] < kills:
        folder.change()
        folder.where = chance.choice(list(CONDITIONS))
        children = folder.start_shards()
        started = time.perf_counter()
        while folder.has_success():  # A kill before this point would meet no run at all.
            time.sleep(0.0002)
        if shard_seconds:
            time.sleep(chance.uniform(0, shard_seconds))
            for child in chance.sample(children, chance.randint(1, SHARDS)):
                os.kill(child, signal.SIGKILL)
        killed = count_killed(children)
        shard_seconds = shard_seconds or time.perf_counter() - started
        seen["shards"] += killed
        seen["rounds"] += bool(killed)
        seen["wrong rows left"] += bool(killed) and not folder.is_right()
        assert not folder.has_success(), "A shard wrote _SUCCESS."

        # Neither a run over one partition nor a plain last run may bless what the kills left.
        if chance.random() < 0.5:
            with suppress(scorer.ScoreError):
                folder.filter(folder.source / f"dt={chance.randrange(2)}")
            folder.check()
        count_killed(folder.start_shards())
        if chance.random() < 0.5:
            with suppress(scorer.ScoreError):
                assert folder.filter(folder.source) == 0, "The last run scored a file again."
            folder.check()

        child = folder.start(prune=True)
        started = time.perf_counter()
        if last_seconds:
            time.sleep(chance.uniform(0, last_seconds))
            os.kill(child, signal.SIGKILL)
        seen["last runs"] += count_killed([child])
        last_seconds = last_seconds or time.perf_counter() - started
        folder.check()
        assert folder.filter(folder.source, prune=True) == 0, "The last run scored a file again."
        assert folder.has_success() and folder.is_right()
        assert not list(work.rglob("*.tmp")), "A draft was left."
    return seen


def trial_inside_files(
    work: Path, sources: list[Path], readers: dict[str, Callable[[Path], pd.DataFrame]], kills: int
) -> Counter[str]:
    """Kill runs over a file of each format, and resume each with threads and batches of its own.

    Every row of every output is compared with that of a run that nothing disturbed.
    """
    shutil.rmtree(work, ignore_errors=True)
    chance = random.Random(0)
    model = scorer.load(device="cpu", threads=1)
    journal.SEGMENT_SECONDS = 0.005  # A short run must have something to resume from.

    def run(source: Path, output: Path, threads: int) -> int:
        return scorer.run(source, output, model=model, threads=threads).resumed_rows

    def choose_threads() -> int:
        loaded.BATCH_BYTES = 2 ** chance.randint(16, 20)
        return chance.choice([1, 2, 3, 5])

    expected, seconds = {}, {}
    for source in sources * 2:  # The first round loads the code.
        output = work / f"whole{source.suffix}"
        output.unlink(missing_ok=True)
        started = time.perf_counter()
        run(source, output, threads=1)
        seconds[source] = time.perf_counter() - started
        expected[source] = readers[source.suffix](output)

    seen = Counter[str]()
    while seen["kills"] < kills:
        source = chance.choice(sources)
        output = work / "out" / f"out{source.suffix}"
        shutil.rmtree(output.parent, ignore_errors=True)
        first_threads = choose_threads()
        child = os.fork()
        if not child:
            try:
                run(source, output, first_threads)
            finally:
                os._exit(0)
        time.sleep(chance.uniform(0.1, 1) * seconds[source])
        os.kill(child, signal.SIGKILL)
        if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            continue
        threads = choose_threads()
        has_resumed = run(source, output, threads) > 0
        found = readers[source.suffix](output)
        pd.testing.assert_frame_equal(found, expected[source], rtol=0, atol=1e-5)
        seen["kills"] += 1
        seen["resumed"] += has_resumed
        seen["other threads"] += has_resumed and threads != first_threads
        seen["rows"] += len(found)
    return seen

"""Kill runs at random moments, and check that neither `_SUCCESS` nor any row is ever wrong."""

import logging
import os
import random
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

import scorer
from scorer.jobs import journal
from scorer.model import loaded

PARTS = 6
ROWS = 20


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
        rows = [f"{part * ROWS + row},{self.version},a great film\n" for row in range(ROWS)]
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

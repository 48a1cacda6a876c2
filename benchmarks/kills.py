"""Kill pruning runs at random moments, and check that `_SUCCESS` never covers a wrong folder."""

import logging
import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import scorer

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

"""How far some work has come, as a bar on a terminal or lines in a log, and where time goes."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Protocol, TypeAlias, TypeVar

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Advance: TypeAlias = Callable[[float], None]  # It is told how many more rows are done.

STAGES = ("read", "tokenize", "model", "write")
FIRST_LINE_SECONDS = 10  # Shorter work logs no progress.
LONGEST_PAUSE_SECONDS = 60  # The pause between two lines of a log doubles until it is this long.


class Show(Protocol):
    def __call__(self, share: float, remark: str, resumed: float = 0) -> None:
        """Show the share that is done. The part of it that was `resumed` took no time."""


def has_terminal() -> bool:
    return sys.stderr.isatty()


@contextmanager
def progress_bar(title: str, wanted: bool = True, delay: float = 0) -> Iterator[Show]:
    """The bar appears after `delay` seconds. Only one thread at a time may move it.

    Without a terminal, long work logs a line now and then instead.
    """
    if not wanted:
        yield lambda share, remark, resumed=0: None
        return
    if not has_terminal():
        yield _log_lines(title)
        return
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # With `miniters=0`, no thread is needed to wake a slow bar.

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    started = time.monotonic()
    with Bar(total=1.0, desc=title, bar_format=layout, leave=False, miniters=0, delay=delay) as bar:

        def show(share: float, remark: str, resumed: float = 0) -> None:
            share = min(share, 1)
            remark = _with_time_left(remark, time.monotonic() - started, share, resumed)
            bar.set_postfix_str(remark, refresh=False)
            bar.update(max(0, share - bar.n))

        yield show


def _log_lines(title: str) -> Show:
    started = time.monotonic()
    due: float = FIRST_LINE_SECONDS

    def show(share: float, remark: str, resumed: float = 0) -> None:
        nonlocal due
        elapsed = time.monotonic() - started
        if elapsed < due:
            return
        due = elapsed + min(elapsed, LONGEST_PAUSE_SECONDS)
        share = min(share, 1)
        remark = _with_time_left(remark, elapsed, share, resumed)
        log.info("%s: %d%% after %s, %s", title, 100 * share, _clock(elapsed), remark)

    return show


def _with_time_left(remark: str, elapsed: float, share: float, resumed: float) -> str:
    if share <= resumed:  # No work has been timed yet.
        return remark
    return f"{remark}, {_clock(elapsed * (1 - share) / (share - resumed))} left"


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


@contextmanager
def row_progress(title: str, rows: int, passes: int = 1) -> Iterator[Advance]:
    """Count rows from any thread, each `passes` times. Work that ends in a second shows nothing."""
    done = 0.0
    lock = threading.Lock()
    with progress_bar(title, delay=1) as show:

        def advance(more: float) -> None:
            nonlocal done
            with lock:
                done = min(rows, done + more / passes)
                show(done / max(1, rows), f"{done:,.0f} of {rows:,} rows")

        yield advance


class Meter:
    """The progress of a run over many files, each of which counts in proportion to its size."""

    def __init__(self, show: Show, total_size: int) -> None:
        self._show = show
        self._total_size = total_size
        self._lock = threading.Lock()
        self._rows = self._size = self._resumed_size = 0.0

    def add(self, rows: float, size: float, resumed_size: float = 0) -> None:
        with self._lock:
            self._rows += rows
            self._size += size
            self._resumed_size += resumed_size
            total = self._total_size
            self._show(self._size / total, f"{self._rows:,.0f} rows", self._resumed_size / total)


class FileMeter:
    """The progress in one file. Its rows are not counted in advance, so their size is estimated."""

    def __init__(self, meter: Meter, size: int) -> None:
        self._meter = meter
        self._size = size
        self._lock = threading.Lock()
        self._rows_read = 0
        self._share_read = 0.0
        self._rows = self._size_done = self._resumed_rows = self._resumed_size = 0.0

    def read(self, rows: int, share: float) -> None:
        """Note that more rows have been read, which end at this share of the file's bytes."""
        with self._lock:
            self._rows_read += rows
            self._share_read = max(self._share_read, share)

    def advance(self, rows: float, is_resumed: bool = False) -> None:
        with self._lock:
            row_size = self._size * self._share_read / max(1, self._rows_read)
            resumed_rows = self._resumed_rows + (rows if is_resumed else 0)
            self._move_to(self._rows + rows, resumed_rows, row_size)

    @contextmanager
    def scoring(self, rows: int, graphs: int) -> Iterator[Advance]:
        """Count each graph's rows as 1 / `graphs` of a row, and make up the total at the end.

        There is a remainder because a graph skips some rows, as a cascade's second model does.
        """
        steps: list[float] = []

        def advance(more: float) -> None:
            steps.append(more / graphs)
            self.advance(more / graphs)

        yield advance
        self.advance(rows - sum(steps))

    def finish(self, rows: int, resumed_rows: int) -> None:
        with self._lock:
            if rows:
                self._move_to(rows, resumed_rows, self._size / rows)
            else:
                self._meter.add(-self._rows, self._size - self._size_done)

    def _move_to(self, rows: float, resumed_rows: float, row_size: float) -> None:
        size, resumed_size = rows * row_size, resumed_rows * row_size
        self._meter.add(
            rows - self._rows, size - self._size_done, resumed_size - self._resumed_size
        )
        self._rows, self._resumed_rows = rows, resumed_rows
        self._size_done, self._resumed_size = size, resumed_size


class StageTimer:
    """Adds up the seconds that any number of threads spend in each stage."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._lock = threading.Lock()

    def timed(self, stage: str, work: Callable[..., Result], *arguments: Any) -> Result:
        started = time.perf_counter()
        result = work(*arguments)
        taken = time.perf_counter() - started
        with self._lock:
            self.seconds[stage] += taken
        return result

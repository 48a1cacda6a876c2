"""A progress bar on a terminal, and nothing in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeAlias

Advance: TypeAlias = Callable[[float], None]  # It is told how many more rows are done.


class Show(Protocol):
    def __call__(self, share: float, remark: str, resumed: float = 0) -> None:
        """Show the share that is done. The part of it that was `resumed` took no time."""


def has_terminal() -> bool:
    return sys.stderr.isatty()


@contextmanager
def progress_bar(title: str, wanted: bool = True, delay: float = 0) -> Iterator[Show]:
    """The bar appears after `delay` seconds. Only one thread at a time may move it."""
    if not (wanted and has_terminal()):
        yield lambda share, remark, resumed=0: None
        return
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # With `miniters=0`, no thread is needed to wake a slow bar.

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    started = time.monotonic()
    with Bar(total=1.0, desc=title, bar_format=layout, leave=False, miniters=0, delay=delay) as bar:

        def show(share: float, remark: str, resumed: float = 0) -> None:
            share = min(share, 1)
            if share > resumed:
                left = (time.monotonic() - started) * (1 - share) / (share - resumed)
                remark = f"{remark}, {tqdm.format_interval(left)} left"
            bar.set_postfix_str(remark, refresh=False)
            bar.update(max(0, share - bar.n))

        yield show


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

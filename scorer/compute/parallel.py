"""Overlap reading, working and writing, in order and in bounded memory."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from threading import Lock
from typing import TypeVar

from scorer.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")

USUAL_DESCRIPTORS = 8192  # This is the most files that Windows' C library can have open.


def check_threads(threads: int | None) -> None:
    """Refuse a wrong number of threads. None stands for one on each usable core."""
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise UsageError(f"--threads must be 1 or more, and a whole number, not {threads!r}.")


def usable_cores() -> int:
    """Count the cores that this process may use, under its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # There may be no control group, or no quota.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def spare_descriptors() -> int:
    """Count the further files that this process may open."""
    if sys.platform == "win32":
        return USUAL_DESCRIPTORS
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        limit = USUAL_DESCRIPTORS
    with suppress(OSError):  # A container may have no /dev/fd.
        return limit - len(list(Path("/dev/fd").iterdir()))
    return limit


class RunningTotal:
    """A prefix sum over sizes that several threads find, such as the offsets of a file's parts."""

    def __init__(self, start: int = 0) -> None:
        self._end: Future[int] = Future()
        self._end.set_result(start)

    def place(self, make: Callable[[], T], size: Callable[[T], int]) -> Callable[[], tuple[T, int]]:
        """Return a function that calls `make`, and returns its result with that result's offset.

        The offset is the total size of all earlier results. The function waits for those, so the
        earlier functions must already have been started.
        """
        start = self._end
        end = self._end = Future()

        def placed() -> tuple[T, int]:
            try:
                made = make()
                end.set_result(start.result() + size(made))
            except BaseException as error:
                end.set_exception(error)
                raise
            return made, start.result()

        return placed


def ordered_map(
    work: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R, None, None]:
    """Map on `threads` workers while the caller consumes.

    Each worker takes its item from `items` itself, so the item's data is in that core's cache.
    """
    if threads == 1:
        # If `work` raised StopIteration, `map` would take that for the end of the items.
        yield from (work(item) for item in items)
        return
    source = ([item] for item in items)  # An empty list marks the end.
    drawing = Lock()
    pending: deque[Future[list[R]]] = deque()
    unclaimed: deque[Future[list[R]]] = deque()

    def take() -> None:
        """Claim the earliest result along with the next item, so that no task waits for another."""
        try:
            with drawing:
                result = unclaimed.popleft()
                drawn = next(source, [])
            result.set_result([work(item) for item in drawn])
        except BaseException as error:
            result.set_exception(error)

    workers = ThreadPoolExecutor(threads)
    try:
        while True:
            while len(pending) < 2 * threads + 1:
                pending.append(Future())
                unclaimed.append(pending[-1])
                workers.submit(take)
            finished = pending.popleft().result()
            if not finished:
                return
            yield finished[0]
    finally:  # After a failure or Ctrl-C, running work finishes by itself and is dropped.
        workers.shutdown(wait=False, cancel_futures=True)
        with drawing:
            source.close()

"""Overlap reading, working and writing, in order and in bounded memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event, Lock
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """Count the cores that this process may use, under its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # no control group, or no quota
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def ordered_map(
    work: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R, None, None]:
    """Map on `threads` workers while the caller consumes.

    The workers take turns to draw their own items, which are then still in that core's cache.
    """
    if threads == 1:
        yield from (work(item) for item in items)  # `map` would take a StopIteration for the end
        return
    source, drawing = ([item] for item in items), Lock()  # an empty list marks the end

    def take(turn: Event, next_turn: Event) -> list[R]:
        turn.wait()
        with drawing:
            next_turn.set()
            drawn = next(source, [])
        return [work(item) for item in drawn]

    workers, turn = ThreadPoolExecutor(threads), Event()
    pending: deque[Future[list[R]]] = deque()
    turn.set()
    try:
        while True:
            while len(pending) < 2 * threads + 1:
                pending.append(workers.submit(take, turn, turn := Event()))
            if not (result := pending.popleft().result()):
                return
            yield result[0]
    finally:  # after a failure or Ctrl-C, work in hand finishes by itself and is dropped
        workers.shutdown(wait=False, cancel_futures=True)
        with drawing:
            source.close()

"""Map a function in forked processes, for work that is mostly Python and so holds the GIL.

`concurrent.futures.ProcessPoolExecutor` would not do. Its queues need semaphores in /dev/shm, which
some containers make read-only or leave out, and it cannot stop workers that are busy. This pool
uses only pipes.
"""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

PR_SET_PDEATHSIG = 1  # With this option of prctl, Linux signals a process when its parent dies.


class WorkerDied(Exception):
    """A process ended before it finished its item, as when the system runs out of memory."""


def can_fork() -> bool:
    """Say whether forking is safe. A lock that another thread holds stays locked in the child."""
    is_alone = threading.active_count() == 1
    return sys.platform == "linux" and is_alone and not multiprocessing.current_process().daemon


def forked_map(
    work: Callable[[T], R], items: Sequence[T], processes: int
) -> Generator[tuple[T, R], None, None]:
    """Yield each item with its result, in no set order. Only the results are pickled.

    No process outlives this generator, or its parent.
    """
    context = multiprocessing.get_context("fork")
    waiting = iter(range(len(items)))
    children, pipes = [], []
    working: dict[Any, int] = {}  # The position of the item that each pipe's process has.

    def give_work(pipe: Connection) -> None:
        if (position := next(waiting, None)) is not None:
            working[pipe] = position
            pipe.send(position)

    try:
        for _ in range(processes):
            pipe, childs_end = context.Pipe()
            pipes.append(pipe)
            with childs_end:
                arguments = work, items, childs_end, os.getpid()
                child = context.Process(target=_serve, args=arguments, daemon=True)
                child.start()
            children.append(child)
            give_work(pipe)
        while working:
            ready = wait(list(working))[0]
            assert isinstance(ready, Connection)
            item = items[working.pop(ready)]
            try:
                result, error = ready.recv()
                if error is None:
                    give_work(ready)
            except (EOFError, OSError):
                raise WorkerDied from None
            if error is not None:
                raise error
            yield item, result
    finally:
        for child in children:
            child.kill()
        for child in children:
            child.join()
        for pipe in pipes:
            pipe.close()


def _serve(work: Callable[[T], Any], items: Sequence[T], pipe: Connection, parent: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # The parent died before that took effect.
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C too, and ends this one.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # A collection would copy every page of the parent's objects.
    while True:
        item = items[pipe.recv()]
        message: tuple[Any, BaseException | None]
        try:
            message = work(item), None
        except BaseException as error:
            message = None, error
        pipe.send(message)

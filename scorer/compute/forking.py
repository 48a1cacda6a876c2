"""Map over copies of this process, for work that is mostly Python and so holds the GIL."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from multiprocessing.sharedctypes import Synchronized

T = TypeVar("T")
R = TypeVar("R")

PR_SET_PDEATHSIG = 1


class WorkerDied(Exception):
    """A process ended with work in hand, as when the system runs out of memory."""


def can_fork() -> bool:
    """A copy has only one thread, so a lock that another thread holds would stay locked in it."""
    is_alone = threading.active_count() == 1
    return sys.platform == "linux" and is_alone and not multiprocessing.current_process().daemon


def forked_map(
    work: Callable[[T], R], items: Sequence[T], processes: int, threads: int
) -> Generator[tuple[T, R], None, None]:
    """Yield each item with its result, in no set order. Only the results are pickled.

    Each process has `threads` threads. None outlives this generator, or this process.
    """
    context = multiprocessing.get_context("fork")
    taken = context.Value("q", 0)
    children, pipes = [], []
    try:
        for _ in range(processes):
            receiver, sender = context.Pipe(duplex=False)
            arguments = work, items, taken, sender, threads, os.getpid()
            child = context.Process(target=_serve, args=arguments, daemon=True)
            child.start()
            sender.close()
            children.append(child)
            pipes.append(receiver)
        running = dict(zip(pipes, children, strict=True))
        missing = len(items)
        while running:
            for pipe in wait(list(running)):
                assert isinstance(pipe, Connection)
                try:
                    position, result, error = pipe.recv()
                except (EOFError, OSError):
                    child = running.pop(pipe)
                    child.join()
                    if child.exitcode:
                        raise WorkerDied from None
                    continue
                if error:
                    raise error
                missing -= 1
                yield items[position], result
        if missing:  # A program that ignores SIGCHLD, or reaps its children, has no exit codes.
            raise WorkerDied
    finally:
        for child in children:
            child.kill()
        for child, pipe in zip(children, pipes, strict=False):
            child.join()
            pipe.close()


def _serve(
    work: Callable[[Any], Any],
    items: Sequence[Any],
    taken: "Synchronized[int]",
    results: Connection,
    threads: int,
    parent: int,
) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # It died before that took effect.
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets Ctrl-C too, and ends this one.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # A collection would copy every page of the parent's objects.
    sending = threading.Lock()

    def take_items() -> None:
        while True:
            with taken.get_lock():
                position = taken.value
                taken.value += 1
            if position >= len(items):
                return
            message: tuple[int, Any, BaseException | None]
            try:
                message = position, work(items[position]), None
            except BaseException as error:
                message = position, None, error
            try:
                with sending:
                    results.send(message)
            except BaseException:
                os._exit(1)  # The parent must not take a lost result for the end of the work.

    workers = [threading.Thread(target=take_items) for _ in range(threads)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()

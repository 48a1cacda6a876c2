"""The boundary between checking a command's options, which is quick, and running PyTorch.

Modules that need PyTorch import it in the ordinary way. Each public function imports those modules
inside `using_pytorch`, once its options have been checked.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

from scorer.compute.parallel import usable_cores
from scorer.errors import ScoreError

WAIT_POLICY = "OMP_WAIT_POLICY"
# PyTorch, ONNX Runtime and the dynamic loader have no exception class for a lack of memory.
OUT_OF_MEMORY = re.compile(
    "can't allocate memory|cannot allocate memory|not enough memory|out of memory|bad_alloc"
    "|failed to allocate|failed to map segment|can't start new thread",
    re.IGNORECASE,
)

# PyTorch's number of threads, its random numbers and its exporter belong to the whole process, so
# models that are made in several threads take turns.
_LOCK = RLock()


@contextmanager
def using_pytorch(threads: int | None = None) -> Iterator[None]:
    """Run PyTorch on so many threads, and afterwards leave it as the caller's program had it.

    A lack of memory within the block becomes a `ScoreError`.
    """
    with _LOCK, _explaining_lack_of_memory():
        with _passive_wait_policy():
            import torch

        uses_cuda = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        gpus = range(torch.cuda.device_count() if uses_cuda else 0)
        with torch.random.fork_rng(gpus):
            before = torch.get_num_threads()
            torch.set_num_threads(threads or min(before, usable_cores()))
            try:
                yield
            finally:
                torch.set_num_threads(before)


@contextmanager
def _passive_wait_policy() -> Iterator[None]:
    """Have an OpenMP library that is loaded within the block let its waiting threads sleep.

    By default they spin, and on a busy machine a spinning thread takes the core from the thread
    that it is waiting for. OpenMP reads the variable once, when it is loaded.
    """
    if WAIT_POLICY in os.environ:
        yield
        return
    os.environ[WAIT_POLICY] = "PASSIVE"
    try:
        yield
    finally:
        del os.environ[WAIT_POLICY]


@contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _is_lack_of_memory(error):
            raise
        raise ScoreError(
            "There is not enough memory; free some, or use fewer rows or classes, a smaller "
            "model, or a lower batch_size or max_length."
        ) from error


def _is_lack_of_memory(error: BaseException) -> bool:
    """Look at the causes too, since the exporter and the loaders wrap what they catch."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    # Our own messages may quote the user's data, so their words prove nothing.
    if not isinstance(error, ScoreError) and OUT_OF_MEMORY.search(str(error)):
        return True
    return error.__cause__ is not None and _is_lack_of_memory(error.__cause__)

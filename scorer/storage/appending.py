"""Append to a file in order, while other threads prepare and write the bytes."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple

from scorer.compute.parallel import RunningTotal
from scorer.storage.publish import write_at


class Piece(NamedTuple):
    """Some bytes of a file, whose size is known before their offset is."""

    size: int
    write: Callable[[int], Any]  # It is given the offset, and calls `Appender.write_at`.


class Appender:
    """Gives each piece the offset that follows the one before, and writes the pieces side by side.

    With one thread, the caller does the work at once.
    """

    def __init__(
        self, file: BinaryIO, threads: int, timed: Callable[[Callable[[], Any]], Any]
    ) -> None:
        """The file must be empty. The other threads call their work through `timed`."""
        self._timed = timed
        self.threads = threads
        self.file = file
        self._offsets = RunningTotal()
        self._is_parallel = threads > 1 and hasattr(os, "pwrite")
        self._workers = ThreadPoolExecutor(threads) if self._is_parallel else None
        self._pending: deque[Future[Any]] = deque()
        self._position = 0
        self._is_abandoned = False

    def write(self, data: Any) -> int:
        """Append a buffer, which must not change afterwards."""
        piece = Piece(len(data), lambda offset: self.write_at(data, offset))
        self.append(lambda: piece)
        return piece.size

    def append(self, prepare: Callable[[], Piece], most_pending: int = 0) -> Future[Any]:
        """Return the future result of the piece's `write`.

        Memory is bounded by the number of unwritten pieces, by default two for each thread.
        """
        place = self._offsets.place(prepare, lambda piece: piece.size)

        def work() -> Any:
            piece, offset = place()
            return piece.write(offset)

        if self._workers is None:
            done: Future[Any] = Future()
            done.set_result(work())
            return done
        self._wait(until_pending=(most_pending or 2 * self.threads) - 1)
        self._pending.append(self._workers.submit(self._timed, work))
        return self._pending[-1]

    def write_at(self, data: Any, offset: int) -> None:
        if self._is_abandoned:
            raise CancelledError
        if self._is_parallel:
            write_at(self.file, data, offset)
            return
        if offset != self._position:
            self.file.seek(offset)
        self._position = offset + self.file.write(data)

    def finish(self) -> None:
        """Wait for every piece, and raise the error of the first that failed."""
        self._wait(until_pending=0)

    def close(self) -> None:
        """Drop what is unwritten. No thread touches the file afterwards."""
        self._is_abandoned = True
        if self._workers:
            self._workers.shutdown(cancel_futures=True)

    def _wait(self, until_pending: int) -> None:
        pending = self._pending
        while pending and (len(pending) > until_pending or pending[0].done()):
            pending.popleft().result()

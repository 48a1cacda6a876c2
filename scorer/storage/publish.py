"""Write a file so that its name never refers to anything incomplete."""

import io
import os
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

SYNC_BYTES = 2**24


@contextmanager
def published(output: Path) -> Iterator[BinaryIO]:
    """Give a hidden file beside `output`, and rename it once it is whole and on the disk."""
    output = output.resolve() if output.is_symlink() else output.absolute()
    if not output.parent.is_dir():
        output.parent.resolve().mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f"{_draft_prefix(output.name)}-{os.urandom(6).hex()}.tmp")
    try:
        with _Draft(draft) as file:
            if output.exists():
                draft.chmod(output.stat().st_mode & 0o777)
            yield file
            file.sync()
        draft.replace(output)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def remove_drafts(folder: Path, names: Iterable[str]) -> None:
    """Remove what killed writers left of some files. No other writer may be at work on them."""
    prefixes = set(map(_draft_prefix, names))
    for draft in folder.glob(".*.tmp"):
        if draft.name.rpartition("-")[0] in prefixes:
            draft.unlink(missing_ok=True)


def _draft_prefix(name: str) -> str:
    return f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}"


class _Draft(io.BufferedRandom):
    """Sends a large file to the disk while the work goes on, so that little is left to wait for."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "x+"))
        self._unsynced, self._background = 0, ThreadPoolExecutor(1)
        self._syncing: Future[None] | None = None

    def write(self, data: Any, /) -> int:
        self._unsynced += (size := super().write(data))
        if self._unsynced >= SYNC_BYTES and (not self._syncing or self._syncing.done()):
            self._check()
            self._unsynced, self._syncing = 0, self._background.submit(os.fsync, self.fileno())
        return size

    def sync(self) -> None:
        self._check()
        self.flush()
        os.fsync(self.fileno())

    def close(self) -> None:
        if not self.closed:
            self._background.shutdown()
        super().close()

    def _check(self) -> None:
        if self._syncing:
            self._syncing.result()  # the system reports a failed write only once

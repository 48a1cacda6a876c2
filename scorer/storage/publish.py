"""Write a file so that its name never refers to anything incomplete."""

import errno
import io
import os
import re
import shutil
import stat
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from scorer.errors import ScoreError, UsageError
from scorer.storage.permissions import Limit, create, read_permissions

SYNC_BYTES = 2**24
DRAFT_NAME = re.compile(r"(\..+\.[0-9a-f]{8})-[0-9a-f]{12,13}\.tmp", re.DOTALL)
DESCRIPTOR_NAME = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
STANDARD_STREAMS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}
# A Path has already turned the two slashes of a URL into one. A single letter is a drive.
URL_AS_PATH = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


def published(
    output: Path, inputs: Iterable[str | os.PathLike[str] | Limit] = ()
) -> AbstractContextManager[BinaryIO]:
    """Give a file to write and read back, which becomes `output` once it is whole and on the disk.

    It gets no wider permissions than any local file or folder among `inputs`, which may also
    hold the result of `read_permissions`. A device or a pipe is never replaced: the whole content
    is written through it.
    """
    if url := URL_AS_PATH.match(output.as_posix()):
        raise UsageError(f"This file cannot be written to a {url[1]}:// URL; name a local file.")
    try:
        replaced = output.lstat()
    except FileNotFoundError:
        replaced = None
    if replaced and not stat.S_ISREG(replaced.st_mode):
        if is_stream(output):
            return _written_through(output)
        if output.is_dir():
            raise ScoreError(f"{output} is a folder; name a file.")
        output = output.resolve()
        replaced = output.stat() if output.exists() else None
    return _renamed(output.absolute(), read_permissions(inputs), replaced)


def descriptor_of(path: Path) -> int | None:
    """Return the open file that a name such as /dev/stdout stands for."""
    numbered = DESCRIPTOR_NAME.fullmatch(str(path))
    return int(numbered[1]) if numbered else STANDARD_STREAMS.get(str(path))


def is_stream(path: Path) -> bool:
    """Tell a device, a pipe or an open descriptor from a file, a folder or an unused name."""
    if descriptor_of(path) is not None:
        return True
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


@contextmanager
def _written_through(output: Path) -> Iterator[BinaryIO]:
    if output.is_block_device():
        raise ScoreError(f"{output} is a disk; name a regular file.")
    descriptor = descriptor_of(output)
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        with (
            output.open("ab")
            if descriptor is None
            else os.fdopen(os.dup(descriptor), "wb") as stream
        ):
            shutil.copyfileobj(file, stream)


@contextmanager
def _renamed(
    output: Path, limits: list[Limit], replaced: os.stat_result | None
) -> Iterator[BinaryIO]:
    if not output.parent.is_dir():
        output.parent.resolve().mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f"{_draft_prefix(output.name)}-{os.urandom(6).hex()}.tmp")
    try:
        with _DraftFile(create(draft, limits, replaced)) as file:
            yield file
            file.sync()
        draft.replace(output)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def write_at(file: BinaryIO, data: Any, offset: int) -> None:
    """Write at an offset, past the file's buffer. Several threads may do so at once."""
    remaining = memoryview(data).cast("B")
    while remaining:
        size = os.pwrite(file.fileno(), remaining, offset)
        remaining = remaining[size:]
        offset += size
        if isinstance(file, _DraftFile):
            file.count(size)


def sync_folder(folder: Path) -> None:
    """Send a folder's renames and deletions to the disk."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return  # Windows opens no folder, and elsewhere one may be closed to reading.
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def remove_drafts_in(folder: Path, names: Iterable[str] | None) -> None:
    """Remove the drafts of these files, or all drafts for None. No writer may be running."""
    prefixes = None if names is None else set(map(_draft_prefix, names))
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for name in os.listdir(folder):  # noqa: PTH208 (a Path for each name is slow)
            draft = DRAFT_NAME.fullmatch(name)
            if draft and (prefixes is None or draft[1] in prefixes):
                (folder / name).unlink(missing_ok=True)


def _draft_prefix(name: str) -> str:
    return f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}"


class _DraftFile(io.BufferedRandom):
    """A file that is synced in the background as it grows, so that the last sync is short."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(io.FileIO(descriptor, "r+"))
        self._unsynced = 0
        self._counting = threading.Lock()
        self._background: ThreadPoolExecutor | None = None
        self._syncing: Future[None] | None = None

    def write(self, data: Any, /) -> int:
        size = super().write(data)
        self.count(size)
        return size

    def count(self, size: int) -> None:
        """Add to the bytes written, and start a background sync once there are enough."""
        with self._counting:
            self._unsynced += size
            if self._unsynced >= SYNC_BYTES and (not self._syncing or self._syncing.done()):
                self._check()
                self._unsynced = 0
                self._background = self._background or ThreadPoolExecutor(1)
                self._syncing = self._background.submit(os.fsync, self.fileno())

    def sync(self) -> None:
        self._check()
        self.flush()
        os.fsync(self.fileno())

    def close(self) -> None:
        if self._background and not self.closed:
            self._background.shutdown()
        super().close()

    def _check(self) -> None:
        if self._syncing:
            self._syncing.result()  # The system reports a failed write only once.

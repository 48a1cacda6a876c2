"""Write a file so that its name never refers to anything incomplete."""

import os
import threading
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

SYNC_SECONDS = 0.2


@contextmanager
def published(output: Path) -> Iterator[BinaryIO]:
    """Give a hidden file beside `output`, and rename it once it is whole and on the disk."""
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f"{_draft_prefix(output.name)}-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb+") as file:
            if output.exists():
                draft.chmod(output.stat().st_mode & 0o777)
            with _syncing(file):
                yield file
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path, names: Iterable[str]) -> None:
    """Remove what killed writers left of some files. No other writer may be at work on them."""
    prefixes = set(map(_draft_prefix, names))
    for draft in folder.glob(".*.tmp"):
        if draft.name.rpartition("-")[0] in prefixes:
            draft.unlink(missing_ok=True)


def _draft_prefix(name: str) -> str:
    return f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}"


@contextmanager
def _syncing(file: BinaryIO) -> Iterator[None]:
    """Send data to the disk while the work goes on, so that little is left to wait for."""
    stopped = threading.Event()

    def keep_syncing() -> None:
        while not stopped.wait(SYNC_SECONDS):
            os.fsync(file.fileno())

    with ThreadPoolExecutor(1) as background:
        syncer = background.submit(keep_syncing)
        try:
            yield
        finally:
            stopped.set()
    syncer.result()  # the system reports a failed write only once
    file.flush()
    os.fsync(file.fileno())

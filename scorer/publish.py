"""Write a file so that its name never refers to anything incomplete."""

import os
import threading
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from scorer.errors import ScoreError

SYNC_SECONDS = 0.2


def check_output(output: Path, *inputs: str | os.PathLike[str] | None) -> None:
    if output.is_dir():
        raise ScoreError(f"{output} is a folder; give -o the name of a file.")
    for path in map(Path, filter(None, inputs)):
        if output.exists() and path.exists() and output.samefile(path):
            raise ScoreError(f"The output would replace the input {path}; choose another with -o.")


@contextmanager
def published(output: Path) -> Iterator[BinaryIO]:
    """Give a hidden file beside `output`, and rename it once it is whole and on the disk."""
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f"{_draft_prefix(output)}{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb+") as file:
            if output.exists():
                draft.chmod(output.stat().st_mode & 0o777)
            with _syncing(file):
                yield file
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(output: Path) -> None:
    """Remove what a killed writer left. Only call this while no other is at work on `output`."""
    output = output.resolve()
    prefix = _draft_prefix(output)
    with suppress(FileNotFoundError):
        for name in os.listdir(output.parent):  # noqa: PTH208 (a Path for each would be slow)
            if name.startswith(prefix):
                output.with_name(name).unlink(missing_ok=True)


def _draft_prefix(output: Path) -> str:
    return f".{output.name[:40]}.{zlib.crc32(os.fsencode(output.name)):08x}-"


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

"""Files and folders, on a disk or in S3, behind one small interface."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol, Self

import pyarrow as pa

from scorer.storage.publish import published, remove_drafts


class Place(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def parent(self) -> Self: ...

    @property
    def address(self) -> str:
        """The full name, with forward slashes. It is the same however the place was typed."""

    def __truediv__(self, name: str) -> Self: ...

    def is_folder(self) -> bool: ...

    def signature(self) -> list[int | str] | None:
        """A file's size, then whatever else changes when it does. None if there is no file."""

    def files(self, pattern: str = "**") -> list[str]:
        """List the files that match, or that lie in a folder that matches, relative to here."""

    def open(self) -> pa.NativeFile: ...

    def published(self) -> AbstractContextManager[BinaryIO]:
        """Give a file to write and read back, which takes this name only once it is whole."""

    def remove_drafts(self, names: Iterable[str]) -> None:
        """Remove what a killed process left of these files in this folder."""

    def delete(self) -> None:
        """Delete a file or a folder, if it is there."""


def place_of(name: str | os.PathLike[str]) -> Place:
    if str(name).startswith("s3://"):
        from scorer.storage.s3 import Remote

        return Remote(str(name).removeprefix("s3://").rstrip("/"))
    return Local(Path(name))


def is_hidden(name: str) -> bool:
    """Follow Hadoop and Spark: a leading dot or underscore hides all but a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


@dataclass(frozen=True)
class Local:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> Self:
        return type(self)(self.path.parent)

    @property
    def address(self) -> str:
        return Path(os.path.abspath(self.path)).as_posix()  # noqa: PTH100 (links keep their names)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    def is_folder(self) -> bool:
        return self.path.is_dir()

    def signature(self) -> list[int | str] | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self.path.stat()
            return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return None

    def files(self, pattern: str = "**") -> list[str]:
        def fail(error: OSError) -> None:
            raise error

        found = set()
        for match in map(Path, ["."] if pattern == "**" else self._matches(pattern)):
            if not (self.path / match).is_dir():
                found.add(match)
                continue
            for folder, folders, names in os.walk(
                self.path / match, onerror=fail, followlinks=True
            ):
                folders[:] = [name for name in folders if not is_hidden(name)]
                found.update(Path(folder, name).relative_to(self.path) for name in names)
        return sorted(path.as_posix() for path in found)

    def _matches(self, pattern: str) -> list[str]:
        return glob.glob(pattern, root_dir=self.path, recursive=True)  # noqa: PTH207 (as a shell does)

    def open(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self.path))

    def published(self) -> AbstractContextManager[BinaryIO]:
        return published(self.path)

    def remove_drafts(self, names: Iterable[str]) -> None:
        remove_drafts(self.path, names)

    def delete(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)


class PipedIn(Local):
    """A pipe's content in a temporary file, since Parquet is not read from start to end."""

    def __str__(self) -> str:
        return "standard input"

    @property
    def address(self) -> str:
        return "-"


class PipedOut(Local):
    """Standard output, which gets the rows only once all of them are there."""

    def __str__(self) -> str:
        return "standard output"

    def signature(self) -> None:
        return None

    @contextmanager
    def published(self) -> Iterator[BinaryIO]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)

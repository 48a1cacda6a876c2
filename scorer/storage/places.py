"""Files and folders, on a disk or in S3, behind one small interface."""

import os
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Protocol, Self, TypeAlias
from urllib.parse import unquote

from scorer.errors import ScoreError, UsageError
from scorer.storage.listing import list_files, list_hidden_folders
from scorer.storage.publish import URL_AS_PATH, is_stream, published, remove_drafts_in, sync_folder

if TYPE_CHECKING:
    import pyarrow as pa

URL = re.compile(r"([A-Za-z][A-Za-z0-9+._-]+)://(.*)", re.DOTALL)
REMOTE_THREADS = 16

# A file's size, and then whatever else changes when the file does.
Signature: TypeAlias = list[int | str]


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

    def signature(self) -> Signature | None:
        """Return None if there is no file."""

    def files(self, pattern: str = "**", skips_closed: bool = False) -> list[str]:
        """List the files that match, or that lie in a folder that matches, relative to here.

        A folder that is closed to this user is an error, unless `skips_closed`.
        """

    def hidden_folders(self) -> list[str]:
        """List the hidden folders that `files` passes over, relative to here."""

    def open(self) -> "pa.NativeFile": ...

    def published(self, inputs: Iterable["Place"] = ()) -> AbstractContextManager[BinaryIO]:
        """Give a file to write and read back, which takes this name only once it is whole.

        On a disk it gets no wider permissions than any of `inputs`.
        """

    def remove_drafts(self, names: Iterable[str] | None) -> None:
        """Remove the drafts of these files from this folder, or all its drafts for None."""

    def sync(self) -> None:
        """Make the renames and deletions in this folder outlast a power cut."""

    def delete(self) -> None:
        """Delete a file or a folder, if it is there."""


def place_of(name: str | os.PathLike[str]) -> Place:
    url = URL.fullmatch(os.fspath(name))
    if not (url or URL_AS_PATH.match(os.fspath(name))):
        return Local(Path(os.path.expanduser(name)))  # noqa: PTH111 (it leaves ~$book.xlsx alone)
    scheme, rest = (url[1].lower(), url[2]) if url else ("", "")
    if scheme in ("s3", "s3a"):
        from scorer.storage.s3 import Remote

        return Remote(rest.rstrip("/"))
    if scheme == "file" and rest.startswith(("/", "localhost/")):
        return Local(Path(unquote(rest.removeprefix("localhost"))))
    raise UsageError(f"score cannot reach the URL {name}; name a local path or an s3:// URL.")


def folders_above(place: Place) -> Iterator[Place]:
    """Yield the folders that hold a place, the nearest first."""
    while place.parent != place:
        place = place.parent
        yield place


def real_addresses(places: Iterable[Place]) -> list[str]:
    """Return the addresses with every link followed. Each folder is resolved only once."""
    resolve = cache(lambda address: Path(os.path.realpath(address)).as_posix())

    def real(place: Place) -> str:
        if not isinstance(place, Local):
            return place.address
        folder, name = os.path.split(place.path)
        if name in ("", ".", "..") or os.path.islink(place.path):  # noqa: PTH114 (it never raises)
            return resolve(place.path)
        return f"{resolve(folder).rstrip('/')}/{name}"

    return [real(place) for place in places]


def real_address(place: Place) -> str:
    return real_addresses([place])[0]


def is_below(address: str, folder: str) -> bool:
    """Say whether an address is that of a folder, or of something inside it."""
    return f"{address}/".startswith(folder.rstrip("/") + "/")


def lies_in(place: Place, folder: Place) -> bool:
    return is_below(*real_addresses([place, folder]))


def remove_drafts(outputs: Iterable[Place]) -> None:
    """Remove the drafts of these files that a killed process left. Each folder is listed once."""
    names = defaultdict(list)
    for output in outputs:
        names[output.parent].append(output.name)
    for folder, inside in names.items():
        folder.remove_drafts(inside)


def threads_for(places: Iterable[Place]) -> int:
    """Choose how many places to ask about at once: S3 answers slowly, but side by side."""
    return 1 if all(isinstance(place, Local) for place in places) else REMOTE_THREADS


@dataclass(frozen=True)
class Local:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def parent(self) -> Self:
        return type(self)(self.path.parent)

    @cached_property
    def address(self) -> str:
        return os.path.abspath(self.path).replace(os.sep, "/")  # noqa: PTH100 (links keep their names)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    def is_folder(self) -> bool:
        return self.path.is_dir()

    def signature(self) -> Signature | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self.path.stat()
            return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return None

    def files(self, pattern: str = "**", skips_closed: bool = False) -> list[str]:
        return list_files(self.path, pattern, skips_closed)

    def hidden_folders(self) -> list[str]:
        return list_hidden_folders(self.path)

    def open(self) -> "pa.NativeFile":
        import pyarrow as pa  # A run withdraws `_SUCCESS` before it pays for this import.

        if is_stream(self.path):  # Opening a pipe would wait for a writer forever.
            raise ScoreError(f"{self} is a pipe or a device; put a regular file in its place.")
        return pa.OSFile(os.fsencode(self.path))

    def published(self, inputs: Iterable[Place] = ()) -> AbstractContextManager[BinaryIO]:
        # A pipe's temporary copy is always private, so it sets no limit.
        return published(self.path, [place.path for place in inputs if type(place) is Local])

    def remove_drafts(self, names: Iterable[str] | None) -> None:
        remove_drafts_in(self.path, names)

    def sync(self) -> None:
        sync_folder(self.path)

    def delete(self) -> None:
        if self.path.is_dir() and not self.path.is_symlink():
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


@dataclass(frozen=True)
class PipedOut(Local):
    """A pipe or a device, which gets the rows only once all of them are there.

    The path only tells the format. With no `stream`, the rows go to standard output.
    """

    stream: Path | None = None

    def __str__(self) -> str:
        return str(self.stream or "standard output")

    def signature(self) -> None:
        return None

    def sync(self) -> None:
        """A pipe lies in no folder that could be synced."""

    def published(self, inputs: Iterable[Place] = ()) -> AbstractContextManager[BinaryIO]:
        return published(self.stream) if self.stream else _to_standard_output()


@contextmanager
def _to_standard_output() -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, sys.stdout.buffer)

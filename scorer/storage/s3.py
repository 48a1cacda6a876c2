"""Places in S3, through pyarrow. It reads the usual AWS_ variables."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, Self

import pyarrow as pa
import pyarrow.fs as fs

from scorer.storage.listing import is_hidden, matches
from scorer.storage.places import Signature


@cache
def _connect(bucket: str, endpoint: str | None, region: str | None) -> fs.S3FileSystem:
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    # With background writes, the parts of an upload would queue in memory without a bound.
    connect = partial(fs.S3FileSystem, endpoint_override=endpoint, background_writes=False)
    store = connect(region=region)
    try:
        store.get_file_info(bucket)
    except OSError as error:
        # S3 names the bucket's region even when it denies access. Other failures are ignored:
        # a user may be allowed to use some objects without being allowed to see the bucket.
        if elsewhere := re.search(r"bucket is located in '([\w-]+)'", str(error)):
            return connect(region=elsewhere[1])
    return store


def _setting(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


@dataclass(frozen=True)
class Remote:
    key: str  # It starts with the bucket.

    @property
    def endpoint(self) -> str | None:
        """The URL of the server, if it is not AWS itself."""
        return _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")

    @property
    def region(self) -> str:
        """The region that the bucket is in, which need not be the configured one."""
        return str(self._store.region)

    @property
    def _store(self) -> fs.S3FileSystem:
        bucket = self.key.partition("/")[0]
        return _connect(bucket, self.endpoint, _setting("AWS_REGION", "AWS_DEFAULT_REGION"))

    def __str__(self) -> str:
        return self.address

    @property
    def address(self) -> str:
        return f"s3://{self.key}"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.key.rpartition("/")[0] or self.key)

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.key}/{name}")

    def is_folder(self) -> bool:
        return bool(self._store.get_file_info(self.key).type == fs.FileType.Directory)

    def signature(self) -> Signature | None:
        try:
            with self.open() as file:
                return [file.size(), file.metadata()["ETag"].decode()]
        except FileNotFoundError:
            return None

    def files(self, pattern: str = "**", skips_closed: bool = False) -> list[str]:
        found = self._store.get_file_info(fs.FileSelector(self.key, True, recursive=True))
        names = (item.path[len(self.key) + 1 :] for item in found if item.is_file)
        return sorted(name for name in names if matches(name, pattern))

    def hidden_folders(self) -> list[str]:
        folders = {name.rpartition("/")[0] for name in self.files()}
        return sorted(name for name in folders if is_hidden(name.rpartition("/")[2]))

    def open(self) -> pa.NativeFile:
        return self._store.open_input_file(self.key)

    @contextmanager
    def published(self, inputs: Iterable[object] = ()) -> Iterator[BinaryIO]:
        """Upload from a whole local file: pyarrow would complete an upload that was cut short."""
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, "draft")
            with draft.open("w+b") as file:
                yield file
            # The draft is closed first, because Windows may refuse to open a file twice.
            fs.copy_files(str(draft), self.key, fs.LocalFileSystem(), self._store)

    def remove_drafts(self, names: Iterable[str] | None) -> None:
        """An upload leaves no draft in the bucket."""

    def sync(self) -> None:
        """An object is durable once its upload has ended."""

    def delete(self) -> None:
        kind = self._store.get_file_info(self.key).type
        if kind != fs.FileType.NotFound:
            remove = self._store.delete_file if kind == fs.FileType.File else self._store.delete_dir
            remove(self.key)

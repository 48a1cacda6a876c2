"""What a file's name says of its format and compression."""

import bz2
import gzip
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from scorer.errors import UsageError

FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    ".xlsx": "xlsx",
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ZIP = "zip"  # Only an input has this compression.
COMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": partial(gzip.compress, compresslevel=1, mtime=0),
    "bz2": bz2.compress,
    "zstd": partial(pa.compress, codec="zstd"),
}
DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gzip": partial(pa.CompressedInputStream, compression="gzip"),
    "bz2": bz2.BZ2File,  # Arrow's fails on some files of several parts.
    "zstd": partial(pa.CompressedInputStream, compression="zstd"),
}


class FileName(NamedTuple):
    stem: str
    extension: str  # The extension as written, with that of the compression.
    kind: str  # The format's extension, in lower case.
    compression: str | None

    @property
    def format(self) -> str:
        return FORMATS[self.kind]

    @property
    def delimiter(self) -> str:
        return "\t" if self.kind in (".tsv", ".tab") else ","


def known_name(name: str) -> FileName | None:
    path = PurePosixPath(name)
    compression = COMPRESSIONS.get(path.suffix.lower())
    inner = PurePosixPath(path.stem) if compression else path
    kind = inner.suffix.lower()
    if kind not in FORMATS:
        return None
    if compression and FORMATS[kind] not in ("csv", "jsonl"):
        return None
    return FileName(inner.stem, path.name[len(inner.stem) :], kind, compression)


def parse_name(name: str) -> FileName:
    if parsed := known_name(name):
        return parsed
    raise UsageError(
        f"The name {name} does not tell its format; end it in .parquet, .csv, .tsv or .jsonl."
    )


class Compressing:
    """Compresses each write by itself. All three formats allow such parts to follow each other."""

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self._file, self._compress = file, COMPRESSORS[compression]
        self.write(b"")  # A file with no rows must still be valid.

    def write(self, data: Any) -> None:
        self._file.write(self._compress(data))

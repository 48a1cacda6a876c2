"""The compression of text files."""

import bz2
import gzip
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa

# In all three formats, parts that were compressed separately may follow each other in a file.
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

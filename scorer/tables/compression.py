"""The compression of text files.

In every format here, a file may be a series of streams that were compressed separately. Parallel
compressors write such files, and so does score.
"""

import bz2
import gzip
import io
import lzma
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_BYTES = 2**17
ZSTD_WRITING: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
ZSTD_READING: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # `zstd --long=31`


class StreamSeries(io.RawIOBase):
    """Decompresses one stream after another, and raises OSError at damage in any of them.

    `bz2.open` and `lzma.open` take a damaged later stream for the end of the file, and Arrow's
    bzip2 reader fails on some sound files.
    """

    def __init__(self, new_decompressor: Callable[[], Any], file: pa.NativeFile) -> None:
        self._new_decompressor = new_decompressor
        self._file = file
        self._decompressor: Any = None  # It is None between streams.
        self._unused = b""  # Bytes that were read from beyond the end of the previous stream.

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            compressed = b""
            if self._decompressor is None:
                compressed = self._unused or self._file.read(READ_BYTES)
                if not compressed:
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input:
                compressed = self._file.read(READ_BYTES)
                if not compressed:
                    raise OSError("The compressed data is cut short")
            try:
                content = self._decompressor.decompress(compressed, len(buffer))
            except (lzma.LZMAError, zstd.ZstdError) as error:
                raise OSError(str(error)) from error
            if self._decompressor.eof:
                self._unused = self._decompressor.unused_data
                self._decompressor = None
            if content:
                buffer[: len(content)] = content
                return len(content)


COMPRESSORS: dict[str, Callable[[Any], bytes]] = {
    "gzip": partial(gzip.compress, compresslevel=1, mtime=0),
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=1),
    "zstd": partial(zstd.compress, options=ZSTD_WRITING),
}
DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": partial(lzma.LZMADecompressor, lzma.FORMAT_XZ),
    "zstd": partial(zstd.ZstdDecompressor, options=ZSTD_READING),
}


def decompressed(file: pa.NativeFile, method: str) -> Any:
    """Return a file object with the decompressed content."""
    if method == "gzip":
        return pa.CompressedInputStream(file, "gzip")
    return io.BufferedReader(StreamSeries(DECOMPRESSORS[method], file))

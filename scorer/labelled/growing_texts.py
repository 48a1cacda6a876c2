"""Gather a column of texts from batches, in memory or, if it is large, in a temporary file."""

import mmap
import tempfile
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, offsets_of
from scorer.errors import ScoreError
from scorer.tables.columns import as_text

MOST_BYTES_IN_MEMORY = 2**28


class GrowingTexts:
    """One array of texts, built from batches without ever holding them all twice.

    Past MOST_BYTES_IN_MEMORY, the texts go to an unnamed temporary file, which is then mapped.
    """

    def __init__(self) -> None:
        # A large bytearray grows in place, where joining the batches at the end would copy them.
        self._data = bytearray()
        self._file: BinaryIO | None = None
        self._lengths: list[Array] = [np.zeros(0, np.int64)]
        self._is_valid: list[Array] = [np.zeros(0, bool)]

    def append(self, column: pa.Array) -> None:
        texts = as_text(column, "").cast(pa.large_binary())
        if not len(texts):
            return
        validity, offsets, data = texts.buffers()
        first, last = texts.offset, texts.offset + len(texts)
        bounds = np.frombuffer(offsets, np.int64, last + 1)[first:]
        self._data += memoryview(data or b"")[bounds[0] : bounds[-1]]
        if self._file or len(self._data) > MOST_BYTES_IN_MEMORY:
            self._move_to_file()
        self._lengths.append(np.diff(bounds))
        is_valid = np.ones(len(texts), bool)
        if texts.null_count:
            bits = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
            is_valid = bits[first:last].astype(bool)
        self._is_valid.append(is_valid)

    def _move_to_file(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(self._data)
            self._file.flush()
        except OSError as error:
            raise ScoreError(
                "The texts are too large for memory, and cannot be kept in a temporary file "
                f"({error.strerror}); set TMPDIR to a folder with room for them."
            ) from error
        self._data = bytearray()

    def finish(self) -> pa.Array:
        data: bytearray | mmap.mmap = self._data
        if self._file:
            with self._file:
                data = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        is_valid = np.concatenate(self._is_valid)
        validity = np.packbits(is_valid, bitorder="little")
        offsets = offsets_of(np.concatenate(self._lengths))
        buffers = [pa.py_buffer(part) for part in (validity, offsets, data)]
        return pa.Array.from_buffers(pa.large_binary(), len(is_valid), buffers)

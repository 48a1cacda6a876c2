"""One array of texts, built from batches without ever holding them all twice."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, offsets_of
from scorer.tables.columns import as_text


class GrowingTexts:
    def __init__(self) -> None:
        # A large bytearray grows in place, where joining the batches at the end would copy them.
        self._data = bytearray()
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
        self._lengths.append(np.diff(bounds))
        is_valid = np.ones(len(texts), bool)
        if texts.null_count:
            bits = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
            is_valid = bits[first:last].astype(bool)
        self._is_valid.append(is_valid)

    def finish(self) -> pa.Array:
        is_valid = np.concatenate(self._is_valid)
        validity = np.packbits(is_valid, bitorder="little")
        offsets = offsets_of(np.concatenate(self._lengths))
        buffers = [pa.py_buffer(part) for part in (validity, offsets, self._data)]
        return pa.Array.from_buffers(pa.large_binary(), len(is_valid), buffers)

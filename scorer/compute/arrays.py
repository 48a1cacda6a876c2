"""Views between Arrow and NumPy. Arrow's own conversions import pandas, which takes 0.3 s."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
ByteRanges: TypeAlias = tuple[Array, Array, Array]  # Bytes, and where each text starts and stops.
WIDE_OFFSETS = (pa.large_string().id, pa.large_binary().id)


def byte_ranges(texts: pa.Array) -> ByteRanges:
    """Return a string array's bytes and where each text starts and stops. A null is empty."""
    validity, offsets, data = texts.buffers()
    wide = texts.type.id in WIDE_OFFSETS
    first, last = texts.offset, texts.offset + len(texts)
    bounds = np.frombuffer(offsets or bytes(8), np.int64 if wide else np.int32)
    bounds = bounds[first : last + 1].astype(np.int64)
    starts, stops = bounds[:-1], bounds[1:]
    if texts.null_count:
        valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[first:last]
        stops = np.where(valid, stops, starts)
    return read_only(data or b""), starts, stops


def spanned(starts: Array, stops: Array) -> int:
    """Return how many bytes some consecutive texts take."""
    return stops.item(-1) - starts.item(0) if len(starts) else 0


def read_only(buffer: Any) -> Array:
    """View a buffer as bytes. Numba would compile a kernel again for a writable view."""
    return np.frombuffer(memoryview(buffer).toreadonly(), np.uint8)


def pooled(size: int, dtype: type[np.generic]) -> Array:
    """Allocate from Arrow's pool, which keeps freed memory where NumPy gives it back to the system.

    A large array that is made again for each batch then costs no page faults.
    """
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def to_arrow(values: Array, valid: Array | None = None) -> pa.Array:
    """Wrap numbers as an Arrow array that is null where `valid` is false."""
    bitmap = None if valid is None else validity_bitmap(valid)
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), buffers)


_arrow_type = cache(pa.from_numpy_dtype)


def validity_bitmap(valid: Array) -> pa.Buffer | None:
    """Return Arrow's bitmap of the values that are not null, or None if no value is null."""
    if valid[0] if len(valid) == 1 else np.count_nonzero(valid) == len(valid):
        return None
    return pa.py_buffer(np.packbits(valid, bitorder="little"))


def string_array(data: Any, offsets: Array) -> pa.Array:
    """Wrap bytes as the strings that lie between consecutive offsets."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def from_strings(strings: list[str]) -> pa.Array:
    """Make an Arrow array of a few strings."""
    encoded = [string.encode() for string in strings]
    return string_array(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))


def offsets_of(lengths: Array) -> Array:
    """Return where each of a run of items starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def codes_of(column: pa.DictionaryArray) -> Array:
    """Return each row's position in the dictionary, or -1 for a null."""
    if not column.indices.null_count:
        return np.from_dlpack(column.indices).astype(np.int64)
    return np.from_dlpack(column.indices.cast(pa.int64()).fill_null(to_arrow(np.array([-1]))[0]))


def renumbered(codes: Array) -> tuple[Array, Array]:
    """Do `np.unique(codes, return_inverse=True)` without sorting, for codes of -1 or more."""
    size = codes.max(initial=0) + 2
    if size > 16 * len(codes) + 1024:
        return np.unique(codes, return_inverse=True)
    used = np.zeros(size, bool)
    used[codes + 1] = True
    return used.nonzero()[0] - 1, used.cumsum()[codes + 1] - 1

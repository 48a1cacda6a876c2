"""Copy values that `syntax` has checked into Arrow strings, as text or as compact JSON."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.compute.kernels import kernel
from scorer.tables.jsonl.syntax import (
    BACKSLASH,
    INVALID,
    LOWER_U,
    MINUS,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    unicode_escape,
)

UNESCAPED = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)
NULL_WORD = np.frombuffer(b"null", np.uint8)
UPPER_N, UPPER_I = b"NI"


def copy_values(data: Array, bounds: Array, *, as_json: bool) -> pa.Array:
    """Return the values that `bounds` marks. An empty range is a null.

    As text, a string loses its quotes and escapes. Objects and arrays are JSON either way.
    """
    lengths = bounds[:, 1] - bounds[:, 0]
    # The only value that grows is NaN, which becomes null.
    copied = np.empty(lengths.sum() * 4 // 3 + 1, np.uint8)
    offsets = np.zeros(len(bounds) + 1, np.int64)
    _copy_values(data, np.ascontiguousarray(bounds), as_json, copied, offsets)
    validity = np.packbits(lengths > 0, bitorder="little")
    buffers = [pa.py_buffer(part) for part in (validity, offsets, copied[: offsets[-1]])]
    return pa.Array.from_buffers(pa.large_string(), len(bounds), buffers)


@kernel
def _copy_values(data: Array, bounds: Array, as_json: bool, out: Array, offsets: Array) -> None:
    size = offsets[0]
    for row in range(len(bounds)):
        start = bounds[row, 0]
        stop = bounds[row, 1]
        if start < stop:
            if as_json or data[start] == OPEN_OBJECT or data[start] == OPEN_ARRAY:
                size = _copy_json(data, start, stop, out, size)
            elif data[start] == QUOTE:
                size = _copy_text(data, start + 1, stop - 1, out, size)
            else:
                size = _copy_text(data, start, stop, out, size)
        offsets[row + 1] = size


@kernel
def _copy_text(data: Array, at: int, stop: int, out: Array, size: int) -> int:
    """Append text without its escapes. A lone surrogate has no UTF-8, so it stays an escape."""
    while at < stop:
        byte = data[np.uintp(at)]
        if byte == BACKSLASH:
            if data[at + 1] == LOWER_U:
                code, after = _code_point(data, at, stop)
                if code != INVALID:
                    size = _append_utf8(code, out, size)
                    at = after
                    continue
            else:
                at += 1
                byte = UNESCAPED[data[at]]
        out[np.uintp(size)] = byte
        size += 1
        at += 1
    return size


@kernel
def _copy_json(data: Array, at: int, stop: int, out: Array, size: int) -> int:
    """Append JSON without white space, and with characters beyond ASCII as themselves."""
    in_string = False
    while at < stop:
        byte = data[np.uintp(at)]
        if byte == BACKSLASH:
            code, after = _code_point(data, at, stop)
            if code >= 0x80:
                size = _append_utf8(code, out, size)
                at = after
            else:
                out[size] = byte
                out[size + 1] = data[at + 1]
                size += 2
                at += 2
        elif not in_string and byte in (UPPER_N, UPPER_I):
            # JSON has no NaN, Infinity or -Infinity.
            if byte == UPPER_I and size > 0 and out[size - 1] == MINUS:
                size -= 1
            for letter in range(len(NULL_WORD)):
                out[size + letter] = NULL_WORD[letter]
            size += len(NULL_WORD)
            at += 3 if byte == UPPER_N else 8
        else:
            if byte == QUOTE:
                in_string = not in_string
            if in_string or byte > SPACE:
                out[np.uintp(size)] = byte
                size += 1
            at += 1
    return size


@kernel
def _code_point(data: Array, at: int, stop: int) -> tuple[int, int]:
    """Return the character of an escape or of a surrogate pair of them, and where it stops."""
    first = unicode_escape(data, at, stop)
    if not 0xD800 <= first < 0xE000:
        return first, at + 6
    second = unicode_escape(data, at + 6, stop)
    if first < 0xDC00 and 0xDC00 <= second < 0xE000:
        return 0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00), at + 12
    return INVALID, at


@kernel
def _append_utf8(code: int, out: Array, size: int) -> int:
    if code < 0x80:
        out[size] = code
        return size + 1
    if code < 0x800:
        length, lead = 2, 0xC0
    elif code < 0x10000:
        length, lead = 3, 0xE0
    else:
        length, lead = 4, 0xF0
    for place in range(length - 1, 0, -1):
        out[size + place] = 0x80 | (code & 0x3F)
        code >>= 6
    out[size] = lead | code
    return size + length

"""Copy values that `syntax` has checked into Arrow strings, from lines or from inside objects."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, codes_of
from scorer.compute.kernels import kernel
from scorer.errors import ScoreError
from scorer.tables.columns import NESTED_TEXT
from scorer.tables.jsonl.syntax import (
    BACKSLASH,
    INVALID,
    LOWER_U,
    MINUS,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    SPACE,
    find_members,
    unicode_escape,
)
from scorer.tables.kinds import NESTED, NULL

UNESCAPED = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)
NULL_WORD = np.frombuffer(b"null", np.uint8)
UPPER_N, UPPER_I = b"NI"
ABSENT = -1  # This stands in for the kind of a value whose key is not there.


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


def field_values(column: pa.ChunkedArray, keys: list[str], name: str, as_json: bool) -> pa.Array:
    """Follow `keys` down from each object. The value is null where they lead nowhere."""
    data, bounds, kinds = _locate(column, keys)
    bounds[kinds == NULL] = 0
    if as_json:
        return copy_values(data, bounds, as_json=True).cast(pa.string()).cast(pa.json_())
    if (kinds == NESTED).any():
        raise ScoreError(f"The field {name!r} {NESTED_TEXT}")
    return copy_values(data, bounds, as_json=False).cast(pa.string())


def has_field(column: pa.ChunkedArray, keys: list[str]) -> bool:
    _, _, kinds = _locate(column, keys)
    return bool((kinds != ABSENT).any())


def has_nested_value(column: pa.ChunkedArray, keys: list[str]) -> bool:
    _, _, kinds = _locate(column, keys)
    return bool((kinds == NESTED).any())


def _locate(column: pa.ChunkedArray, keys: list[str]) -> tuple[Array, Array, Array]:
    """Return the column's bytes, where each row's value lies in them, and its kind."""
    data, starts, stops = byte_ranges(column.combine_chunks().storage.cast(pa.large_string()))
    bounds = np.stack([starts, stops], axis=1)
    kinds = np.full(len(bounds), ABSENT)
    for key in keys:
        members = find_members(data, bounds)
        found = copy_values(data, members.keys, as_json=False).dictionary_encode()
        is_wanted = np.array([name == key for name in found.dictionary.to_pylist()], bool)
        chosen = is_wanted[codes_of(found)] if len(found) else np.zeros(0, bool)
        rows = np.flatnonzero(members.well_formed)[members.rows[chosen]]
        bounds = np.zeros_like(bounds)
        bounds[rows] = members.values[chosen]
        kinds = np.full(len(bounds), ABSENT)
        kinds[rows] = members.kinds[chosen]
    return data, bounds, kinds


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

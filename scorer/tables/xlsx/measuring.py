"""Measure a sheet from its XML, to know what loading it would take."""

import numpy as np

from scorer.compute.arrays import Array, read_only
from scorer.compute.kernels import kernel

QUOTE, SLASH, TAG_END, ZERO, NINE, A, Z = b'"/>09AZ'
REFERENCE = read_only(b' r="')
IS_SHARED = read_only(b' t="s"')
VALUE_TAG = read_only(b"v>")
HUGE = 10**9  # Numbers stop growing here, so that they cannot overflow.


def measure_sheet(xml: bytes, string_sizes: Array) -> tuple[int, int, int]:
    """Return the last row and column in use, and the size of every cell's shared string in all."""
    return _measure(read_only(xml), string_sizes)


@kernel
def _measure(xml: Array, string_sizes: Array) -> tuple[int, int, int]:
    rows = columns = shared_bytes = 0
    row = column = 0  # These are from the reference in the current tag, if it is a cell's.
    is_shared = False
    for at in range(1, len(xml)):
        byte = xml[np.uintp(at)]
        if byte == QUOTE:
            if _ends_at(xml, at, REFERENCE):
                column, digits = _number(xml, at + 1, A, Z, 1)
                row, _ = _number(xml, digits, ZERO, NINE, 0)
            is_shared |= _ends_at(xml, at, IS_SHARED)
        elif byte == TAG_END:
            # A cell whose tag closes itself has only a style, and is not loaded.
            if column and xml[at - 1] == SLASH:
                is_shared = False
            elif column:
                rows, columns = max(rows, row), max(columns, column)
            column = 0
            if is_shared and _ends_at(xml, at, VALUE_TAG):
                index, _ = _number(xml, at + 1, ZERO, NINE, 0)
                if index < len(string_sizes):
                    shared_bytes += string_sizes[index]
                is_shared = False
    return rows, columns, shared_bytes


@kernel
def _ends_at(xml: Array, at: int, pattern: Array) -> bool:
    start = at + 1 - len(pattern)
    if start < 0:
        return False
    for offset in range(len(pattern)):  # noqa: SIM110 (a kernel cannot have a generator)
        if xml[np.uintp(start + offset)] != pattern[offset]:
            return False
    return True


@kernel
def _number(xml: Array, at: int, lowest: int, highest: int, lowest_value: int) -> tuple[int, int]:
    """Read the digits from `lowest` to `highest`, and return their value and where they stop."""
    number = 0
    while at < len(xml) and lowest <= xml[np.uintp(at)] <= highest:
        digit = xml[np.uintp(at)] - lowest + lowest_value
        number = min((highest - lowest + 1) * number + digit, HUGE)
        at += 1
    return number, at

"""A hash table of strings that is built once. Arrow's `index_in` builds its own at every call."""

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges
from scorer.compute.kernels import kernel

ABSENT = -1
Strings = tuple[Array, Array, Array]  # The bytes, and where each string starts and stops.


class KeyIndex:
    """Finds the first row that has a key, by linear probing. A null or empty key has no row."""

    def __init__(self, keys: pa.Array) -> None:
        self._keys = byte_ranges(keys)
        # The size is a power of two, and at least half of the slots stay free.
        self._slots = np.full(2 ** (2 * len(keys)).bit_length(), ABSENT, np.int64)
        self.first_rows = self._look_up(self._keys, insert=True)

    def rows_of(self, keys: pa.Array) -> Array:
        """Return each key's row, or `ABSENT`."""
        return self._look_up(byte_ranges(keys), insert=False)

    def _look_up(self, wanted: Strings, insert: bool) -> Array:
        rows = np.full(len(wanted[1]), ABSENT, np.int64)
        _probe(self._slots, self._keys, wanted, insert, rows)
        return rows


@kernel
def _probe(slots: Array, keys: Strings, wanted: Strings, insert: bool, rows: Array) -> None:
    data, starts, stops = wanted
    mask = len(slots) - 1
    for row in range(len(rows)):
        if starts[row] == stops[row]:
            continue
        slot = _hash(data, starts[row], stops[row]) & mask
        while slots[slot] != ABSENT and not _equal(keys, slots[slot], wanted, row):
            slot = (slot + 1) & mask
        if insert and slots[slot] == ABSENT:
            slots[slot] = row
        rows[row] = slots[slot]


@kernel
def _hash(data: Array, start: int, stop: int) -> int:
    """Return the FNV-1a hash, multiplied once more so that the last byte reaches every bit."""
    state = np.uint64(0xCBF29CE484222325)
    for at in range(start, stop):
        state = (state ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(state >> np.uint64(24)))


@kernel
def _equal(first: Strings, first_row: int, second: Strings, second_row: int) -> bool:
    first_data, first_starts, first_stops = first
    second_data, second_starts, second_stops = second
    length = first_stops[first_row] - first_starts[first_row]
    if length != second_stops[second_row] - second_starts[second_row]:
        return False
    for at in range(length):
        if first_data[first_starts[first_row] + at] != second_data[second_starts[second_row] + at]:
            return False
    return True

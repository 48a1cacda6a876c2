"""Bring columns from a second file to each row, by a key. The second file is held in memory."""

import math
import os
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import Array, ByteRanges, byte_ranges, from_strings, to_arrow
from scorer.compute.kernels import kernel
from scorer.errors import ScoreError, first_sentence
from scorer.tables.columns import as_text, find_column, with_wide_indices
from scorer.tables.dataset import find_sources
from scorer.tables.formats import open_reader
from scorer.tables.reader import ReadOptions
from scorer.tables.sharing import share_schema
from scorer.tables.source import Source

ABSENT = -1


class Join:
    """The second file's rows, indexed by the column `on`."""

    def __init__(self, path: str | os.PathLike[str], on: str, reading: ReadOptions) -> None:
        sources = share_schema(find_sources(path), reading, [on])
        parts = [_read_part(source, on, reading) for source in sources]
        # An empty part does not know the types of the columns.
        parts = [part for part in parts if len(part.keys)] or parts[:1]
        key, self.strings = parts[0].key, parts[0].strings
        try:
            table = pa.concat_tables([part.others for part in parts], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ScoreError(
                f"The files of {path} disagree on a column ({first_sentence(error)}); "
                "give it one type in all of them."
            ) from None
        self.path = os.fspath(path)
        self.on = on
        # Taking rows from several chunks would copy them into one for every batch.
        self.table = table.combine_chunks()
        self._texts: dict[str, pa.Array] = {}
        keys = pa.concat_arrays([part.keys for part in parts])
        self._index = KeyIndex(keys)
        first_rows = self._index.first_rows
        repeats = np.bincount(first_rows[first_rows != ABSENT], minlength=1)
        if repeats.max() > 1:
            value = keys[repeats.argmax()].as_py()
            raise ScoreError(
                f"{path} has the key {value!r} {repeats.max()} times in {key!r}, so a row could "
                "match more than one; remove the duplicates."
            )

    def rows_for(self, keys: pa.ChunkedArray) -> tuple[pa.Array, Array]:
        """Return each key's row in the table or null, and a mask of the keys that have none."""
        rows = self._index.rows_of(_comparable(keys))
        unmatched = rows == ABSENT
        return to_arrow(np.maximum(rows, 0).astype(np.int32), ~unmatched), unmatched

    def text(self, name: str, rows: pa.Array) -> pa.Array:
        """Return a column's texts for some rows, dictionary-encoded so that none is copied."""
        if name not in self._texts:
            self._texts[name] = as_text(self.table[name], name).cast(pa.large_binary())
        return pa.DictionaryArray.from_arrays(rows, self._texts[name], safe=False)


class _JoinedPart(NamedTuple):
    key: str
    keys: pa.Array
    others: pa.Table
    strings: list[str]  # The other columns that could hold text.


def _read_part(source: Source, on: str, reading: ReadOptions) -> _JoinedPart:
    """Read one file. The partition keys of a folder's files are columns too."""
    expected = [on, *(source.partition if source.is_part else ())]
    with open_reader(source, reading, expected) as reader:
        key = find_column([*reader.names, *reader.extra_names], on, "--on", str(source.place))
        uses = Counter(reader.schema.names) | Counter(reader.extra_names)
        table = reader.read(reader.select([name for name in uses if uses[name] == 1]))
        metadata = reader.metadata
        strings = [name for name in reader.strings() if name != key]
    others = table.drop_columns(key)
    wide = pa.schema(field.with_type(with_wide_indices(field.type)) for field in others.schema)
    return _JoinedPart(
        key, _comparable(table[key]), others.cast(wide).replace_schema_metadata(metadata), strings
    )


def _comparable(keys: pa.ChunkedArray) -> pa.Array:
    """Write keys as text, so that 7, "7", " 7" and "7.0" match. A blank key matches nothing."""
    if pa.types.is_floating(keys.type):
        keys = from_strings([_float_key(number) for number in keys.to_pylist()])
    texts = as_text(keys, "--on").cast(pa.large_binary()).view(pa.large_string())
    texts = pc.ascii_trim_whitespace(texts)
    if pc.any(pc.match_substring(texts, ".0")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
    return texts


def _float_key(number: float | None) -> str:
    """Write a whole number in full, where Arrow would write 1e+10."""
    if number is None or not math.isfinite(number):
        return ""
    return str(int(number)) if number.is_integer() else str(number)


class KeyIndex:
    """A hash table with linear probing, from each key to the first row that has it.

    It is built once, whereas Arrow's `index_in` builds one at every call. A blank key has no row.
    """

    def __init__(self, keys: pa.Array) -> None:
        self._keys = byte_ranges(keys)
        # The size is a power of two, and at least half of the slots stay free.
        self._slots = np.full(2 ** (2 * len(keys)).bit_length(), ABSENT, np.int64)
        self.first_rows = self._look_up(self._keys, insert=True)

    def rows_of(self, keys: pa.Array) -> Array:
        """Return each key's row, or `ABSENT`."""
        return self._look_up(byte_ranges(keys), insert=False)

    def _look_up(self, wanted: ByteRanges, insert: bool) -> Array:
        rows = np.full(len(wanted[1]), ABSENT, np.int64)
        _probe(self._slots, self._keys, wanted, insert, rows)
        return rows


@kernel
def _probe(slots: Array, keys: ByteRanges, wanted: ByteRanges, insert: bool, rows: Array) -> None:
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
def _equal(first: ByteRanges, first_row: int, second: ByteRanges, second_row: int) -> bool:
    first_data, first_starts, first_stops = first
    second_data, second_starts, second_stops = second
    length = first_stops[first_row] - first_starts[first_row]
    if length != second_stops[second_row] - second_starts[second_row]:
        return False
    for at in range(length):
        if first_data[first_starts[first_row] + at] != second_data[second_starts[second_row] + at]:
            return False
    return True

"""Bring columns from a second file to each row, by a key. The second file is held in memory."""

import math
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import Array
from scorer.errors import ScoreError
from scorer.tables.columns import as_text, find_column
from scorer.tables.formats import open_reader
from scorer.tables.reader import ReadOptions


class Join:
    def __init__(self, path: str | os.PathLike[str], on: str, reading: ReadOptions) -> None:
        with open_reader(path, reading, [on]) as reader:
            key = find_column(reader.names, on, "--on", str(path))
            names = reader.schema.names
            self.strings = [name for name in reader.strings() if name != key]
            table = reader.read(reader.select([n for n in names if names.count(n) == 1]))
        self.path, self.on = reader.path, on
        self.table, self._keys = table.drop_columns(key), _comparable(table[key])
        self._texts: dict[str, pa.Array] = {}
        counts = self._keys.drop_null().value_counts()
        if len(counts) < len(self._keys) - self._keys.null_count:
            value, count = counts[pc.sort_indices(counts.field(1))[-1].as_py()].as_py().values()
            raise ScoreError(
                f"{path} has the key {value!r} {count} times in {key!r}, so a row could match "
                "more than one; remove the duplicates."
            )

    def rows_for(self, keys: pa.ChunkedArray) -> tuple[pa.Array, Array]:
        """Return each key's row in the table or null, and which keys have none."""
        rows = pc.index_in(_comparable(keys), value_set=self._keys, skip_nulls=True)
        return rows, np.from_dlpack(rows.is_null().cast(pa.uint8())).astype(bool)

    def text(self, name: str, rows: pa.Array) -> pa.Array:
        """Return a column's texts for some rows, without repeating them."""
        if name not in self._texts:
            self._texts[name] = as_text(self.table[name], name).cast(pa.large_binary())
        return pa.DictionaryArray.from_arrays(rows, self._texts[name], safe=False)


def _comparable(keys: pa.ChunkedArray) -> pa.Array:
    """Write keys as text, so that 7, "7", " 7" and "7.0" match. A blank key matches nothing."""
    if pa.types.is_floating(keys.type):  # Arrow would write a large whole number as 1e+10
        numbers = [
            None if v is None or not math.isfinite(v) else str(v if v % 1 else int(v))
            for v in keys.to_pylist()
        ]
        keys = pa.array(numbers, pa.string())
    texts = as_text(keys, "--on").cast(pa.large_binary()).view(pa.large_string())
    texts = pc.ascii_trim_whitespace(texts)
    if pc.any(pc.match_substring(texts, ".0")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
    filled = pc.binary_length(texts).cast(pa.bool_())
    return pc.if_else(filled, texts, pa.nulls(len(texts), texts.type))

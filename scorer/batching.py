"""From text columns to the graph's inputs, in batches of which little is padding."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, byte_ranges, offsets_of
from scorer.manifest import Stream
from scorer.text.encoded import Encoded

SLICE_BYTES = 2**18  # of text tokenized at once: its working memory should stay in the cache
ROW_BYTES = 16  # what a row costs beside its text, so that slices of empty texts are bounded too


class Inputs:
    """Rows of text, encoded for a model. Training and scoring both feed from it."""

    def __init__(self, streams: list[Stream], columns: list[pa.Array]) -> None:
        [self.stream], [texts] = streams, columns
        self.encoded = Encoded.join(
            [
                self.stream.encoder.encode(part, self.stream.max_length)
                for [part] in slices([texts], 2 * SLICE_BYTES)
            ]
        )
        self.lengths = self.encoded.lengths
        self.blank, self.cut = self.encoded.blank, self.encoded.cut

    def __len__(self) -> int:
        return len(self.blank)

    def batches(self, rows: Array, budget: int) -> Iterator[Array]:
        """Group rows so that each group, once padded, has at most `budget` ids or is one row."""
        # Lengths fit 16 bits, which NumPy sorts by radix.
        order = rows[self.lengths[rows].astype(np.uint16).argsort(kind="stable")]
        stop = len(order)
        while stop:
            start = max(0, stop - max(1, budget // max(1, self.lengths[order[stop - 1]])))
            yield order[start:stop]
            stop = start

    def feed(self, rows: Array) -> dict[str, Array]:
        """Return the graph's inputs for some rows."""
        ids, lengths = self.encoded.padded(rows, self.stream.pad_id)
        return {"ids_0": ids, "lengths_0": lengths}


def slices(columns: list[pa.Array], size: int) -> Iterator[list[pa.Array]]:
    """Cut columns into runs of rows that each hold about `size` bytes."""
    rows = len(columns[0])
    if sum(column.nbytes for column in columns) + rows * ROW_BYTES <= size:
        yield columns
        return
    costs = sum(stops - starts for _, starts, stops in map(byte_ranges, columns))
    before = offsets_of(np.add(costs, ROW_BYTES))
    marks = np.linspace(0, before[-1], before[-1] // size + 2)
    bounds = sorted(set(before.searchsorted(marks).tolist()))
    for start, stop in pairwise(bounds):
        yield [column.slice(start, stop - start) for column in columns]

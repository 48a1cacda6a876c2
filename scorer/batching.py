"""From text columns to the graph's inputs, in batches of which little is padding."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from scorer.arrays import Array
from scorer.manifest import Stream


class Inputs:
    """Rows of text, encoded for a model. Training and scoring both feed from it."""

    def __init__(self, streams: list[Stream], columns: list[pa.Array]) -> None:
        [self.stream], [texts] = streams, columns
        self.encoded = self.stream.encoder.encode(texts, self.stream.max_length)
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

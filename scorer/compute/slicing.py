"""Cut a column into runs of consecutive rows, each with about the same number of bytes."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges, offsets_of

# A row costs this much besides its text, so that a slice of empty texts is bounded too.
ROW_BYTES = 16


def text_sizes(texts: pa.Array) -> Array:
    _, starts, stops = byte_ranges(texts)
    sizes: Array = stops - starts
    return sizes


def slices(texts: pa.Array, size: int) -> list[pa.Array]:
    if len(texts) < 2 or texts.nbytes + len(texts) * ROW_BYTES <= size:
        return [texts]
    return [texts[start:stop] for start, stop in even_runs(text_sizes(texts) + ROW_BYTES, size)]


def even_runs(sizes: Array, size: int) -> list[tuple[int, int]]:
    """Cut items into runs whose sizes add up to about `size`. No item may have size 0."""
    before = offsets_of(sizes)
    marks = np.linspace(0, before[-1], before[-1] // size + 2)
    return list(pairwise(sorted(set(before.searchsorted(marks).tolist())))) or [(0, 0)]

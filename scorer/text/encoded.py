"""What every encoder gives the model: ids for each text."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, offsets_of, to_arrow
from scorer.kernels import kernel
from scorer.text.characters import Characters


class Encoded(NamedTuple):
    """The ids of many texts, end to end."""

    ids: Array  # int32
    offsets: Array  # each text's first id, then the number of ids
    blank: Array  # per text: null, or nothing but white space
    cut: Array  # per text: the model sees only part of it
    words: Array  # per text: how many it has, before any are cut
    unknown: Array  # per text: how many of those the vocabulary lacks

    @staticmethod
    def join(parts: list["Encoded"]) -> "Encoded":
        if len(parts) == 1:
            return parts[0]
        fields = (part._replace(offsets=part.lengths) for part in parts)
        ids, lengths, *rest = map(np.concatenate, zip(*fields, strict=True))
        return Encoded(ids, offsets_of(lengths), *rest)

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def selected(self, rows: Array) -> tuple[Array, Array]:
        """Return the ids of some texts, end to end, and their lengths."""
        texts = pa.LargeListArray.from_arrays(to_arrow(self.offsets), to_arrow(self.ids))
        return np.from_dlpack(texts.take(to_arrow(rows)).flatten()).copy(), self.lengths[rows]

    def padded(self, rows: Array, pad_id: int = 0) -> tuple[Array, Array]:
        """Return some texts as a matrix at least one id wide, and their lengths."""
        starts = self.offsets[rows]
        lengths = (self.offsets[rows + 1] - starts).astype(np.int32)
        matrix = np.full((len(rows), lengths.max(initial=1)), pad_id, np.int32)
        _copy_rows(self.ids, starts, lengths, matrix)
        return matrix, lengths


class Encoder(Protocol):
    """Turns texts into ids, in the same way for training and for scoring."""

    @property
    def characters(self) -> Characters: ...

    @property
    def words(self) -> list[str]:
        """The known words, from id 1 on."""

    @property
    def size(self) -> int:
        """One more than the largest id."""

    def encode(self, texts: pa.Array, max_length: int) -> Encoded: ...

    def to_json(self) -> dict[str, Any]: ...


def merge_distinct(
    parts: list[tuple[Array, Array]], size: int, max_length: int, cut: Array
) -> tuple[Array, Array]:
    """Merge lists of ids and their offsets, text by text, leaving out 0 and repeats."""
    ids = np.empty(sum(len(part) for part, _ in parts) + 1, np.int32)
    offsets = np.zeros(len(cut) + 1, np.int64)
    seen = np.zeros(size, np.uint8)
    lists, bounds = zip(*parts, strict=True)
    _merge_distinct(lists, bounds, max_length, seen, ids, offsets, cut)
    return ids[: offsets[-1]], offsets


@kernel
def _merge_distinct(
    parts: tuple[Array, ...],
    bounds: tuple[Array, ...],
    max_length: int,
    seen: Array,
    ids: Array,
    offsets: Array,
    cut: Array,
) -> None:
    used = 0
    for row in range(len(cut)):
        start, stamp = used, row % 255 + 1
        if row and stamp == 1:
            for entry in range(len(seen)):
                seen[entry] = 0
        seen[0] = stamp
        for part in range(len(parts)):
            found = parts[part]
            for at in range(bounds[part][row], bounds[part][row + 1]):
                ids[np.uintp(used)] = entry = found[np.uintp(at)]
                used += seen[np.uint32(entry)] != stamp
                seen[np.uint32(entry)] = stamp
        if used > start + max_length:
            used, cut[row] = start + max_length, True
        offsets[row + 1] = used


@kernel
def _copy_rows(ids: Array, starts: Array, lengths: Array, matrix: Array) -> None:
    for row in range(len(starts)):
        start = starts[row]
        for column in range(lengths[row]):
            matrix[row, column] = ids[np.uintp(start + column)]

"""What every encoder gives the model: ids for each text."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, offsets_of, to_arrow
from scorer.kernels import kernel


class Encoded(NamedTuple):
    """The ids of many texts, end to end."""

    ids: Array  # int32
    offsets: Array  # each text's first id, then the number of ids
    blank: Array  # per text: null, or nothing but white space
    cut: Array  # per text: the model sees only part of it

    @staticmethod
    def join(parts: list["Encoded"]) -> "Encoded":
        if len(parts) == 1:
            return parts[0]
        fields = ((part.ids, part.lengths, part.blank, part.cut) for part in parts)
        ids, lengths, blank, cut = map(np.concatenate, zip(*fields, strict=True))
        return Encoded(ids, offsets_of(lengths), blank, cut)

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
    def words(self) -> list[str]:
        """The known words, from id 1 on."""

    @property
    def size(self) -> int:
        """One more than the largest id."""

    def encode(self, texts: pa.Array, max_length: int) -> Encoded: ...

    def to_json(self) -> dict[str, Any]: ...


@kernel
def _copy_rows(ids: Array, starts: Array, lengths: Array, matrix: Array) -> None:
    for row in range(len(starts)):
        start = starts[row]
        for column in range(lengths[row]):
            matrix[row, column] = ids[np.uintp(start + column)]

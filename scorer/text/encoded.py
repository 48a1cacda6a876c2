"""What every encoder gives the model: ids for each text."""

from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, offsets_of, to_arrow
from scorer.compute.kernels import brief_kernel
from scorer.text.characters import Characters


class Encoded(NamedTuple):
    """The ids of many texts, end to end."""

    ids: Array  # The ids are int32.
    offsets: Array  # Where each text's ids start, and then the number of ids.
    blank: Array  # Whether each text is null, or nothing but white space.
    cut: Array  # Whether the model sees only part of each text.
    words: Array  # How many words each text has, before any are cut.
    unknown: Array  # How many of those words the vocabulary lacks.
    unreadable: Array  # Whether each text is outside the model's language, if it has one.
    # Each id's weight in its text: a uint8 term frequency, or a float32 for a fastText model.
    counts: Array | None = None

    @staticmethod
    def join(parts: list["Encoded"]) -> "Encoded":
        if len(parts) == 1:
            return parts[0]
        fields = zip(*(part._replace(offsets=part.lengths) for part in parts), strict=True)
        whole = Encoded._make(None if f[0] is None else np.concatenate(f) for f in fields)
        return whole._replace(offsets=offsets_of(whole.offsets))

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def selected(self, rows: Array) -> tuple[Array, Array]:
        """Return the ids of some texts, end to end, and their lengths."""
        if np.array_equal(rows, np.arange(len(self.blank))):
            return self.ids, self.lengths
        texts = pa.LargeListArray.from_arrays(to_arrow(self.offsets), to_arrow(self.ids))
        return np.from_dlpack(texts.take(to_arrow(rows)).flatten()).copy(), self.lengths[rows]

    def padded(self, rows: Array, pad_id: int = 0) -> tuple[Array, Array]:
        """Return some texts as a matrix at least one id wide, and their lengths."""
        if len(self.blank) == len(rows) == 1 and len(self.ids):  # One text needs no padding.
            return self.ids[None], np.array([len(self.ids)], np.int32)
        lengths = np.empty(len(rows), np.int32)
        matrix = np.empty((len(rows), _write_lengths(self.offsets, rows, lengths)), self.ids.dtype)
        _copy_rows(self.ids, self.offsets, rows, pad_id, matrix)
        return matrix, lengths

    def padded_like(self, values: Array, rows: Array, padded_ids: Array) -> Array:
        """Lay out a value for each id as `padded` laid out the ids, with zeros for padding."""
        matrix = np.empty(padded_ids.shape, values.dtype)
        _copy_rows(values, self.offsets, rows, 0, matrix)
        return matrix


class Encoder(Protocol):
    """Turns texts into ids, in the same way for training and for scoring."""

    slice_bytes: ClassVar[int]  # It is fastest with about this much text at once.

    @property
    def characters(self) -> Characters: ...

    @property
    def words(self) -> list[str]:
        """The known words, commonest first."""

    @property
    def size(self) -> int:
        """One more than the largest id."""

    def encode(self, texts: pa.Array, max_length: int) -> Encoded: ...

    def to_json(self) -> dict[str, Any]: ...


@brief_kernel
def _write_lengths(offsets: Array, rows: Array, lengths: Array) -> int:
    """Write each row's length, and return the longest, which is at least 1."""
    longest = 1
    for at in range(len(rows)):
        lengths[at] = length = offsets[rows[at] + 1] - offsets[rows[at]]
        longest = max(longest, length)
    return longest


@brief_kernel
def _copy_rows(ids: Array, offsets: Array, rows: Array, pad_id: int, matrix: Array) -> None:
    for at in range(len(rows)):
        text, line = ids[offsets[rows[at]] : offsets[rows[at] + 1]], matrix[at]
        for column in range(len(text)):
            line[column] = text[column]
        for column in range(len(text), len(line)):
            line[np.uintp(column)] = pad_id

"""Deduplicate, join and divide text columns. A column may be dictionary-encoded."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of, from_strings, renumbered, to_arrow
from scorer.compute.slicing import ROW_BYTES, even_runs, slices, text_sizes
from scorer.text.characters import Characters
from scorer.text.tokens import split

SLICE_BYTES = 2**19  # The text that is tokenized at once. Its working memory fits the CPU's cache.


class Distinct(NamedTuple):
    """A column with its repeated texts removed."""

    texts: pa.Array
    rows: Array  # Each row's position in `texts`.


class Parts(NamedTuple):
    """Rows divided into parts that each fit a budget of bytes."""

    columns: list[list[pa.Array]]  # The text columns of each part.
    # Each original row's index in the concatenated parts. It is None if the order is unchanged.
    positions: Array | None


def distinct(column: pa.Array) -> Distinct:
    if not pa.types.is_dictionary(column.type):
        if len(column) == 1:
            return Distinct(column, np.zeros(1, np.int64))
        coded = column.dictionary_encode("encode")
        return Distinct(coded.dictionary, codes_of(coded))
    used, rows = renumbered(codes_of(column))
    return Distinct(column.dictionary.take(to_arrow(used, used >= 0)), rows)


def row_sizes(column: pa.Array) -> Array:
    """Return the bytes of each row's text."""
    if not pa.types.is_dictionary(column.type):
        return text_sizes(column)
    sizes: Array = np.append(text_sizes(column.dictionary), 0)[codes_of(column)]
    return sizes


def joined(columns: Sequence[pa.Array]) -> pa.Array:
    """Return each row's texts as one plain text, with a line break between them."""
    plain = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in columns]
    if len(plain) == 1:
        return plain[0]
    import pyarrow.compute as pc

    binary = [column.cast(pa.large_binary()) for column in (*plain, from_strings(["\n"]))]
    return pc.binary_join_element_wise(*binary[:-1], binary[-1][0], null_handling="replace")


def joined_slices(columns: Sequence[pa.Array], size: int) -> Iterable[pa.Array]:
    """Join the columns about `size` bytes at a time, so that no whole copy of them is made."""
    if len(columns) == 1 and not isinstance(columns[0], pa.DictionaryArray):
        return slices(columns[0], size)
    return map(joined, _consecutive_parts(columns, size))


def blank_rows(columns: Sequence[pa.Array], characters: Characters) -> Array:
    """Mark the rows none of whose texts has a token."""
    parts = joined_slices(columns, SLICE_BYTES)
    return np.concatenate([split(part, characters).blank for part in parts])


def divide(columns: Sequence[pa.Array], size: int, deduplicate: bool) -> Parts:
    """Divide rows into parts of about `size` bytes. With `deduplicate`, repeats add no bytes."""
    if len(columns) == 1:
        texts, positions = distinct(columns[0]) if deduplicate else (columns[0], None)
        return Parts([[part] for part in slices(texts, size)], positions)
    if deduplicate:
        return divide_distinct([distinct(column) for column in columns], size)
    return Parts(_consecutive_parts(columns, size), None)


def divide_distinct(columns: Sequence[Distinct], size: int) -> Parts:
    """Divide the rows of several deduplicated columns into parts of about `size` bytes.

    The rows are sorted by their text in the column with the most bytes. Rows that share such a
    text are then neighbours, so it counts toward the size only once.
    """
    sizes = np.stack([text_sizes(column.texts)[column.rows] for column in columns])
    longest = int(sizes.sum(1).argmax())
    order = columns[longest].rows.argsort(kind="stable")
    is_repeat = np.diff(columns[longest].rows[order], prepend=-1) == 0
    sizes[longest, order[is_repeat]] = 0
    costs = sizes.sum(0)[order] + ROW_BYTES
    groups = [order[start:stop] for start, stop in even_runs(costs, size)]
    positions = np.empty(len(order), np.int64)
    positions[order] = np.arange(len(order))
    parts = [[_take_encoded(column, rows) for column in columns] for rows in groups]
    return Parts(parts, positions)


def _consecutive_parts(columns: Sequence[pa.Array], size: int) -> list[list[pa.Array]]:
    if len(columns[0]) == 1:
        return [list(columns)]
    costs = np.sum([row_sizes(column) for column in columns], axis=0) + ROW_BYTES
    return [[column[start:stop] for column in columns] for start, stop in even_runs(costs, size)]


def _take_encoded(column: Distinct, rows: Array) -> pa.Array:
    """Return some rows of a column, dictionary-encoded so that no text is repeated."""
    return pa.DictionaryArray.from_arrays(to_arrow(column.rows[rows]), column.texts, safe=False)

"""Put small row groups together, since a batch takes a fixed time whatever its size."""

import math
from collections.abc import Iterable, Iterator

from scorer.tables.parquet.footer import Column, Footer, RowGroup
from scorer.tables.parquet.spec import Element, Type
from scorer.tables.parquet.thrift import I32, get

VALUE_BYTES = 8  # This is the size of a number, or of a string's offset.


def bundles(
    footer: Footer, numbers: Iterable[int], columns: list[Column], size: int, most_rows: int
) -> Iterator[list[int]]:
    """Cut the numbers of some row groups into runs that fit one batch, or are of one group."""
    bundle: list[int] = []
    held_bytes, held_rows = 0.0, 0
    for number in numbers:
        group = footer.groups[number]
        decoded = _decoded_bytes(group, columns)
        if bundle and (held_bytes + decoded > size or held_rows + group.rows > most_rows):
            yield bundle
            bundle, held_bytes, held_rows = [], 0.0, 0
        bundle.append(number)
        held_bytes += decoded
        held_rows += group.rows
    if bundle:
        yield bundle


def _decoded_bytes(group: RowGroup, columns: list[Column]) -> float:
    """Estimate a group's size from the footer. One that must be read alone is infinitely large."""
    if group.sorting:  # The order holds only within the group.
        return math.inf
    total = 0
    for column in columns:
        if not column.is_flat:
            return math.inf
        chunk = group.chunks[column.leaves.start]
        if chunk.values != group.rows:
            return math.inf
        values_size = 0
        if chunk.type == Type.BYTE_ARRAY:
            values_size = chunk.string_bytes or chunk.largest_decoded_size
        elif chunk.type == Type.FIXED_LEN_BYTE_ARRAY:
            values_size = get(column.elements[0], Element.LENGTH, I32, 0) * chunk.values
        total += max(chunk.raw_size, values_size + VALUE_BYTES * chunk.values)
    return total

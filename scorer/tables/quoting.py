"""Put strings in quotes and escape them, as CSV or JSON does.

Arrow's string functions need a pass for each special character, which is several times slower.
"""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, byte_ranges
from scorer.compute.kernels import kernel
from scorer.tables.strings import string_array_like

QUOTE = ord('"')


class Quoting(NamedTuple):
    """A format's rules. Each array has an entry for each byte."""

    needs_quotes: Array  # Whether a text that holds the byte must be quoted.
    escapes: Array  # What is written for the byte inside quotes, padded to the longest.
    escape_sizes: Array  # It is 0 for a byte that stands for itself.
    is_always_quoted: bool


@cache
def csv_quoting(delimiter: str) -> Quoting:
    return _quoting({'"': '""'}, f'"\r\n{delimiter}', is_always_quoted=False)


@cache
def json_quoting() -> Quoting:
    special = ['"', "\\", *map(chr, range(32))]
    escapes = {character: json.dumps(character)[1:-1] for character in special}
    return _quoting(escapes, "", is_always_quoted=True)


def quoted(texts: pa.Array, quoting: Quoting) -> pa.Array:
    """Return the texts as they are to be written. A null stays a null.

    An empty string is always quoted, to tell it from a null.
    """
    data, starts, stops = byte_ranges(texts)
    longest_escape = quoting.escapes.shape[1]
    written = np.empty(longest_escape * (stops - starts).sum() + 2 * len(texts), np.uint8)
    offsets = np.zeros(len(texts) + 1, np.int64)
    _quote(data, starts, stops, *quoting, written, offsets)
    return string_array_like(texts, written, offsets)


def _quoting(escapes: dict[str, str], quoted_for: str, is_always_quoted: bool) -> Quoting:
    needs_quotes = np.zeros(256, bool)
    needs_quotes[list(quoted_for.encode())] = True
    table = np.zeros((256, max(map(len, escapes.values()))), np.uint8)
    sizes = np.zeros(256, np.uint8)
    for character, escape in escapes.items():
        table[ord(character), : len(escape)] = list(escape.encode())
        sizes[ord(character)] = len(escape)
    return Quoting(needs_quotes, table, sizes, is_always_quoted)


@kernel
def _quote(
    data: Array,
    starts: Array,
    stops: Array,
    needs_quotes: Array,
    escapes: Array,
    escape_sizes: Array,
    is_always_quoted: bool,
    out: Array,
    offsets: Array,
) -> None:
    size = 0
    for row in range(len(starts)):
        start = starts[row]
        stop = stops[row]
        if not is_always_quoted and start < stop:
            # The text is copied as it is, until a byte shows that it must be quoted after all.
            at = start
            while at < stop and not needs_quotes[data[np.uintp(at)]]:
                out[np.uintp(size + at - start)] = data[np.uintp(at)]
                at += 1
            if at == stop:
                size += stop - start
                offsets[row + 1] = size
                continue
        out[size] = QUOTE
        size += 1
        for at in range(start, stop):
            byte = data[np.uintp(at)]
            if escape_sizes[byte]:
                for step in range(escape_sizes[byte]):
                    out[size] = escapes[byte, step]
                    size += 1
            else:
                out[np.uintp(size)] = byte
                size += 1
        out[size] = QUOTE
        size += 1
        offsets[row + 1] = size

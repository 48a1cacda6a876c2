"""Column types for files that state none, from the kinds of value that their rows hold."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from scorer.errors import ScoreError

# The kinds of value are bits, so that one integer can hold all that a column has had.
NULL = 0
BOOLEAN = 1
INTEGER = 2
LONG_INTEGER = 4  # It fits 64 bits, but a float would round it.
HUGE_INTEGER = 8
FLOAT = 16
STRING = 32
NESTED = 64
CELL = 128  # A cell of a CSV file or a workbook, which may stand for anything.

UNTYPED = {b"untyped": b"true"}  # It marks a string field whose values may stand for numbers.
MAX_COLUMNS = 200_000  # This limits a text file.
MAX_KEYS = 1_000_000
# A table has a cell for every key in every row. Past this many keys, most cells must not be gaps.
MAX_SPARSE_KEYS = 1000
MIN_FILLED_SHARE = 0.01
KEEP_FEWER = "name the keys that you need with --text and --keep"


class Survey(NamedTuple):
    """What some rows hold. Only JSON has its rows and members counted."""

    kinds: dict[str, int]
    rows: int = 0
    members: int = 0

    def add(self, other: "Survey", source: object) -> "Survey":
        """Take in further rows. This survey's own table of kinds grows, and is not copied."""
        for name, kind in other.kinds.items():
            self.kinds[name] = self.kinds.get(name, NULL) | kind
        if len(self.kinds) > MAX_KEYS:
            raise ScoreError(f"{source} has over {MAX_KEYS:,} distinct keys; {KEEP_FEWER}.")
        return Survey(self.kinds, self.rows + other.rows, self.members + other.members)

    def select(self, names: Sequence[str], source: object) -> pa.Schema:
        cells = self.rows * len(names)
        is_sparse = len(names) > MAX_SPARSE_KEYS and self.members < MIN_FILLED_SHARE * cells
        if is_sparse or len(names) > MAX_COLUMNS:
            raise ScoreError(
                f"{source} has {len(names):,} distinct keys in {self.rows:,} rows, too many to "
                f"make a column of each; {KEEP_FEWER}, or write JSON Lines."
            )
        return pa.schema([self.field(name) for name in dict.fromkeys(names)])

    def field(self, name: str) -> pa.Field:
        kinds = self.kinds.get(name, NULL)
        kind = arrow_type(kinds)
        is_mixed = kind == pa.string() and kinds not in (NULL, STRING)
        return pa.field(name, kind, metadata=UNTYPED if is_mixed else None)


def arrow_type(kinds: int) -> pa.DataType:
    """Return the type that holds every value of these kinds. Mixed kinds become text."""
    if kinds & NESTED:
        return pa.json_()
    for allowed, kind in (
        (BOOLEAN, pa.bool_()),
        (INTEGER | LONG_INTEGER, pa.int64()),
        (INTEGER | FLOAT, pa.float64()),
    ):
        if kinds and kinds | allowed == allowed:
            return kind
    return pa.string()

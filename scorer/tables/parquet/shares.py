"""Divide a Parquet file by row groups, among workers that each read their own."""

from dataclasses import dataclass, fields

import numpy as np

from scorer.compute.slicing import even_runs
from scorer.tables.parquet.footer import Footer, explained
from scorer.tables.source import Source


@dataclass(frozen=True, kw_only=True)
class Share(Source):
    """Consecutive row groups of a file. A reader gives only their rows."""

    groups: range
    rows: range
    signature: list[int | str] | None  # The ranges are valid only while the file has this one.


def divide(source: Source, count: int) -> list[Share]:
    """Cut a file into at most `count` shares of about as many rows."""
    signature = source.place.signature()
    with explained(source.place), source.open() as file:
        sizes = [group.rows for group in Footer(file).groups]
    whole = {item.name: getattr(source, item.name) for item in fields(Source)}
    weights = np.array(sizes, np.int64) + 1
    runs = even_runs(weights, int(weights.sum()) // count + 1)
    shares = []
    row = 0
    for start, stop in runs:
        rows = range(row, row + sum(sizes[start:stop]))
        shares.append(Share(**whole, groups=range(start, stop), rows=rows, signature=signature))
        row = rows.stop
    return shares

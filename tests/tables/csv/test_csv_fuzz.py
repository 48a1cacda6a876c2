"""The reader agrees with Python's `csv` on seeded and damaged input."""

import csv
import io
import random
from pathlib import Path

import pytest

from scorer.tables.formats import open_reader
from scorer.tables.reader import ReadOptions

pytestmark = pytest.mark.kernels

PIECES = ["a", "é", " ", "\0", "longer " * 9, ",", ",", '"', '""', '","', "\n", "\n", "\r\n", "\r"]


def python_rows(text):
    """Return the rows of two cells, and the other lines. A broken quote costs only its line."""
    lines = list(io.StringIO(text, newline=""))
    rows, bad_rows = [], []
    while lines:
        reader = csv.reader(lines, strict=True)
        try:
            cells = next(reader)
            used = reader.line_num
        except csv.Error:
            cells, used = [], 1
        written = "".join(lines[:used]).removesuffix("\n").removesuffix("\r")
        if len(cells) == 2:
            rows.append(cells)
        elif written.strip(" ,"):
            bad_rows.append(written.encode())
        del lines[:used]
    return rows, bad_rows


@pytest.mark.parametrize("seed", range(30))
def test_rows_and_bad_rows_are_those_that_python_finds(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(PIECES, k=600))
    Path("in.csv").write_bytes(f"first,second\n{text}".encode())
    bad_rows = {}
    with open_reader("in.csv", ReadOptions(delimiter=","), ["first"], bad_rows) as reader:
        chunks = reader.chunks(reader.schema, chance.choice([5, 64, 10_000]))
        rows = [row for chunk in chunks for row in chunk().table.to_pylist()]
    cells = [[cell or "" for cell in row.values()] for row in rows]
    assert (cells, list(bad_rows.values())) == python_rows(text)

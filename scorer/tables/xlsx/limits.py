"""Refuse a workbook that would fill the memory, before calamine loads it.

Calamine holds every cell of the rectangle that a sheet uses, and a copy of a shared string for
each cell that has it. So a small file can need far more than its unzipped size.
"""

import re

import pyarrow as pa

from scorer.errors import ScoreError
from scorer.storage.places import Place
from scorer.tables import archive

MAX_CELLS = 20_000_000
REMEDY = "save it as CSV"
# A cell whose tag closes itself has only a style, and is not loaded.
CELL_COLUMN = re.compile(rb' r="([A-Z]+)\d+"[^<>/]*>')
CELL_ROW = re.compile(rb' r="[A-Z]+(\d+)"[^<>/]*>')
SHARED_STRING_END = re.compile(rb"</(?:\w+:)?si>")
SHARED_STRING_USE = re.compile(rb' t="s"[^<>]*>\s*<(?:\w+:)?v>(\d{1,9})<')


def check_limits(path: Place, content: bytes) -> None:
    with archive.opened_zip(path, pa.BufferReader(content)) as book:
        parts = [part for part in book.infolist() if part.filename.endswith((".xml", ".rels"))]
        if sum(part.file_size for part in parts) > archive.MAX_WHOLE_BYTES:
            raise archive.too_large(path, "a workbook", REMEDY)
        string_sizes: list[int] = []
        for part in parts:
            if part.filename.lower().endswith("sharedstrings.xml"):
                with book.open(part) as stream:
                    strings = SHARED_STRING_END.split(stream.read(part.file_size))
                string_sizes = list(map(len, strings))
        for part in parts:
            if "worksheets/" in part.filename:
                with book.open(part) as stream:
                    _check_sheet(path, stream.read(part.file_size), string_sizes)


def _check_sheet(path: Place, sheet: bytes, string_sizes: list[int]) -> None:
    rows = max((int(found[1][:10]) for found in CELL_ROW.finditer(sheet)), default=0)
    columns = max(map(_column_number, set(CELL_COLUMN.findall(sheet))), default=0)
    if rows * columns > MAX_CELLS:
        raise ScoreError(
            f"{path} has a sheet of {rows:,} rows by {columns:,} columns, over the limit of "
            f"{MAX_CELLS:,} cells; clear any stray cell far from the table, or {REMEDY}."
        )
    uses = (int(found[1]) for found in SHARED_STRING_USE.finditer(sheet))
    if sum(string_sizes[use] for use in uses if use < len(string_sizes)) > archive.MAX_WHOLE_BYTES:
        raise archive.too_large(path, "a workbook", REMEDY)


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters[:10]:
        number = 26 * number + letter - ord("A") + 1
    return number

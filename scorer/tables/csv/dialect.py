"""Work out a CSV file's delimiter, header and quoting from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple

from scorer.errors import UsageError
from scorer.tables.columns import name_key
from scorer.tables.reader import ReadOptions

DELIMITERS = ",\t;|"
MAX_TITLES = 20
SAMPLE_LINES = 1000
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool
    names: list[str]
    titles: str  # the lines above the header
    header: str  # as written, with its line end; empty if there is none
    sample: list[list[str]]  # the first rows

    @property
    def newline(self) -> str:
        return "\r\n" if self.header.endswith("\r\n") else "\n"


def sniff(head: str, reading: ReadOptions, expected: Sequence[str], usual: str) -> Dialect:
    """Describe the file that begins with `head`. `usual` is its extension's delimiter."""
    if reading.delimiter is not None and (
        len(reading.delimiter.encode()) != 1 or reading.delimiter in '"\r\n'
    ):
        raise UsageError(f"--delimiter takes one ASCII character, not {reading.delimiter!r}.")
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))
    lines = LINE.findall(head)[:SAMPLE_LINES]
    delimiters = reading.delimiter or usual + DELIMITERS.replace(usual, "")
    tables = [_parse(lines, delimiter, reading.quotes) for delimiter in delimiters]
    tables.sort(key=lambda table: -table.agreeing)
    table, first = tables[0], tables[0].shaped_header() if reading.header else 0
    for other in tables if reading.header else []:
        if (named := other.named_header(expected)) is not None:
            table, first = other, named
            break
    if not table.rows:
        return Dialect(table.delimiter, table.quotes, [], "", "", [])
    (start, stop), rows = table.spans[first], table.rows[first:]
    names = [name * reading.header or f"column{at + 1}" for at, name in enumerate(rows[0])]
    titles, header = "".join(lines[:start]), "".join(lines[start:stop]) * reading.header
    return Dialect(table.delimiter, table.quotes, names, titles, header, rows[reading.header :])


class _Table(NamedTuple):
    """The first rows that are not blank, as one delimiter cuts them."""

    delimiter: str
    quotes: bool
    rows: list[list[str]]
    spans: list[tuple[int, int]]  # each row's lines
    width: int  # that of most rows, or 1
    agreeing: int  # how many rows have that width, if it is more than 1

    def shaped_header(self) -> int:
        """Skip titles: rows that are narrower than the table, or mostly empty."""
        for at, cells in enumerate(self.rows[:MAX_TITLES] if self.width > 1 else []):
            filled = any(cells[1:]) and 2 * sum(map(bool, cells)) >= min(self.width, 8)
            if len(cells) >= self.width and filled:
                return at
        return 0

    def named_header(self, expected: Sequence[str]) -> int | None:
        """Find the row that names an expected column, going up from where the shape puts it.

        Further down, a match is a cell that happens to say so. One column has no shape to go by,
        so there the second row may be the header too.
        """
        wanted = set(map(name_key, expected))
        for at in range(self.shaped_header(), -1, -1) if self.width > 1 else (0, 1):
            if at < len(self.rows) and wanted.intersection(map(name_key, self.rows[at])):
                return at
        return None


def _parse(lines: list[str], delimiter: str, quotes: bool | None) -> _Table:
    if quotes is None:
        quotes = delimiter != "\t" or not _misuses_quotes(lines)
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    )
    rows, spans, start = [], [], 0
    for row in reader:
        if any(map(str.strip, row)):
            rows.append(row)
            spans.append((start, reader.line_num))
        start = reader.line_num
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    regular = width > 1 and 2 * widths[width] >= len(rows)
    return _Table(delimiter, quotes, rows, spans, *((width, widths[width]) if regular else (1, 0)))


def _misuses_quotes(lines: list[str]) -> bool:
    """In many tab files a quote is only a character: every line is whole, and some misuse it."""
    rows = [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    rows = list(dropwhile(lambda row: len(row) == 1 and '"' not in row[0], rows))  # titles
    if len({len(row) for row in rows}) > 1 or (rows and len(rows[0]) == 1):
        return False
    quoted = [cell for row in rows for cell in row if cell.startswith('"')]
    return not all(re.fullmatch(r'"([^"]|"")*+"', cell) for cell in quoted)

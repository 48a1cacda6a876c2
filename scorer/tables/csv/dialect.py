"""Work out a CSV file's delimiter, header and quoting from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple

from scorer.errors import ScoreError, UsageError
from scorer.tables.columns import name_key
from scorer.tables.reader import MAX_COLUMNS, ReadOptions

DELIMITERS = ",\t;|"
MAX_TITLES = 20
SAMPLE_LINES = 1000
MAX_NAME_LENGTH = 10_000


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool
    names: list[str]
    titles: str  # The lines above the header.
    header: str  # The header as written, with its line end. It is empty if there is none.
    sample: list[list[str]]  # The first rows.

    @property
    def newline(self) -> str:
        return "\r\n" if self.header.endswith("\r\n") else "\n"


def split_lines(text: str) -> Iterator[str]:
    """Yield lines with their ends. Unlike `str.splitlines`, only CR and LF end a line."""
    return io.StringIO(text, newline="")


def sniff(
    head: str, reading: ReadOptions, expected: Sequence[str], usual: str, source: str
) -> Dialect:
    """Describe the file that begins with `head`. `usual` is its extension's delimiter."""
    if reading.delimiter is not None and (
        len(reading.delimiter.encode()) != 1 or reading.delimiter in '"\r\n'
    ):
        raise UsageError(f"--delimiter takes one ASCII character, not {reading.delimiter!r}.")
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))
    lines = list(islice(split_lines(head), SAMPLE_LINES))
    delimiters = reading.delimiter or usual + DELIMITERS.replace(usual, "")
    tables = [_parse(lines, delimiter, reading.quotes) for delimiter in delimiters]
    tables.sort(key=lambda table: -table.agreeing)
    table, first = _find_header(tables, expected) if reading.header else (tables[0], 0)
    if not table.rows:
        return Dialect(table.delimiter, table.quotes, [], "", "", [])

    cells = table.rows[first]
    if len(cells) > MAX_COLUMNS:
        raise ScoreError(
            f"{source} has {len(cells):,} columns, over the limit of {MAX_COLUMNS:,}; "
            "name the right --delimiter, or save fewer columns."
        )
    if not reading.header:
        # Nothing stands above the rows, so blank lines at the top are judged like any others.
        names = [f"column{number}" for number in range(1, len(cells) + 1)]
        return Dialect(table.delimiter, table.quotes, names, "", "", table.rows)
    if not _could_be_names(cells):
        raise ScoreError(
            f"{source} has a column name over the limit of {MAX_NAME_LENGTH:,} characters; "
            "pass --no-header if its first line is a row of data."
        )
    names = [cell or f"column{number}" for number, cell in enumerate(cells, 1)]
    start, stop = table.spans[first]
    titles = "".join(lines[:start])
    header = "".join(lines[start:stop])
    return Dialect(table.delimiter, table.quotes, names, titles, header, table.rows[first + 1 :])


def _find_header(tables: list["_Table"], expected: Sequence[str]) -> tuple["_Table", int]:
    """Prefer a row that names an expected column. Failing that, go by the likeliest shape."""
    for table in tables:
        row = table.named_header(expected)
        if row is not None:
            return table, row
    return tables[0], tables[0].shaped_header()


def _could_be_names(cells: list[str]) -> bool:
    return len(cells) <= MAX_COLUMNS and max(map(len, cells)) <= MAX_NAME_LENGTH


class _Table(NamedTuple):
    """The first rows that are not blank, as one delimiter cuts them."""

    delimiter: str
    quotes: bool
    rows: list[list[str]]
    spans: list[tuple[int, int]]  # The lines on which each row starts and stops.
    width: int  # The width of most rows, or 1.
    agreeing: int  # How many rows have that width, if it is more than 1.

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
        candidates = range(self.shaped_header(), -1, -1) if self.width > 1 else (0, 1)
        for at in candidates:
            if at >= len(self.rows) or not _could_be_names(self.rows[at]):
                continue
            if wanted.intersection(map(name_key, self.rows[at])):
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
    if width > 1 and 2 * widths[width] >= len(rows):
        return _Table(delimiter, quotes, rows, spans, width, agreeing=widths[width])
    return _Table(delimiter, quotes, rows, spans, width=1, agreeing=0)


def _misuses_quotes(lines: list[str]) -> bool:
    """In many tab files a quote is only a character: every line is whole, and some misuse it."""
    rows = [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    # Lines of one cell at the top are titles.
    rows = list(dropwhile(lambda row: len(row) == 1 and '"' not in row[0], rows))
    if len({len(row) for row in rows}) > 1 or (rows and len(rows[0]) == 1):
        return False
    quoted = [cell for row in rows for cell in row if cell.startswith('"')]
    return not all(re.fullmatch(r'"(?:[^"]++|"")*+"', cell) for cell in quoted)

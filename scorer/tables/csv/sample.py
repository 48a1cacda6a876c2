"""The first rows of a file as one delimiter cuts them, and where their header is."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from scorer.tables.columns import name_key
from scorer.tables.csv.escapes import STANDARD_CELL, uses_backslashes, with_doubled_quotes
from scorer.tables.kinds import MAX_COLUMNS
from scorer.tables.reader import ReadOptions

MAX_TITLES = 20
MAX_NAME_LENGTH = 10_000


def split_lines(text: str) -> Iterator[str]:
    """Yield lines with their ends. Unlike `str.splitlines`, only CR and LF end a line."""
    return io.StringIO(text, newline="")


def column_names(cells: list[str]) -> list[str]:
    return [cell or f"column{number}" for number, cell in enumerate(cells, 1)]


def header_of_rows(rows: list[list[str]], expected: Sequence[str]) -> int:
    """Find the header among the first rows of a sheet, none of which is blank."""
    width = len(rows[0])
    table = Sample("", False, False, rows, [], width, len(rows))
    return find_header([table], expected)[1]


def find_header(tables: list["Sample"], expected: Sequence[str]) -> tuple["Sample", int]:
    """Prefer a row that names an expected column. Failing that, go by the likeliest shape."""
    for table in tables:
        row = table.named_header(expected)
        if row is not None:
            return table, row
    return tables[0], tables[0].shaped_header()


def could_be_names(cells: list[str]) -> bool:
    return len(cells) <= MAX_COLUMNS and max(map(len, cells)) <= MAX_NAME_LENGTH


class Sample(NamedTuple):
    """The first rows that are not blank, as one delimiter cuts them."""

    delimiter: str
    quotes: bool
    has_escapes: bool
    rows: list[list[str]]
    spans: list[tuple[int, int]]  # The lines on which each row starts and stops.
    width: int  # The width of most rows, or 1.
    agreeing: int  # How many rows have that width, if it is more than 1.

    def is_table(self, expected: Sequence[str]) -> bool:
        """Tell a .txt file of rows from one of sentences, by two signs of three."""
        header = self.named_header(expected)
        has_header = header is not None and len(self.rows[header]) > 1
        default_names = column_names([""] * self.width)
        is_named = has_header or any(name in default_names[1:] for name in expected)
        # In a sentence, a space follows a comma.
        second_cells = [row[1] for row in self.rows if len(row) > 1]
        spaced = sum(cell.startswith(" ") or not cell for cell in second_cells)
        is_tight = self.delimiter == "\t" or 2 * spaced < len(second_cells)
        return sum([is_named, self.agreeing > 0, is_tight]) >= 2

    def short_header(self, lines: list[str], expected: Sequence[str]) -> int | None:
        """Find a header that has no cell for a first column of row names, as R writes it.

        Rows with one stray delimiter each have that shape too, so R's other habits must show.
        """
        first = self.shaped_header()
        if first == 0 or len(self.rows[first - 1]) != self.width - 1:
            return None
        header, rows = self.rows[first - 1], self.rows[first:]
        rows = [row for row in rows if len(row) == self.width]
        row_names = {row[0] for row in rows}
        is_quoted = all(lines[start].startswith('"') for start, _ in self.spans[first - 1 :])
        is_header = self.named_header(expected) == first - 1 or rows[0][0].isdigit()
        has_shape = all(header) and len(row_names) == len(rows) and any(row[-1] for row in rows)
        if has_shape and is_header and (is_quoted or self.delimiter == "\t"):
            return None if self.named_header(expected) == first else first - 1
        return None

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
        so there the second row may be the header too. So may the row below one with gaps, which
        may only hold headings for groups of columns.
        """
        wanted = set(map(name_key, expected))
        candidates = [0, 1]
        if self.width > 1:
            shaped = self.shaped_header()
            candidates = list(range(shaped, -1, -1))
            if not all(self.rows[shaped][1:]):
                candidates.append(shaped + 1)
        for at in candidates:
            if at >= len(self.rows) or not could_be_names(self.rows[at]):
                continue
            if wanted.intersection(map(name_key, self.rows[at])):
                return at
        return None


def parse_sample(head: str, lines: list[str], delimiter: str, reading: ReadOptions) -> Sample:
    quotes = reading.quotes
    has_escapes = reading.backslash_escapes or (
        quotes is None and uses_backslashes(head, delimiter)
    )
    if has_escapes:
        quotes = True
        lines = list(split_lines(with_doubled_quotes("".join(lines), delimiter)))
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
        return Sample(delimiter, quotes, has_escapes, rows, spans, width, agreeing=widths[width])
    return Sample(delimiter, quotes, has_escapes, rows, spans, width=1, agreeing=0)


def _misuses_quotes(lines: list[str]) -> bool:
    """In many tab files a quote is only a character: every line is whole, and some misuse it."""
    rows = [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    # Lines of one cell at the top are titles.
    rows = list(dropwhile(lambda row: len(row) == 1 and '"' not in row[0], rows))
    if len({len(row) for row in rows}) > 1 or (rows and len(rows[0]) == 1):
        return False
    quoted = [cell for row in rows for cell in row if cell.startswith('"')]
    return not all(re.fullmatch(STANDARD_CELL, cell) for cell in quoted)

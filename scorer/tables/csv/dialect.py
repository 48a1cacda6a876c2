"""Work out a CSV file's delimiter, header and quoting from its first lines.

Those lines are parsed once with each likely delimiter, which gives a `Sample` for each. The sample
whose header names an expected column wins, or else the one with the most rows of equal width.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import NamedTuple

from scorer.errors import ScoreError, UsageError
from scorer.tables.columns import distinct_names, header_hint, name_key
from scorer.tables.extensions import FileName
from scorer.tables.kinds import MAX_COLUMNS
from scorer.tables.reader import ReadOptions

STANDARD_CELL = r'"(?:[^"]++|"")*+"'
MAX_TITLES = 20
MAX_NAME_LENGTH = 10_000

DELIMITERS = ",\t;|"
SAMPLE_LINES = 1000
R_HEADER = re.compile(r'"[^"\r\n]*"( "[^"\r\n]*")*\r?\n"\d+" ')  # R's delimiter is a space.
ONE_COLUMN = re.compile(rf'(?:(?:{STANDARD_CELL}|(?!")[^\r\n]*+)(?:[\r\n]|\Z))*+')

# Spark and R write \" for a quote inside quotes, and \\ for a backslash.
ESCAPED_CELL = r'"(?:[^"\\]++|\\.|"")*+"'
ESCAPE = re.compile(r'\\(["\\])')


def split_lines(text: str) -> Iterator[str]:
    """Yield lines with their ends. Unlike `str.splitlines`, only CR and LF end a line."""
    return io.StringIO(text, newline="")


def column_names(cells: list[str]) -> list[str]:
    return distinct_names([cell or f"column{number}" for number, cell in enumerate(cells, 1)])


def header_of_rows(rows: list[list[str]], expected: Sequence[str]) -> int:
    """Find the header among the first rows of a sheet, none of which is blank."""
    width = len(rows[0])
    table = Sample("", False, False, rows, [], width, len(rows))
    return find_header([table], expected)[1]


def find_header(tables: list["Sample"], expected: Sequence[str]) -> tuple["Sample", int]:
    """Return the first sample with a row that names an expected column, and that row.

    Failing that, return the first sample, and its first row that is not a title.
    """
    for table in tables:
        row = table.named_header(expected)
        if row is not None:
            return table, row
    return tables[0], tables[0].first_full_row()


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
        """Tell a .txt file of rows from one of sentences.

        Two of these must hold: the header names an expected column, most rows are equally wide,
        and the delimiter is mostly not followed by a space.
        """
        header = self.named_header(expected)
        has_header = header is not None and len(self.rows[header]) > 1
        default_names = column_names([""] * self.width)
        is_named = has_header or any(name in default_names[1:] for name in expected)
        # In a sentence, a space follows a comma.
        second_cells = [row[1] for row in self.rows if len(row) > 1]
        spaced = sum(cell.startswith(" ") or not cell for cell in second_cells)
        is_unspaced = self.delimiter == "\t" or 2 * spaced < len(second_cells)
        return sum([is_named, self.agreeing > 0, is_unspaced]) >= 2

    def short_header(self, lines: list[str], expected: Sequence[str]) -> int | None:
        """Find a header that has no cell for a first column of row names, as R writes it.

        Rows that each have a stray delimiter look the same, so the file must also have distinct
        row names, and be quoted or separated by tabs.
        """
        first = self.first_full_row()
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

    def first_full_row(self) -> int:
        """Skip titles: rows that are narrower than the table, or mostly empty."""
        for at, cells in enumerate(self.rows[:MAX_TITLES] if self.width > 1 else []):
            filled = any(cells[1:]) and 2 * sum(map(bool, cells)) >= min(self.width, 8)
            if len(cells) >= self.width and filled:
                return at
        return 0

    def named_header(self, expected: Sequence[str]) -> int | None:
        """Find a row that names an expected column, from the first full row upwards.

        A match further down is data, with two exceptions. In a file of one column, a title looks
        like a full row, so the second row is tried too. And a full row with gaps may hold headings
        for groups of columns, so the row below it is tried last.
        """
        wanted = set(map(name_key, expected))
        candidates = [0, 1]
        if self.width > 1:
            first_full = self.first_full_row()
            candidates = list(range(first_full, -1, -1))
            if not all(self.rows[first_full][1:]):
                candidates.append(first_full + 1)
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


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool
    has_escapes: bool  # Whether a backslash escapes a quote inside quotes.
    names: list[str]
    titles: str  # The lines above the header.
    header: str  # The header as written, with its line end. It is empty if there is none.
    sample: list[list[str]]  # The first rows.
    has_row_names: bool = False  # Whether the header lacks a cell for the first column.

    @property
    def standard_header(self) -> str:
        """The header as standard CSV has it, without its line end."""
        header = self.header.rstrip("\r\n")
        if self.has_escapes:
            header = with_doubled_quotes(header, self.delimiter)
        return self.delimiter + header if self.has_row_names else header

    @property
    def newline(self) -> str:
        return "\r\n" if self.header.endswith("\r\n") else "\n"


def sniff(
    head: str, reading: ReadOptions, expected: Sequence[str], name: FileName, source: str
) -> Dialect:
    """Describe the file that begins with `head`."""
    _check_options(reading)
    csv.field_size_limit(max(csv.field_size_limit(), len(head)))
    lines = list(islice(split_lines(head), SAMPLE_LINES))
    delimiters = reading.delimiter or name.delimiter + DELIMITERS.replace(name.delimiter, "")
    if not reading.delimiter and R_HEADER.match(head):
        delimiters = " " + delimiters
    tables = [parse_sample(head, lines, delimiter, reading) for delimiter in delimiters]
    tables.sort(key=lambda table: -table.agreeing)
    has_header = reading.header
    if name.kind == ".txt" and not reading.delimiter:
        tables = [table for table in tables if table.is_table(expected)]
    if not tables:
        table, has_header = _plain_lines(lines, reading, expected)
        tables = [table]
    table, first = find_header(tables, expected) if has_header else (tables[0], 0)
    marks = table.delimiter, table.quotes, table.has_escapes
    if not table.rows:
        return Dialect(*marks, [], "", "", [])

    short_header = table.short_header(lines, expected) if has_header else None
    if short_header is not None:
        first = short_header
    cells = table.rows[first]
    if len(cells) > MAX_COLUMNS:
        raise ScoreError(
            f"{source} has {len(cells):,} columns, over the limit of {MAX_COLUMNS:,}; "
            "name the right --delimiter, or save fewer columns."
        )
    if not has_header:
        # With no header there are no titles, so blank lines at the top count like any others.
        return Dialect(*marks, column_names([""] * len(cells)), "", "", table.rows)
    if not could_be_names(cells):
        raise ScoreError(
            f"{source} has a column name over the limit of {MAX_NAME_LENGTH:,} characters; "
            "pass --no-header if its first line is a row of data."
        )
    has_row_names = short_header is not None
    names = column_names(["", *cells] if has_row_names else cells)
    start, stop = table.spans[first]
    titles = "".join(lines[:start])
    header = "".join(lines[start:stop])
    return Dialect(*marks, names, titles, header, table.rows[first + 1 :], has_row_names)


def _check_options(reading: ReadOptions) -> None:
    delimiter = reading.delimiter
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise UsageError(f"--delimiter takes one ASCII character, not {delimiter!r}.")
    if reading.backslash_escapes and reading.quotes is False:
        raise UsageError("--backslash-escapes applies inside quotes; leave out --no-quotes.")


def _plain_lines(
    lines: list[str], reading: ReadOptions, expected: Sequence[str]
) -> tuple[Sample, bool]:
    """Read each line as one text, and tell whether the first is a header.

    Only a file with a header can be CSV of one column, in which quotes enclose texts.
    """
    filled = [at for at, line in enumerate(lines) if line.strip()]
    rows = [[lines[at].rstrip("\r\n")] for at in filled]
    spans = [(at, at + 1) for at in filled]
    table = Sample(",", False, False, rows, spans, width=1, agreeing=0)
    has_header = False
    if reading.header and rows:
        unquoted = table._replace(rows=[[row[0].strip('"')] for row in rows[:2]])
        is_named = unquoted.named_header(expected) is not None
        has_header = is_named or not header_hint(rows[0])
    quotes = reading.quotes
    if quotes is None:
        quotes = reading.backslash_escapes or (has_header and _is_one_column(lines))
    if quotes:
        # Text holds no NUL, so with that as the delimiter no line is split.
        table = parse_sample("", lines, "\0", replace(reading, quotes=True))._replace(delimiter=",")
    return table, has_header


def _is_one_column(lines: list[str]) -> bool:
    """Tell whether lines use quotes as CSV does. A CSV writer encloses a text that holds one."""
    text = "".join(lines)
    has_only_bare_quotes = '"' in text and not any(line.startswith('"') for line in lines)
    return bool(ONE_COLUMN.fullmatch(text)) and not has_only_bare_quotes


def uses_backslashes(head: str, delimiter: str) -> bool:
    """Tell whether a file's first lines are well formed only if backslashes are escapes."""
    if '\\"' not in head:
        return False
    escaped_end = _well_formed_end(head, delimiter, ESCAPED_CELL)
    rest = head[escaped_end:]
    # The head may stop inside a cell of several lines.
    is_whole = not rest or (rest[0] == '"' and not re.match(ESCAPED_CELL, rest, re.DOTALL))
    return is_whole and escaped_end > _well_formed_end(head, delimiter, STANDARD_CELL)


def with_doubled_quotes(rows: str, delimiter: str) -> str:
    """Rewrite rows as standard CSV. Outside quotes, a backslash is an ordinary character."""
    if "\\" not in rows:
        return rows
    quoted_cell = rf"(?s)(?<![^{re.escape(delimiter)}\r\n]){ESCAPED_CELL}"
    return re.sub(quoted_cell, lambda cell: ESCAPE.sub(_unescaped, cell[0]), rows)


def _unescaped(escape: re.Match[str]) -> str:
    return '""' if escape[1] == '"' else "\\"


def _well_formed_end(head: str, delimiter: str, quoted_cell: str) -> int:
    ends = re.escape(delimiter) + r"\r\n"
    cells = re.match(rf'(?:(?:{quoted_cell}|[^"{ends}]*+)(?:[{ends}]|\Z))*+', head, re.DOTALL)
    return cells.end() if cells else 0

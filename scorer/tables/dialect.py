"""Work out a CSV file's delimiter, header and quoting from its first lines."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from scorer.columns import name_key
from scorer.errors import UsageError
from scorer.tables.reader import Reading

DELIMITERS = ",\t;|"
MAX_TITLE_LINES = 20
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


def sniff(head: str, reading: Reading, expected: Sequence[str], usual: str) -> Dialect:
    """Describe the file that begins with `head`. `usual` is its extension's delimiter."""
    if reading.delimiter is not None and (
        len(reading.delimiter.encode()) != 1 or reading.delimiter in '"\r\n'
    ):
        raise UsageError(f"--delimiter takes one ASCII character, not {reading.delimiter!r}.")
    lines = LINE.findall(head)[:SAMPLE_LINES]
    delimiters = reading.delimiter or usual + DELIMITERS.replace(usual, "")
    first, delimiter = (reading.header and _named_header(lines, delimiters, expected)) or _by_shape(
        lines, delimiters, reading.header
    )
    body = lines[first:]
    quotes = _has_quoting(body, delimiter) if reading.quotes is None else reading.quotes
    rows, header_lines = _parse(body, delimiter, quotes)
    names = rows[0] if rows else []
    titles = "".join(lines[:first])
    if not reading.header:
        numbered = [f"column{at + 1}" for at in range(len(names))]
        return Dialect(delimiter, quotes, numbered, titles, "", rows)
    names = [name or f"column{at + 1}" for at, name in enumerate(names)]
    return Dialect(delimiter, quotes, names, titles, "".join(body[:header_lines]), rows[1:])


def _parse(lines: list[str], delimiter: str, quotes: bool = True) -> tuple[list[list[str]], int]:
    """Return the rows that are not blank, and how many lines the first one takes."""
    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting)  # type: ignore[arg-type]
    rows, first_lines = [], 0
    try:
        for row in reader:
            first_lines = first_lines or reader.line_num
            if any(map(str.strip, row)):
                rows.append(row)
    except csv.Error:  # a cell over the module's limit ends the sample
        pass
    return rows, first_lines


def _cells(line: str, delimiter: str) -> list[str]:
    return next(iter(_parse([line[: csv.field_size_limit()]], delimiter)[0]), [])


def _named_header(
    lines: list[str], delimiters: str, expected: Sequence[str]
) -> tuple[int, str] | None:
    """Find the first line that names an expected column, and the delimiter that shows it."""
    wanted = set(map(name_key, expected))
    first, delimiter = _by_shape(lines, delimiters, True)
    width = len(_cells(lines[first], delimiter)) if lines else 0
    for number, line in enumerate(lines[:MAX_TITLE_LINES]):
        for candidate in dict.fromkeys(delimiter + delimiters):
            cells = _cells(line, candidate)
            # Below a row that could be the header, a match is a cell that happens to say so.
            possible = number <= first or (width > 1 and len(cells) > width)
            if possible and wanted.intersection(map(name_key, cells)):
                return number, candidate
    return None


def _by_shape(lines: list[str], delimiters: str, header: bool) -> tuple[int, str]:
    """Take the delimiter that gives the most rows one width, and skip titles above the table."""

    def shape(delimiter: str) -> tuple[int, int]:
        widths = [len(row) for row in _parse(lines, delimiter, delimiter != "\t")[0]]
        width = max(dict.fromkeys(widths), key=widths.count, default=1)
        agreeing = widths.count(width)
        return (agreeing, width) if width > 1 and 2 * agreeing > len(widths) else (0, 1)

    shapes = {delimiter: shape(delimiter) for delimiter in delimiters}
    delimiter = max(shapes, key=lambda d: shapes[d][0])
    width = shapes[delimiter][1]
    filled = [
        (number, cells)
        for number, line in enumerate(lines[:MAX_TITLE_LINES])
        if (cells := _cells(line, delimiter))
    ]
    for number, cells in filled if header and width > 1 else []:
        title = not any(cells[1:]) or 2 * sum(map(bool, cells)) < min(width, 8)
        if len(cells) >= width and not title:
            return number, delimiter
    return filled[0][0] if filled else 0, delimiter


def _has_quoting(lines: list[str], delimiter: str) -> bool:
    """In many tab files a quote is only a character: every line is whole, and some misuse it."""
    if delimiter != "\t":
        return True
    rows = [line.rstrip("\r\n").split("\t") for line in lines[:-1] or lines if line.strip()]
    if len({len(row) for row in rows}) > 1:
        return True
    quoted = [cell for row in rows for cell in row if cell.startswith('"')]
    return all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in quoted)

"""Work out a CSV file's delimiter, header and quoting from its first lines."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from scorer.errors import ScoreError, UsageError
from scorer.tables.columns import header_hint
from scorer.tables.csv.escapes import STANDARD_CELL, with_doubled_quotes
from scorer.tables.csv.sample import (
    MAX_NAME_LENGTH,
    Sample,
    column_names,
    could_be_names,
    find_header,
    parse_sample,
    split_lines,
)
from scorer.tables.extensions import FileName
from scorer.tables.kinds import MAX_COLUMNS
from scorer.tables.reader import ReadOptions

DELIMITERS = ",\t;|"
SAMPLE_LINES = 1000
R_HEADER = re.compile(r'"[^"\r\n]*"( "[^"\r\n]*")*\r?\n"\d+" ')  # R's delimiter is a space.
ONE_COLUMN = re.compile(rf'(?:(?:{STANDARD_CELL}|(?!")[^\r\n]*+)(?:[\r\n]|\Z))*+')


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
        # Nothing stands above the rows, so blank lines at the top are judged like any others.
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

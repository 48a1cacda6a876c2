"""Load the cells of a workbook's sheets.

Calamine parses them. The XML is searched first, for what calamine would get wrong:

- It holds every cell of the rectangle that a sheet uses, and a copy of a shared string for each
  cell that has it, so a small file could fill the memory.
- It reads a formula that was never calculated as an empty cell, or as 0.
- It reads a date before 1900 as a time of day, and panics at a huge number in a date's format.
"""

import datetime
import io
import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, first_sentence, listing
from scorer.storage.places import Place
from scorer.tables import archive
from scorer.tables.xlsx.measuring import measure_sheet

Position: TypeAlias = tuple[int, int]  # A row and a column, counted from 0.

MAX_CELLS = 20_000_000
REMEDY = "save it as CSV"
# These stand in the rows beside the values. An empty cell is "".
ERROR = object()
UNCALCULATED = object()

SHARED_STRING_END = re.compile(rb"</(?:\w+:)?si>")
REFERENCE = re.compile(rb' r="([A-Z]+)(\d+)"')
CELL_START = rb"<(?:\w+:)?c(?P<attributes> [^<>]*)>\s*"
FORMULA_TAG = re.compile(rb"f[>/ ](?<=[<:]f.)")  # Starting at the f makes the search quick.
FORMULA = rb"<(?:\w+:)?f\b[^<>]*?(?:/>|>[^<]*</(?:\w+:)?f>)\s*"
FORMULA_CELL = re.compile(CELL_START + FORMULA + rb"(?:<(?:\w+:)?v>(?P<value>[^<]*))?")
# Excel's dates are numbers of days from 0 to under 3 million.
ODD_NUMBER = rb"(?:-\d|\d{8}|\d(?:\.\d*)?[eE]\+?\d)[\d.eE+-]*"
ODD_VALUE = re.compile(rb"v>%s<" % ODD_NUMBER)
ODD_CELL = re.compile(CELL_START + rb"(?:%s)?<(?:\w+:)?v>(?P<value>%s)<" % (FORMULA, ODD_NUMBER))
IS_NOT_A_NUMBER = re.compile(rb' t="[^n]')
SAFE_DAY = 61  # It is the first day after 29 February 1900, which only Excel has.


class Sheet(NamedTuple):
    title: str
    rows: list[list[Any]]  # They start at A1, and are equally long.
    merged_ranges: list[tuple[Position, Position]]  # The first and last position of each.


def load_sheets(path: Place, content: bytes, title: str | None) -> Iterator[Sheet]:
    """Yield the worksheet with this title, or without a title each one that is visible."""
    calamine = _import_calamine(path)
    with (
        archive.opened_zip(path, pa.BufferReader(content)) as book,
        _explaining_errors(path, calamine),
    ):
        xml_parts = [part for part in book.infolist() if part.filename.endswith((".xml", ".rels"))]
        if sum(part.file_size for part in xml_parts) > archive.MAX_WHOLE_BYTES:
            raise archive.too_large(path, "a workbook", REMEDY)
        with ThreadPoolExecutor(1) as pool:  # Calamine parses the shared strings without the GIL.
            opening = pool.submit(calamine.CalamineWorkbook.from_filelike, io.BytesIO(content))
            string_sizes = _shared_string_sizes(book)
        parsed = opening.result()
        parts, recalculates = _read_index(book)

        def load(title: str) -> Sheet:
            xml = _read_part(book, parts[title])
            _check_limits(path, xml, string_sizes)
            uncalculated = _uncalculated_formulas(xml, recalculates)
            has_errors = b' t="e"' in xml
            has_merges = b"mergeCell" in xml  # Calamine parses the sheet again to find them.
            xml, odd_numbers = _replace_odd_numbers(xml)
            source = parsed
            if odd_numbers:
                rewritten = _with_part(book, parts[title], xml)
                source = calamine.CalamineWorkbook.from_filelike(rewritten)
            del xml  # The cells need the memory.
            cells = source.get_sheet_by_name(title, load_merged_cells=has_merges)
            rows = cells.to_python(skip_empty_area=False, preserve_errors=True)
            for (at, column), number in odd_numbers.items():
                rows[at][column] = _restore_number(number, rows[at][column])
            if has_errors:
                rows = [
                    [ERROR if type(cell) is calamine.CellError else cell for cell in row]
                    for row in rows
                ]
            _mark_uncalculated(rows, uncalculated)
            return Sheet(title, rows, cells.merged_cell_ranges if has_merges else [])

        yield from map(load, _choose_titles(path, parsed, title, calamine))


def _import_calamine(path: Place) -> Any:
    try:
        import python_calamine
    except ModuleNotFoundError:
        raise ScoreError(
            f"{path} is a workbook, which needs python-calamine; in score's folder, run: "
            "pip install '.[xlsx]'"
        ) from None
    return python_calamine


@contextmanager
def _explaining_errors(path: Place, calamine: Any) -> Iterator[None]:
    faults = (
        calamine.CalamineError,
        ElementTree.ParseError,
        LookupError,
        ValueError,
        OverflowError,
    )
    try:
        yield
    except BaseException as error:
        is_panic = type(error).__name__ == "PanicException"  # Rust's class cannot be imported.
        if not (is_panic or isinstance(error, faults)):
            raise
        raise ScoreError(
            f"{path} cannot be read as a workbook ({first_sentence(error)}); "
            "save it again from Excel."
        ) from error


def _choose_titles(path: Place, parsed: Any, title: str | None, calamine: Any) -> list[str]:
    sheets = [s for s in parsed.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
    if title is None:
        return [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
    titles = [sheet.name for sheet in sheets]
    # Excel ignores the case of a title.
    found = [title] if title in titles else [t for t in titles if t.casefold() == title.casefold()]
    if not found:
        raise ScoreError(
            f"{path} has no sheet {title!r}; choose from {listing(titles)} with --sheet."
        )
    return found


def _read_part(book: ZipFile, name: str) -> bytes:
    """Read no more than the zip declares. Part names ignore case."""
    part = {part.filename.lower(): part for part in book.infolist()}[name.lower()]
    with book.open(part) as stream:
        return stream.read(min(part.file_size, archive.MAX_WHOLE_BYTES))


def _with_part(book: ZipFile, name: str, xml: bytes) -> io.BytesIO:
    """Return a copy of the workbook's XML parts, with one of them replaced."""
    content = io.BytesIO()
    with ZipFile(content, "w") as copy:
        for part in book.namelist():
            if part.lower() == name.lower():
                copy.writestr(part, xml)
            elif part.endswith((".xml", ".rels")):
                copy.writestr(part, _read_part(book, part))
    content.seek(0)
    return content


def _read_index(book: ZipFile) -> tuple[dict[str, str], bool]:
    """Return each sheet's part by its title, and whether formulas are calculated on opening."""
    links = ElementTree.fromstring(_read_part(book, "xl/_rels/workbook.xml.rels"))
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    index = ElementTree.fromstring(_read_part(book, "xl/workbook.xml"))
    parts = {}
    for sheet in index.iterfind("{*}sheets/{*}sheet"):
        for attribute, link in sheet.items():
            if attribute.endswith("}id") and link in targets:
                target = posixpath.normpath(posixpath.join("/xl", targets[link]))
                parts[sheet.attrib["name"]] = target.lstrip("/")
    flags = [settings.get("fullCalcOnLoad") for settings in index.iterfind("{*}calcPr")]
    return parts, "1" in flags or "true" in flags


def _shared_string_sizes(book: ZipFile) -> Array:
    parts = [name for name in book.namelist() if name.lower().endswith("sharedstrings.xml")]
    xml = _read_part(book, parts[0]) if parts else b""
    ends = np.fromiter(map(re.Match.end, SHARED_STRING_END.finditer(xml)), np.int64)
    return np.diff(ends, prepend=0)


def _check_limits(path: Place, xml: bytes, string_sizes: Array) -> None:
    rows, columns, shared_bytes = measure_sheet(xml, string_sizes)
    if rows * columns > MAX_CELLS:
        raise ScoreError(
            f"{path} has a sheet of {rows:,} rows by {columns:,} columns, over the limit of "
            f"{MAX_CELLS:,} cells; clear any stray cell far from the table, or {REMEDY}."
        )
    if shared_bytes > archive.MAX_WHOLE_BYTES:
        raise archive.too_large(path, "a workbook", REMEDY)


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters[:10]:
        number = 26 * number + letter - ord("A") + 1
    return number


def _position(attributes: bytes) -> Position | None:
    """Return None for a cell that leaves out its reference."""
    reference = REFERENCE.search(attributes)
    if not reference:
        return None
    return int(reference[2]) - 1, _column_number(reference[1]) - 1


def _replace_odd_numbers(xml: bytes) -> tuple[bytes, dict[Position, float]]:
    """Put `SAFE_DAY` in place of each formatted number that is outside the range of dates.

    The type that calamine then gives the cell shows whether its format is that of a date.
    """
    numbers = {}

    def replace(cell: re.Match[bytes]) -> bytes:
        attributes = cell["attributes"]
        is_formatted = b' s="' in attributes and b' s="0"' not in attributes
        position = _position(attributes) if is_formatted else None
        if position is None or IS_NOT_A_NUMBER.search(attributes):
            return cell[0]
        numbers[position] = float(cell["value"])
        return b"%s%d<" % (xml[cell.start() : cell.start("value")], SAFE_DAY)

    if ODD_VALUE.search(xml):  # This search is much quicker than the one for whole cells.
        return ODD_CELL.sub(replace, xml), numbers
    return xml, numbers


def _restore_number(number: float, safe_value: Any) -> Any:
    """Give a number the type that `SAFE_DAY` got in its cell, if that type can hold it."""
    if not isinstance(safe_value, datetime.date | datetime.timedelta):
        return number
    try:
        duration = datetime.timedelta(milliseconds=round(number * 86_400_000))
        # Less than a day below zero is a negative time, such as a shortfall of working hours.
        if isinstance(safe_value, datetime.timedelta) or -1 < number < 0:
            return duration
        safe_day = datetime.datetime.combine(safe_value, datetime.time())
        moment = safe_day - datetime.timedelta(days=SAFE_DAY) + duration
    except OverflowError:
        return number
    return moment if moment.time() != datetime.time() else moment.date()


def _uncalculated_formulas(xml: bytes, recalculates: bool) -> list[Position]:
    """Find the formulas that a library wrote and that no spreadsheet has calculated since.

    openpyxl saves them with no value. XlsxWriter saves 0 for all of them, and asks for the
    workbook to be calculated when it is opened.
    """
    empty, zeros, has_results = [], [], False
    for cell in FORMULA_CELL.finditer(xml) if FORMULA_TAG.search(xml) else ():
        is_text = b' t="str"' in cell["attributes"] or b' t="inlineStr"' in cell["attributes"]
        if cell["value"] == b"0":
            zeros.append(cell["attributes"])
        elif cell["value"] or is_text:
            has_results = True
        else:
            empty.append(cell["attributes"])
    uncalculated = empty + zeros if recalculates and not has_results else empty
    return [position for position in map(_position, uncalculated) if position]


def _mark_uncalculated(rows: list[list[Any]], positions: list[Position]) -> None:
    if not positions:
        return
    # Calamine's rectangle ends at the last cell that has a value.
    height = max(row for row, _ in positions) + 1
    width = max(column for _, column in positions) + 1
    width = max(width, len(rows[0]) if rows else 0)
    rows += [[] for _ in range(height - len(rows))]
    for cells in rows:
        cells += [""] * (width - len(cells))
    for row, column in positions:
        rows[row][column] = UNCALCULATED

"""Write an Excel workbook, in which text is always text and never a formula.

XlsxWriter makes an empty workbook, and the XML of the rows is put into its sheet. That XML is built
a column at a time, since XlsxWriter would take a call for each cell.
"""

import io
import re
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
from xlsxwriter.utility import xl_col_to_name, xl_range

from scorer.compute.arrays import from_strings, to_arrow
from scorer.compute.slicing import text_sizes
from scorer.errors import ScoreError
from scorer.storage.appending import Appender
from scorer.tables.cells import plain_values, typed_texts
from scorer.tables.reader import Batch
from scorer.tables.strings import concatenate, joined_bytes, literal
from scorer.tables.writer import OutputSchema, Writer

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
OTHERWISE = "write CSV or Parquet instead"
SHEET = "xl/worksheets/sheet1.xml"
MAX_DIGITS = 15  # Excel would round a whole number with more.
ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Excel writes a character that XML lacks as _x0001_, so a text that looks like that is escaped too.
FORBIDDEN = "[\\x00-\\x08\\x0b-\\x1f\ufffe\uffff]"
CODE = "x[0-9a-fA-F]{4}"
TO_ESCAPE = re.compile(f"{FORBIDDEN}|_(?={CODE}(?:_|{FORBIDDEN}))")

# A cell's style is its format's place in this list, counted from 1.
TIME_FORMATS = DATE, DATE_TIME, UTC_TIME, TIME, DURATION = (
    "yyyy-mm-dd",
    "yyyy-mm-dd hh:mm:ss",
    'yyyy-mm-dd hh:mm:ss "UTC"',
    "hh:mm:ss",
    "[h]:mm:ss",
)
UNITS_IN_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
# Excel numbers its days. These are 1970-01-01, 1900-03-01 and 10000-01-01.
UNIX_EPOCH, FIRST_DAY, END_OF_DAYS = 25_569, 61, 2_958_466


class EncodedColumn(NamedTuple):
    contents: pa.Array  # Each cell's XML, from after its reference.
    too_long: list[int]  # The rows of the batch that no cell can hold.


class WorkbookWriter(Writer):
    def __init__(self, file: Appender, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        self.needs = layout.kept()
        self._typed_cells = layout.reader.copyable.typed_cells
        self._names = self.needs.names + layout.results.names
        if len(self._names) > MAX_COLUMNS:
            raise ScoreError(f"Excel holds {MAX_COLUMNS:,} columns; use --keep, or {OTHERWISE}.")
        # The sheet starts with its size, so its rows wait here until that is known.
        self._xml = tempfile.TemporaryFile()  # noqa: SIM115
        self._rows = 0
        header = [pa.chunked_array([from_strings([name])]) for name in self._names]
        self.write(list(map(_encode_column, header, self._names)))

    def encode(self, batch: Batch, results: pa.Table) -> list[EncodedColumn]:
        columns = [*(batch.table[name] for name in self.needs.names), *results.columns]
        encoded = list(map(_encode_column, columns, self._names))
        for at, name in enumerate(self.needs.names):
            if typed := self._typed_cells.get(name):
                cells = list(map(typed.get, columns[at].to_pylist()))
                encoded[at] = _with_typed_cells(encoded[at], cells, name)
        return encoded

    def write(self, encoded: list[EncodedColumn]) -> None:
        rows = len(encoded[0].contents)
        if self._rows + rows > MAX_ROWS:
            raise ScoreError(f"Excel holds {MAX_ROWS - 1:,} rows below a header; {OTHERWISE}.")
        for name, column in zip(self._names, encoded, strict=True):
            if column.too_long:
                raise ScoreError(
                    f"Row {self._rows + column.too_long[0]:,} of {name!r} is over Excel's "
                    f"{MAX_CHARACTERS:,} characters for a cell; leave the column out with --keep, "
                    f"or {OTHERWISE}."
                )
        self._xml.write(_rows_xml([column.contents for column in encoded], self._rows + 1))
        self._rows += rows

    def finish(self) -> None:
        with (
            self._xml,
            _empty_workbook(self.needs) as empty,
            ZipFile(self.file.file, "w", ZIP_DEFLATED, compresslevel=1) as book,
        ):
            for name in empty.namelist():
                if name == SHEET:
                    self._add_sheet(book, empty.read(name))
                else:
                    book.writestr(name, empty.read(name))

    def abandon(self) -> None:
        self._xml.close()

    def _add_sheet(self, book: ZipFile, empty_sheet: bytes) -> None:
        before, after = re.split(rb"<sheetData>.*</sheetData>", empty_sheet)
        extent = xl_range(0, 0, self._rows - 1, len(self._names) - 1)
        before = re.sub(rb'(?<=<dimension ref=")[^"]*', extent.encode(), before)
        # Some spreadsheets cannot open a ZIP64 file, so only a sheet near the limit gets one.
        is_huge = self._xml.tell() > 0.9 * ZIP64_LIMIT
        self._xml.seek(0)
        with book.open(SHEET, "w", force_zip64=is_huge) as sheet:
            sheet.write(before + b"<sheetData>")
            shutil.copyfileobj(self._xml, sheet)
            sheet.write(b"</sheetData>" + after)


def _empty_workbook(kept: pa.Schema) -> ZipFile:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet("scored")
        sheet.freeze_panes(1, 0)
        # XlsxWriter saves only the styles that cells use, and numbers them in the cells' order.
        for row, number_format in enumerate(TIME_FORMATS):
            sheet.write_blank(row, 0, None, book.add_format({"num_format": number_format}))
        for at, field in enumerate(kept):
            # Excel shows #### for a date that is wider than its column.
            if shown_as := _time_format(field.type):
                sheet.set_column(at, at, len(shown_as) + 2)
    return ZipFile(content)


def _with_typed_cells(texts: EncodedColumn, cells: list[Any], name: str) -> EncodedColumn:
    """Put back the cells that were read as text only because of the others in their column."""
    contents = texts.contents
    for kind in set(map(type, cells)) - {type(None)}:
        values = pa.array([cell if type(cell) is kind else None for cell in cells])
        typed = _encode_column(pa.chunked_array([values]), name).contents
        contents = pc.if_else(values.is_valid(), typed, contents)
    return texts._replace(contents=contents)


def _encode_column(column: pa.ChunkedArray, name: str) -> EncodedColumn:
    kind, texts = typed_texts(column, name)
    # Excel counts UTF-16 code units, of which a text has no more than it has bytes.
    long_rows = np.flatnonzero(text_sizes(texts) > MAX_CHARACTERS).tolist()
    too_long = [
        row for row in long_rows if len(texts[row].as_py().encode("utf-16-le")) > 2 * MAX_CHARACTERS
    ]
    if pa.types.is_boolean(kind):
        digits = pc.if_else(pc.equal(texts, literal("true")), literal("1"), literal("0"))
        contents = concatenate(' t="b"><v>', digits, "</v></c>")
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        contents = _number_cells(kind, texts)
    elif number_format := _time_format(kind):
        contents = _time_cells(plain_values(column), texts, number_format)
    else:
        contents = _text_cells(texts)
    return EncodedColumn(pc.if_else(texts.is_valid(), contents, literal("/>")), too_long)


def _number_cells(kind: pa.DataType, texts: pa.Array) -> pa.Array:
    inexact = rf"\d{{{MAX_DIGITS + 1}}}" if pa.types.is_integer(kind) else "nan|inf"
    is_text = pc.match_substring_regex(texts, inexact)
    contents = concatenate("><v>", texts, "</v></c>")
    return pc.if_else(is_text, _text_cells(texts), contents) if is_text.true_count else contents


def _time_format(kind: pa.DataType) -> str | None:
    """Excel has no time zones, so a time in any zone but UTC stays text, with its offset."""
    if pa.types.is_timestamp(kind):
        return {None: DATE_TIME, "UTC": UTC_TIME, "+00:00": UTC_TIME}.get(kind.tz)
    if pa.types.is_date(kind):
        return DATE
    if pa.types.is_time(kind):
        return TIME
    return DURATION if pa.types.is_duration(kind) else None


def _time_cells(values: pa.Array, texts: pa.Array, number_format: str) -> pa.Array:
    """Write times as numbers of days. Those that Excel cannot hold are written as text."""
    if number_format == DATE:
        values = values.cast(pa.timestamp("ms"))
    integers = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    zero = to_arrow(np.zeros(1, np.int64))[0]
    counts = np.from_dlpack(pc.coalesce(integers.cast(pa.int64()), zero))
    per_day = UNITS_IN_A_DAY[values.type.unit]
    whole_days, rest = np.divmod(counts, per_day)
    fits = np.abs(whole_days) < END_OF_DAYS
    if pa.types.is_timestamp(values.type):
        whole_days += UNIX_EPOCH
        fits = (whole_days >= FIRST_DAY) & (whole_days < END_OF_DAYS)
        if values.type.unit == "ns":  # A float of that many days is exact to a microsecond.
            fits &= counts % 1000 == 0
    days = to_arrow(whole_days + rest / per_day).cast(pa.large_string())
    style = TIME_FORMATS.index(number_format) + 1
    contents = concatenate(f' s="{style}"><v>', days, "</v></c>")
    if fits.all():
        return contents
    is_number = to_arrow(fits.astype(np.int8)).cast(pa.bool_())
    return pc.if_else(is_number, contents, _text_cells(texts))


def _text_cells(texts: pa.Array) -> pa.Array:
    """Such a cell is text whatever it holds, and never a formula."""
    if pc.match_substring_regex(texts, f"{FORBIDDEN}|_{CODE}_").true_count:
        texts = from_strings([TO_ESCAPE.sub(_escape, text or "") for text in texts.to_pylist()])
    for character, entity in ENTITIES.items():
        texts = pc.replace_substring(texts, character, entity)
    return concatenate(' t="inlineStr"><is><t xml:space="preserve">', texts, "</t></is></c>")


def _escape(found: re.Match[str]) -> str:
    return f"_x{ord(found[0]):04X}_"


def _rows_xml(columns: Sequence[pa.Array], first_row: int) -> pa.Buffer:
    """Join columns of cells into rows. A sheet's rows count from 1."""
    numbers = to_arrow(first_row + np.arange(len(columns[0]))).cast(pa.large_string())
    parts = ['<row r="', numbers, '">']
    for at, contents in enumerate(columns):
        parts += [f'<c r="{xl_col_to_name(at)}', numbers, '"', contents]
    return joined_bytes(*parts, "</row>")

"""Excel output, in which text is always text and never a formula."""

import io
import shutil
import tempfile
from typing import BinaryIO, NamedTuple
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa
import xlsxwriter
from xlsxwriter.utility import xl_range

from scorer.compute.arrays import from_strings
from scorer.compute.slicing import text_sizes
from scorer.errors import ScoreError
from scorer.tables.cells import typed_texts
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer
from scorer.tables.xlsx.sheet import cell_contents, rows_xml

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
OTHERWISE = "write CSV or Parquet instead"
SHEET = "xl/worksheets/sheet1.xml"


class _Column(NamedTuple):
    contents: pa.Array
    too_long: list[int]  # The rows of the batch that no cell can hold.


class WorkbookWriter(Writer):
    """XlsxWriter makes an empty workbook, and the rows are put into its sheet."""

    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        self.needs = layout.kept()
        self._names = self.needs.names + layout.results.names
        if len(self._names) > MAX_COLUMNS:
            raise ScoreError(f"Excel holds {MAX_COLUMNS:,} columns; use --keep, or {OTHERWISE}.")
        # The sheet starts with its size, so its rows wait here until that is known.
        self._xml = tempfile.TemporaryFile()  # noqa: SIM115
        self._rows = 0
        header = [pa.chunked_array([from_strings([name])]) for name in self._names]
        self.write(list(map(_encode_column, header, self._names)))

    def encode(self, batch: Batch, results: pa.Table) -> list[_Column]:
        columns = [*batch.table.select(self.needs.names).columns, *results.columns]
        return list(map(_encode_column, columns, self._names))

    def write(self, encoded: list[_Column]) -> None:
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
        self._xml.write(rows_xml([column.contents for column in encoded], self._rows + 1))
        self._rows += rows

    def finish(self) -> None:
        with (
            self._xml,
            _empty_workbook() as empty,
            ZipFile(self.file, "w", ZIP_DEFLATED, compresslevel=1) as book,
        ):
            for name in empty.namelist():
                if name == SHEET:
                    self._add_sheet(book, empty.read(name))
                else:
                    book.writestr(name, empty.read(name))

    def abandon(self) -> None:
        self._xml.close()

    def _add_sheet(self, book: ZipFile, empty_sheet: bytes) -> None:
        before, after = empty_sheet.split(b"<sheetData/>")
        extent = xl_range(0, 0, self._rows - 1, len(self._names) - 1)
        before = before.replace(b'<dimension ref="A1"', f'<dimension ref="{extent}"'.encode())
        # Some spreadsheets cannot open a ZIP64 file, so only a sheet near the limit gets one.
        is_huge = self._xml.tell() > 0.9 * ZIP64_LIMIT
        self._xml.seek(0)
        with book.open(SHEET, "w", force_zip64=is_huge) as sheet:
            sheet.write(before + b"<sheetData>")
            shutil.copyfileobj(self._xml, sheet)
            sheet.write(b"</sheetData>" + after)


def _empty_workbook() -> ZipFile:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        book.add_worksheet("scored").freeze_panes(1, 0)
    return ZipFile(content)


def _encode_column(column: pa.ChunkedArray, name: str) -> _Column:
    kind, texts = typed_texts(column, name)
    # Excel counts UTF-16 code units, of which a text has no more than it has bytes.
    long_rows = np.flatnonzero(text_sizes(texts) > MAX_CHARACTERS).tolist()
    too_long = [
        row for row in long_rows if len(texts[row].as_py().encode("utf-16-le")) > 2 * MAX_CHARACTERS
    ]
    return _Column(cell_contents(kind, texts), too_long)

"""Excel output, in which text is always text and never a formula."""

import math
import tempfile
from typing import Any, BinaryIO

import pyarrow as pa
import xlsxwriter

from scorer.errors import ScoreError
from scorer.tables.cells import plain_values
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer

MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
MAX_EXACT = 10**15  # Excel keeps 15 digits.
OTHERWISE = "write CSV or Parquet instead"


class WorkbookWriter(Writer):
    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        self.needs = layout.kept()
        self._names = self.needs.names + layout.results.names
        if len(self._names) > MAX_COLUMNS:
            raise ScoreError(f"Excel holds {MAX_COLUMNS:,} columns; use --keep, or {OTHERWISE}.")
        self._scratch = tempfile.TemporaryDirectory()
        settings = {"constant_memory": True, "tmpdir": self._scratch.name, "use_zip64": True}
        self._book = xlsxwriter.Workbook(file, settings)
        self._sheet = self._book.add_worksheet("scored")
        self._row = 0
        self._sheet.freeze_panes(1, 0)
        self.write([[name] for name in self._names])

    def encode(self, batch: Batch, results: pa.Table) -> list[list[Any]]:
        columns = [*batch.table.select(self.needs.names).columns, *results.columns]
        return list(map(plain_values, columns, self._names))

    def write(self, encoded: list[list[Any]]) -> None:
        if self._row + len(encoded[0]) > MAX_ROWS:
            raise ScoreError(f"Excel holds {MAX_ROWS - 1:,} rows below a header; {OTHERWISE}.")
        for values in zip(*encoded, strict=True):
            for column, value in enumerate(values):
                if isinstance(value, bool):
                    self._sheet.write_boolean(self._row, column, value)
                elif isinstance(value, int | float) and _is_exact(value):
                    self._sheet.write_number(self._row, column, value)
                elif value is not None:
                    self._write_text(column, str(value))
            self._row += 1

    def _write_text(self, column: int, text: str) -> None:
        if len(text.encode("utf-16-le")) > 2 * MAX_CHARACTERS:
            raise ScoreError(
                f"Row {self._row:,} of {self._names[column]!r} is over Excel's {MAX_CHARACTERS:,} "
                f"characters for a cell; leave the column out with --keep, or {OTHERWISE}."
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would take such a text for markup if it came in one piece.
            self._sheet.write_rich_string(self._row, column, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(self._row, column, text)

    def finish(self) -> None:
        try:
            self._book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
        self._scratch.cleanup()

    def abandon(self) -> None:
        self._sheet.row_data_fh.close()
        self._scratch.cleanup()


def _is_exact(number: float) -> bool:
    return abs(number) < MAX_EXACT if isinstance(number, int) else math.isfinite(number)

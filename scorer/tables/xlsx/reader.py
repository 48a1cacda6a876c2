"""Read the table in an Excel workbook, through calamine."""

import datetime
import io
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import from_strings, to_arrow
from scorer.compute.slicing import even_runs, text_sizes
from scorer.errors import ScoreError, first_sentence, listing
from scorer.storage.places import Place
from scorer.tables import archive
from scorer.tables.columns import matching
from scorer.tables.csv.dialect import SAMPLE_LINES
from scorer.tables.csv.sample import column_names, header_of_rows
from scorer.tables.kinds import UNTYPED
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Batch, Chunk, EmptyFile, Reader, Request
from scorer.tables.xlsx.limits import REMEDY, check_limits

log = logging.getLogger(__name__)

MAX_EXACT = 2**53  # A cell holds a float, in which larger whole numbers have been rounded.


class _Sheet(NamedTuple):
    title: str
    skipped: str  # The text above the header.
    names: list[str]
    rows: list[list[Any]]


class WorkbookReader(Reader):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        with self.source.open() as file:
            if file.size() > archive.MAX_WHOLE_BYTES:
                raise archive.too_large(self.path, "a workbook", REMEDY)
            content = file.read()
        check_limits(self.path, content)
        sheet = self._choose_sheet(content, request.expected)
        if sheet.skipped and not request.is_quiet:
            log.warning("%s: skipped a title above the header: %r", self.path, sheet.skipped[:80])
        self.names = sheet.names
        self.headed = self.reading.header
        columns = [_column([row[at] for row in sheet.rows]) for at in range(len(self.names))]
        fields = [
            pa.field(name, column.type, metadata=UNTYPED if column.type == pa.string() else None)
            for name, column in zip(self.names, columns, strict=True)
        ]
        self._table = pa.Table.from_arrays(columns, schema=pa.schema(fields))

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    def strings(self) -> list[str]:
        """Leave out the columns of numbers and dates that were stored as text."""
        first_rows = self._table[:SAMPLE_LINES]
        return [
            field.name
            for field, column in zip(first_rows.schema, first_rows.columns, strict=True)
            if field.type == pa.string()
            and (not len(column) or any(map(str.isalpha, "".join(column.drop_null().to_pylist()))))
        ]

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        table = self._table.select(wanted.names)
        sizes = np.ones(len(table), np.int64)
        for column in table.columns:
            if column.type == pa.string():
                sizes += text_sizes(column.combine_chunks())
        for first, last in even_runs(sizes, size) if len(table) else ():
            for start in range(first, last, rows):
                stop = min(start + rows, last)
                yield partial(Batch, table[start:stop], stop / len(table))

    def _choose_sheet(self, content: bytes, expected: Sequence[str]) -> _Sheet:
        """Take the only sheet that has cells, or else the only one with the expected columns."""
        chosen: _Sheet | None = None
        ranks = {}
        for title, rows in _visible_sheets(self.path, content):
            sheet = _table_in(title, rows, self.reading.header, expected)
            if sheet is None:
                continue
            ranks[title] = sum(bool(matching(sheet.names, name)) for name in expected)
            if chosen is None or ranks[title] > ranks[chosen.title]:
                chosen = sheet
        if chosen is None:
            raise EmptyFile(f"{self.path} is empty; it needs at least a header row.")
        rivals = [title for title in ranks if ranks[title] == ranks[chosen.title]]
        if len(rivals) > 1:
            raise ScoreError(
                f"{self.path} has several sheets that could hold the rows ({listing(rivals)}); "
                "name with --text a column that only one has, or hide the others."
            )
        return chosen


def _visible_sheets(path: Place, content: bytes) -> Iterator[tuple[str, list[list[Any]]]]:
    try:
        import python_calamine as calamine
    except ModuleNotFoundError:
        raise ScoreError(
            f"{path} is a workbook, which needs python-calamine; in score's folder, run: "
            "pip install '.[xlsx]'"
        ) from None

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        for sheet in book.sheets_metadata:
            is_visible = sheet.visible == calamine.SheetVisibleEnum.Visible
            if is_visible and sheet.typ == calamine.SheetTypeEnum.WorkSheet:
                cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                yield sheet.name, cells.to_python()
    except calamine.CalamineError as error:
        raise ScoreError(
            f"{path} cannot be read as a workbook ({first_sentence(error)}); "
            "save it again from Excel."
        ) from error


def _table_in(
    title: str, rows: list[list[Any]], has_header: bool, expected: Sequence[str]
) -> _Sheet | None:
    """Find a sheet's header as in CSV. An empty row counts as a blank line does there."""
    filled = [at for at, row in enumerate(rows) if _is_filled(row)]
    if not filled:
        return None
    sample = [[_text(cell) for cell in rows[at]] for at in islice(filled, SAMPLE_LINES)]
    width = len(sample[0])
    if has_header:
        header = header_of_rows(sample, expected)
        names = column_names(sample[header])
        skipped = " ".join(cell for row in sample[:header] for cell in row if cell)
        start = filled[header] + 1
    else:
        names, skipped, start = column_names([""] * width), "", 0
    kept = rows[start:] if width == 1 else [rows[at] for at in filled if at >= start]
    return _Sheet(title, skipped, names, kept)


def _column(cells: list[Any]) -> pa.Array:
    """Give a column the type of its cells. Cells of mixed types become text."""
    is_filled = np.array([cell != "" for cell in cells], bool)
    values = _typed(list(compress(cells, is_filled.tolist())))
    return values.take(to_arrow(is_filled.cumsum() - 1, is_filled))


def _typed(cells: list[Any]) -> pa.Array:
    types = set(map(type, cells))
    if types and types <= {int, float}:
        numbers = np.array(cells, np.float64)
        are_whole = (numbers == numbers.round()).all() and (abs(numbers) <= MAX_EXACT).all()
        return to_arrow(numbers.astype(np.int64) if are_whole else numbers)
    if types == {bool}:
        return to_arrow(np.array(cells, np.int8)).cast(pa.bool_())
    if types and types <= {datetime.date, datetime.datetime}:  # Midnight is read as a date.
        times = to_arrow(np.array(cells, "datetime64[us]").view(np.int64)).view(pa.timestamp("us"))
        return times if datetime.datetime in types else times.cast(pa.date32())
    return from_strings(cells if types == {str} else list(map(_text, cells))).cast(pa.string())


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= MAX_EXACT:
        return str(int(cell))
    return str(cell)


def _is_filled(row: list[Any]) -> bool:
    for cell in row:  # noqa: SIM110 (a generator for each row would take several times as long)
        if not isinstance(cell, str) or cell.strip():
            return True
    return False

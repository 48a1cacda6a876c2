"""Find the table in an Excel workbook, and give its columns their types."""

import datetime
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, count, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import from_strings, to_arrow
from scorer.errors import ScoreError, listing
from scorer.tables import archive
from scorer.tables.arrow import split_table
from scorer.tables.columns import matching
from scorer.tables.csv.dialect import SAMPLE_LINES, column_names, header_of_rows
from scorer.tables.kinds import UNTYPED, Survey
from scorer.tables.reader import (
    BATCH_BYTES,
    BATCH_ROWS,
    Batch,
    Chunk,
    Copyable,
    EmptyFile,
    Reader,
    Request,
)
from scorer.tables.xlsx.workbook import (
    ERROR,
    REMEDY,
    UNCALCULATED,
    Sheet,
    load_sheets,
)

log = logging.getLogger(__name__)

MAX_EXACT = 2**53  # A cell holds a float, in which larger whole numbers have been rounded.
BLOCK_TEXTS = 4096
NO_VALUE = ("", ERROR, UNCALCULATED)


class SheetTable(NamedTuple):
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
        table = self._choose_table(content, request.expected)
        if table.skipped and not request.is_quiet:
            log.warning("%s: skipped a title above the header: %r", self.path, table.skipped[:80])
        self.names = table.names
        self.has_header_line = self.reading.header
        self._uncalculated = set()  # These columns have formulas without values.
        fields, columns, typed_cells = [], [], {}
        for at, name in enumerate(self.names):
            cells = [row[at] for row in table.rows]
            if UNCALCULATED in cells:
                self._uncalculated.add(name)
            field, column = _column(name, cells)
            fields.append(field)
            columns.append(column)
            if field.type == pa.string() and (typed := _typed_cells(cells)):
                typed_cells[name] = typed
        self.copyable = Copyable(typed_cells=typed_cells)
        self._table = pa.Table.from_arrays(columns, schema=pa.schema(fields))

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    def survey(self, only: frozenset[str] | None) -> Survey:
        return Survey.of_workbook(self._table, only)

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
        if uncalculated := [name for name in wanted.names if name in self._uncalculated]:
            raise ScoreError(
                f"{self.path} has formulas in {listing(uncalculated)} that were saved without "
                "their values; open it in a spreadsheet program, and save it again."
            )
        table = self._table.select(wanted.names)
        done = 0
        for part in split_table(table, size, rows):
            done += len(part)
            yield partial(Batch, part, done / len(table))

    def _choose_table(self, content: bytes, expected: Sequence[str]) -> SheetTable:
        """Take the only sheet that has cells, or else the one with the most expected columns."""
        chosen: SheetTable | None = None
        matches: dict[str, int] = {}
        for sheet in load_sheets(self.path, content, self.reading.sheet):
            table = _find_table(sheet, self.reading.header, expected)
            if table is None:
                continue
            found = sum(bool(matching(table.names, name)) for name in expected)
            if found > max(matches.values(), default=-1):
                chosen = table
            matches[sheet.title] = found
        if chosen is None:
            sheet_name = f"The sheet {self.reading.sheet!r} of " if self.reading.sheet else ""
            raise EmptyFile(f"{sheet_name}{self.path} is empty; it needs at least a header row.")
        most = max(matches.values())
        rivals = [title for title in matches if matches[title] == most]
        if len(rivals) > 1:
            raise ScoreError(
                f"{self.path} has several sheets that could hold the rows ({listing(rivals)}); "
                "choose one with --sheet."
            )
        return chosen


def _find_table(sheet: Sheet, has_header: bool, expected: Sequence[str]) -> SheetTable | None:
    """Find a sheet's header as in CSV. An empty row counts as a blank line does there."""
    rows = sheet.rows
    filled = [at for at, row in enumerate(rows) if _is_filled(row)]
    if not filled:
        return None
    left = next(at for at in count() if any(row[at] != "" for row in rows))
    width = len(rows[0]) - left
    names, skipped, start = column_names([""] * width), "", 0
    if has_header:
        sample = [list(map(_text, rows[at][left:])) for at in islice(filled, SAMPLE_LINES)]
        header = header_of_rows(sample, expected)
        skipped = " ".join(cell for row in sample[:header] for cell in row if cell)
        start = filled[header] + 1
    _fill_merged_cells(sheet, start)
    if has_header:
        names = column_names(list(map(_text, rows[start - 1][left:])))
    kept = rows[start:] if width == 1 else [rows[at] for at in filled if at >= start]
    return SheetTable(skipped, names, [row[left:] for row in kept] if left else kept)


def _fill_merged_cells(sheet: Sheet, start: int) -> None:
    """Give a merged cell's value to each row that it spans, in the first of its columns.

    `start` is the first row below the header. A heading never becomes a value of the rows.
    """
    rows = sheet.rows
    for (top, column), (bottom, _) in sheet.merged_ranges:
        if top >= len(rows) or column >= len(rows[0]):
            continue
        stop = min(bottom + 1, start) if top < start else bottom + 1
        for row in rows[top + 1 : stop]:
            # An empty row only makes the row above it taller.
            if row[column] == "" and _is_filled(row):
                row[column] = rows[top][column]


def _column(name: str, cells: list[Any]) -> tuple[pa.Field, pa.Array]:
    """Give a column the type of its cells. Cells of mixed types become text.

    So do durations, which other formats would show only as a count of microseconds.
    """
    if any(marker in cells for marker in NO_VALUE):
        has_value = np.array([cell not in NO_VALUE for cell in cells], bool)
        present = _typed(list(compress(cells, has_value.tolist())))
        values = present.take(to_arrow(has_value.cumsum() - 1, has_value))
    else:
        values = _typed(cells)
    metadata = UNTYPED if values.type == pa.string() else None
    return pa.field(name, values.type, metadata=metadata), values


def _typed_cells(cells: list[Any]) -> dict[str, Any]:
    """Return the cells that are no texts, by their text, unless a real text is spelled alike."""
    if set(map(type, cells)) == {str}:
        return {}
    real_texts = {"", *(cell for cell in cells if type(cell) is str)}
    by_text = {_text(cell): cell for cell in cells if type(cell) is not str}
    return {text: cell for text, cell in by_text.items() if text not in real_texts}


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
    if types == {datetime.time}:
        times = from_strings([f"1970-01-01 {cell}" for cell in cells]).cast(pa.timestamp("us"))
        has_fractions = any(cell.microsecond for cell in cells)
        return times.cast(pa.time64("us") if has_fractions else pa.time32("s"))
    return _strings(cells if types == {str} else list(map(_text, cells)))


def _strings(texts: list[str]) -> pa.Array:
    """Encode a block at a time, which is quicker than all at once and takes less memory."""
    starts = range(0, len(texts) or 1, BLOCK_TEXTS)
    blocks = [from_strings(texts[start : start + BLOCK_TEXTS]) for start in starts]
    return pa.concat_arrays(blocks).cast(pa.string())


def _text(cell: Any) -> str:
    if cell in NO_VALUE:
        return ""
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

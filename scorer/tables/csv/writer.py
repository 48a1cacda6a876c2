"""Write CSV."""

import pyarrow as pa

from scorer.compute.arrays import from_strings
from scorer.storage.appending import Appender
from scorer.tables.cells import csv_cells
from scorer.tables.reader import Batch
from scorer.tables.strings import joined_bytes
from scorer.tables.writer import OutputSchema, TextWriter


class CsvWriter(TextWriter):
    """From CSV with the same delimiter, each row is written as it was, with the results added."""

    def __init__(self, file: Appender, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        style = layout.reader.copyable.csv
        self._delimiter = layout.output.delimiter
        self._newline = "\n"
        self._appends = False
        written_header = ""
        if style:
            self._newline = style.newline
            if style.kind == layout.output.kind:
                self._delimiter = style.delimiter
                self._appends = style.has_plain_lines and layout.keep is None
                written_header = style.header
        self.needs = pa.schema([]) if self._appends else layout.kept()

        if self._appends and written_header:
            header = [written_header, *self._quoted(layout.results.names)]
        else:
            kept_names = layout.kept_names if self._appends else self.needs.names
            header = self._quoted([*kept_names, *layout.results.names])
        header_line = self._delimiter.join(header) + self._newline
        # Excel needs the byte order mark to read UTF-8.
        encoding = "utf-8-sig" if style and style.has_byte_order_mark else "utf-8"
        file.write(self.compressed(header_line.encode(encoding)))

    def _quoted(self, names: list[str]) -> list[str]:
        column = pa.chunked_array([from_strings(names)])
        return list(csv_cells(column, "", self._delimiter).to_pylist())

    def encode(self, batch: Batch, results: pa.Table) -> bytes | pa.Buffer:
        cells = [batch.lines] if self._appends else []
        for table in (batch.table.select(self.needs.names), results):
            for name, column in zip(table.column_names, table.columns, strict=True):
                cells.append(csv_cells(column, name, self._delimiter))
        parts = [part for cell in cells for part in (cell, self._delimiter)]
        return self.compressed(joined_bytes(*parts[:-1], self._newline))

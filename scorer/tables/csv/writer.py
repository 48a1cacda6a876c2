"""Write CSV."""

import codecs
from typing import BinaryIO

import pyarrow as pa
import pyarrow.csv

from scorer.compute.arrays import from_strings
from scorer.tables.cells import csv_cells
from scorer.tables.csv.reader import CsvReader
from scorer.tables.lines import joined_bytes
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer


class CsvWriter(Writer):
    """From CSV with the same delimiter, each row is written as it was, with the results added."""

    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        reader = layout.reader
        self._delimiter, self._newline = layout.output.delimiter, "\n"
        self._appends, header = False, ""
        if isinstance(reader, CsvReader):
            file.write(codecs.BOM_UTF8 * reader.has_mark)  # Excel needs it to read UTF-8
            self._newline = reader.dialect.newline
            if reader.name.kind == layout.output.kind:
                self._delimiter = reader.dialect.delimiter
                self._appends = (
                    layout.keep is None and reader.dialect.quotes and len(reader.names) > 1
                )
                header = reader.dialect.header.rstrip("\r\n") if self._appends else ""
        self.needs = pa.schema([]) if self._appends else layout.kept()
        names = layout.kept_names if self._appends else self.needs.names
        names = [*([] if header else names), *layout.results.names]
        cells = csv_cells(pa.chunked_array([from_strings(names)]), "", self._delimiter).to_pylist()
        file.write((self._delimiter.join(filter(None, [header, *cells])) + self._newline).encode())

    def encode(self, batch: Batch, results: pa.Table) -> pa.Buffer:
        cells = [batch.lines] if self._appends else []
        for table in (batch.table.select(self.needs.names), results):
            for name, column in zip(table.column_names, table.columns, strict=True):
                cells.append(csv_cells(column, name, self._delimiter))
        parts = [part for cell in cells for part in (cell, self._delimiter)]
        return joined_bytes(*parts[:-1], self._newline)

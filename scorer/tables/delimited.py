"""CSV in and out. Every cell is text, so `007` and `NA` come out as they went in."""

import codecs
import logging
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from scorer.arrays import Array, from_strings
from scorer.errors import ScoreError
from scorer.tables.cells import csv_cells
from scorer.tables.dialect import LINE, sniff
from scorer.tables.lines import TOO_LONG, LineReader, cut_out, joined_bytes
from scorer.tables.reader import UNTYPED, Batch, Chunk, Reading
from scorer.tables.records import BAD_QUOTE, NONE, OVERSIZE, QUOTE, Records, scan
from scorer.tables.writer import Layout, Writer

log = logging.getLogger(__name__)

SNIFF_BYTES = 2**18
NUMBER = re.compile(r"[-+]?[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


def usual_delimiter(path: Path) -> str:
    return "\t" if {".tsv", ".tab"} & {suffix.lower() for suffix in path.suffixes} else ","


class CsvReader(LineReader):
    def __init__(self, path: Path, reading: Reading, expected: Sequence[str]) -> None:
        super().__init__(path, reading, expected)
        try:
            head = codecs.utf_8_decode(next(self.blocks())[0][:SNIFF_BYTES])[0]
        except UnicodeError:
            raise self.wrong_encoding() from None
        if "\0" in head[:4]:
            raise self.wrong_encoding()
        self.dialect = sniff(head, reading, expected, usual_delimiter(path))
        self.names = self.dialect.names
        if not self.names:
            raise ScoreError(f"{path} is empty; it needs at least a header line.")
        if self.dialect.titles.strip(f"\r\n {self.dialect.delimiter}"):
            log.warning("%s: skipped a title above the header: %r", path, self.dialect.titles[:80])

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(pa.field(name, pa.string(), metadata=UNTYPED) for name in self.names)

    def strings(self) -> list[str]:
        cells = [row for row in self.dialect.sample if len(row) == len(self.names)]
        return [
            name
            for at, name in enumerate(self.names)
            if len(self.names) == 1 or not all(NUMBER.fullmatch(row[at].strip()) for row in cells)
        ]

    def chunks(self, wanted: pa.Schema) -> Iterator[Chunk]:
        dialect, blocks = self.dialect, self.blocks()
        above = dialect.titles + dialect.header
        block, progress = next(blocks)
        rest = block[len(above.encode()) :]
        # With one column, a comma is part of the text.
        delimiter = ord(dialect.delimiter) if len(self.names) > 1 else NONE
        for records in scan(
            chain([(rest, progress)] if rest else [], blocks),
            delimiter,
            QUOTE if dialect.quotes else NONE,
            len(LINE.findall(above)) + 1,
        ):
            good = records.widths == len(self.names)
            for row in np.flatnonzero(~good):
                self._check_blank(records, row)
            if good.any():
                yield partial(
                    self._parse, records.data, records.bounds[good], wanted, records.progress
                )

    def _check_blank(self, records: Records, row: int) -> None:
        """Refuse a malformed row, unless there is nothing in it."""
        (start, stop), width = records.bounds[row], records.widths[row]
        if not records.data[start:stop].strip(f" \t{self.dialect.delimiter}".encode()):
            return
        if width == OVERSIZE:
            problem = f"{TOO_LONG}; look for a quote that is never closed"
        elif width == BAD_QUOTE:
            problem = (
                "has a quote that does not close at the end of its cell; repair it, or pass "
                "--no-quotes if quotes are ordinary characters in this file"
            )
        else:
            problem = (
                f"has {width} cells, not {len(self.names)}; quote any text that holds "
                f"{self.dialect.delimiter!r}, or name the right --delimiter"
            )
        raise ScoreError(f"{self.path}, line {records.lines[row]}: the row {problem}.")

    def _parse(self, data: bytes, bounds: Array, wanted: pa.Schema, progress: float) -> Batch:
        lines = self.checked(cut_out(data, bounds))
        # Arrow takes no delimiter past ASCII, and a file of one column needs one that never occurs.
        if len(self.names) == 1:
            return Batch(pa.table([self._unquoted(lines)], self.names), progress, lines)
        # The leading line end keeps Arrow from taking a cell's U+FEFF for a byte order mark.
        text = joined_bytes("\n", lines)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=self.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char=self.dialect.quotes and '"',
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=wanted,
                include_columns=wanted.names,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        assert len(table) == len(lines)
        return Batch(table, progress, lines)

    def _unquoted(self, lines: pa.Array) -> pa.Array:
        texts = lines
        if self.dialect.quotes:
            inner = pc.replace_substring(pc.utf8_slice_codeunits(lines, 1, -1), '""', '"')
            texts = pc.if_else(pc.starts_with(lines, '"'), inner, lines)
        filled = pc.binary_length(lines).cast(pa.bool_())
        return pc.if_else(filled, texts, pa.nulls(len(lines), texts.type)).cast(pa.string())


class CsvWriter(Writer):
    """From CSV with the same delimiter, each row is written as it was, with the results added."""

    def __init__(self, file: BinaryIO, layout: Layout) -> None:
        super().__init__(file, layout)
        reader = layout.reader
        self._delimiter, self._newline = usual_delimiter(layout.output), "\n"
        self._appends, header = False, ""
        if isinstance(reader, CsvReader):
            file.write(codecs.BOM_UTF8 * reader.has_mark)  # Excel needs it to read UTF-8
            self._newline = reader.dialect.newline
            if reader.path.suffix.lower() == layout.output.suffix.lower():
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

"""Read CSV. Every cell is text, so `007` and `NA` come out as they went in."""

import codecs
import logging
import re
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from scorer.compute.arrays import Array, from_strings
from scorer.errors import ScoreError
from scorer.tables.csv.dialect import sniff, split_lines, with_doubled_quotes
from scorer.tables.kinds import UNTYPED
from scorer.tables.lines import LineReader, block_size
from scorer.tables.reader import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAX_BYTES,
    Batch,
    Chunk,
    Copyable,
    EmptyFile,
    Request,
)
from scorer.tables.records import BACKSLASH, BAD_QUOTE, NONE, QUOTE, Marks, Records, scan
from scorer.tables.source import CsvStyle
from scorer.tables.strings import cut_out, joined_bytes

log = logging.getLogger(__name__)

SNIFF_BYTES = 2**18
NUMBER = re.compile(r"[-+]?[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


class CsvReader(LineReader):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        path, reading = self.path, self.reading
        # The larger sizes are for a file that starts with huge rows.
        for size in (SNIFF_BYTES, 16 * SNIFF_BYTES, MAX_BYTES):
            head, whole = self._head(size)
            if size < MAX_BYTES and not whole and not head.endswith(("\r", "\n")):
                continue  # Not even the first line is complete.
            self.dialect = sniff(head, reading, request.expected, self.name, str(path))
            if whole or len(self.dialect.sample) > 1:
                break
        self.names, self.has_header_line = self.dialect.names, bool(self.dialect.header)
        if not self.names:
            raise EmptyFile(f"{path} is empty; it needs at least a header line.")
        if self.dialect.titles.strip(f"\r\n {self.dialect.delimiter}") and not request.is_quiet:
            log.warning("%s: skipped a title above the header: %r", path, self.dialect.titles[:80])
        style = CsvStyle(
            kind=self.name.kind,
            delimiter=self.dialect.delimiter,
            newline=self.dialect.newline,
            header=self.dialect.standard_header,
            has_byte_order_mark=self.has_byte_order_mark,
            has_plain_lines=self.dialect.quotes and len(self.names) > 1,
        )
        self.copyable = Copyable(csv=style)

    def _head(self, size: int) -> tuple[str, bool]:
        """Return the file's first lines, and whether they are all that it has."""
        block = next(self.blocks(size))[0]
        whole = len(block) < size - len(codecs.BOM_UTF8)
        try:
            head = codecs.utf_8_decode(block)[0]
        except UnicodeError:
            self.refuse_encoding()
        if "\0" in head[:4]:
            self.refuse_encoding()
        last_line_end = max(head.rfind("\r"), head.rfind("\n"))
        if not whole and last_line_end >= 0:
            head = head[: last_line_end + 1]
        return head, whole

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(pa.field(name, pa.string(), metadata=UNTYPED) for name in self.names)

    def strings(self) -> list[str]:
        rows = [row for row in self.dialect.sample if len(row) == len(self.names)]
        if len(self.names) == 1 or not rows:
            return list(self.names)
        return [
            name
            for at, name in enumerate(self.names)
            if not all(NUMBER.fullmatch(row[at].strip()) for row in rows)
        ]

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        dialect = self.dialect
        above = dialect.titles + dialect.header
        blocks = _skip_bytes(self.blocks(block_size(size, wanted)), len(above.encode()))
        first_line = len(list(split_lines(above))) + 1
        # In a file of one column, the delimiter is an ordinary character.
        delimiter = ord(dialect.delimiter) if len(self.names) > 1 else NONE
        quote = QUOTE if dialect.quotes else NONE
        escape = BACKSLASH if dialect.has_escapes else NONE
        for records in scan(blocks, Marks(delimiter, quote, escape), first_line, rows):
            self.check_sizes(records.widths, records.lines)
            good = records.widths == len(self.names)
            for row in np.flatnonzero(~good).tolist():
                self._reject(records, row)
            if self._may_misuse_quotes:
                for row in np.flatnonzero(good & (records.breaks > 0)).tolist():
                    self._check_not_merged(records, row)
            if good.any():
                bounds = records.bounds if good.all() else records.bounds[good]
                yield partial(self._parse, records.data, bounds, wanted, records.progress)

    @property
    def _may_misuse_quotes(self) -> bool:
        """Tab files, and lines of plain text, often have quotes that enclose nothing."""
        if self.reading.quotes is not None or self.dialect.has_escapes:
            return False
        return self.dialect.delimiter == "\t" if len(self.names) > 1 else self.name.kind == ".txt"

    def _reject(self, records: Records, row: int) -> None:
        text, width = records.data[slice(*records.bounds[row])], records.widths[row]
        if not text.strip(f" \t{self.dialect.delimiter}".encode()):
            return
        problem = (
            f"has {width} cell(s), not {len(self.names)}; quote any text that holds "
            f"{self.dialect.delimiter!r}, name the right --delimiter"
        )
        if width == BAD_QUOTE:
            problem = (
                "has a quote that does not close at the end of its cell; repair it, pass "
                "--no-quotes if quotes are ordinary characters here"
            )
        if self.dialect.quotes and f'{self.dialect.delimiter} "'.encode() in text and width > 0:
            problem = (
                f"has {width} cell(s), not {len(self.names)}; remove the space before any quote "
                "that should open a cell"
            )
        if b'\\"' in text and self.dialect.quotes and not self.dialect.has_escapes:
            problem = (
                "has a backslash before a quote; pass --backslash-escapes if that is how this "
                "file escapes quotes, repair the row"
            )
        self.malformed(records.lines[row], text, problem)

    def _check_not_merged(self, records: Records, row: int) -> None:
        lines = records.data[slice(*records.bounds[row])].split(b"\n")
        if all(line.count(b"\t") == len(self.names) - 1 for line in lines if line.strip()):
            raise ScoreError(
                f"{self.path}, line {records.lines[row]}: quotes join lines that could each be a "
                "row; pass --quotes if they are one, or --no-quotes if not."
            )

    def _parse(self, data: bytes, bounds: Array, wanted: pa.Schema, progress: float) -> Batch:
        lines = self.checked(cut_out(data, bounds))
        if self.dialect.has_escapes:
            delimiter = self.dialect.delimiter
            lines = from_strings([with_doubled_quotes(row, delimiter) for row in lines.to_pylist()])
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
                quote_char='"' if self.dialect.quotes else False,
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


def _skip_bytes(
    blocks: Iterator[tuple[bytes, float]], skipped: int
) -> Iterator[tuple[bytes, float]]:
    for block, progress in blocks:
        if len(block) > skipped or not block:
            yield block[skipped:], progress
        skipped = max(0, skipped - len(block))

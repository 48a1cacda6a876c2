"""Read fastText's training format: a text on each line, among words like `__label__spam`."""

import codecs
import re
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from scorer.tables.kinds import UNTYPED
from scorer.tables.lines import LineReader, cut_out, utf8_blocks
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Batch, Chunk, Request
from scorer.tables.recognition import FASTTEXT_LINE
from scorer.tables.records import Marks, Records, scan

HEAD_BYTES = 2**16
LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
SCHEMA = pa.schema(
    [pa.field("label", pa.list_(pa.string()), metadata=UNTYPED), pa.field("text", pa.string())]
)


def is_fasttext(request: Request) -> bool:
    """Go by the first line of a .txt file, unless an option says that the file is a table."""
    reading = request.reading
    if request.source.name.kind != ".txt" or reading.delimiter or not reading.header:
        return False
    head, _ = next(utf8_blocks(request, HEAD_BYTES))
    return bool(FASTTEXT_LINE.match(head.removeprefix(codecs.BOM_UTF8)))


class FastTextReader(LineReader):
    has_fixed_names = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.names = SCHEMA.names

    @property
    def schema(self) -> pa.Schema:
        return SCHEMA

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        for records in scan(self.blocks(size), Marks(), 1, rows):
            self.check_sizes(records.widths, records.lines)
            yield partial(self._parse, records)

    def _parse(self, records: Records) -> Batch:
        written = self.checked(cut_out(records.data, records.bounds)).to_pylist()
        lines = [line for line in written if line.strip()]
        labels = [LABEL.findall(line) for line in lines]
        texts = [LABEL.sub("", line).strip() for line in lines]
        return Batch(pa.table([labels, texts], schema=SCHEMA), records.progress)

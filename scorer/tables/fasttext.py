"""Read fastText's training format: a text on each line, among words like `__label__spam`."""

import codecs
import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import from_strings, offsets_of, to_arrow
from scorer.tables.kinds import UNTYPED
from scorer.tables.lines import LineReader, utf8_blocks
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Batch, Chunk, Request
from scorer.tables.recognition import FASTTEXT_LINE
from scorer.tables.records import Marks, Records, scan
from scorer.tables.strings import cut_out

HEAD_BYTES = 2**16
# The check for the start of a word comes second, so that the search can skip to the prefix.
LABEL = re.compile(r"__label__(?<!\S__label__)(\S+)\s*")
SCHEMA = pa.schema(
    [pa.field("label", pa.list_(pa.string()), metadata=UNTYPED), pa.field("text", pa.string())]
)


def has_fasttext_lines(request: Request) -> bool:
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
        labels: list[str] = []
        label_counts, texts = [], []
        for line in filter(str.strip, written):
            parts = LABEL.split(line)  # Labels alternate with the text around them.
            labels += parts[1::2]
            label_counts.append(len(parts) // 2)
            texts.append("".join(parts[::2]).strip())
        offsets = to_arrow(offsets_of(np.array(label_counts, np.int64)))
        columns = [
            pa.LargeListArray.from_arrays(offsets, from_strings(labels)),
            from_strings(texts),
        ]
        return Batch(pa.Table.from_arrays(columns, schema=SCHEMA), records.progress)

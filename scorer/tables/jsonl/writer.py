"""Write JSON Lines."""

import json
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from scorer.tables.cells import json_values
from scorer.tables.jsonl.reader import JsonReader
from scorer.tables.lines import joined_bytes, literal
from scorer.tables.reader import UNTYPED, Batch
from scorer.tables.writer import OutputSchema, Writer


class JsonWriter(Writer):
    """From JSON Lines, each row is written as it was, with the results added."""

    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        self._appends = isinstance(layout.reader, JsonReader) and layout.keep is None
        if self._appends:  # reading the results' names finds a clash in any row
            self.needs = layout.reader.text_schema(layout.results.names)
        else:
            exact = isinstance(layout.reader, JsonReader)  # a key of mixed types keeps them
            self.needs = pa.schema(
                field.with_type(pa.json_()) if exact and field.metadata == UNTYPED else field
                for field in layout.kept()
            )

    def encode(self, batch: Batch, results: pa.Table) -> pa.Buffer:
        kept = batch.table.select(self.needs.names)
        parts: list[Any] = []
        for table in [results] if self._appends else [kept, results]:
            for name, column in zip(table.column_names, table.columns, strict=True):
                parts += [f",{json.dumps(name, ensure_ascii=False)}:", json_values(column, name)]
        parts[0] = parts[0][1:]
        if not self._appends:
            return joined_bytes("{", *parts, "}\n")
        self.layout.check_clash([n for n in kept.column_names if kept[n].null_count < len(kept)])
        assert batch.lines is not None
        opened = pc.binary_slice(batch.lines.view(pa.large_binary()), 0, -1).view(pa.large_string())
        empty = pc.equal(pc.ascii_rtrim_whitespace(opened), literal("{"))
        return joined_bytes(opened, pc.if_else(empty, literal(""), literal(",")), *parts, "}\n")

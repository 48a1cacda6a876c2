"""Write JSON Lines."""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from scorer.tables.cells import json_members
from scorer.tables.lines import joined_bytes, literal
from scorer.tables.reader import UNTYPED, Batch
from scorer.tables.writer import OutputSchema, Writer


class JsonWriter(Writer):
    """From JSON Lines, each row is written as it was, with the results added."""

    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        from_json = layout.reader.copyable.json_lines
        self._appends = from_json and layout.keep is None
        if self._appends:
            # Reading the results' names finds a clash in any row.
            self.needs = pa.schema([(name, pa.json_()) for name in layout.results.names])
        elif from_json:
            self.needs = pa.schema([_as_written(field) for field in layout.kept()])
        else:
            self.needs = layout.kept()

    def encode(self, batch: Batch, results: pa.Table) -> pa.Buffer:
        kept = batch.table.select(self.needs.names)
        if not self._appends:
            names = [*kept.column_names, *results.column_names]
            members = json_members(names, [*kept.columns, *results.columns])
            return joined_bytes("{", *members, "}\n")

        present = [name for name in kept.column_names if kept[name].null_count < len(kept)]
        self.layout.check_clash(present)
        assert batch.lines is not None
        objects = pc.ascii_trim_whitespace(batch.lines).view(pa.large_binary())
        unclosed = pc.binary_slice(objects, 0, -1).view(pa.large_string())
        is_empty = pc.equal(pc.ascii_rtrim_whitespace(unclosed), literal("{"))
        comma = pc.if_else(is_empty, literal(""), literal(","))
        members = json_members(results.column_names, results.columns)
        return joined_bytes(unclosed, comma, *members, "}\n")


def _as_written(field: pa.Field) -> pa.Field:
    """Read a key as JSON if a column would round its numbers or turn them into strings."""
    if field.metadata == UNTYPED or field.type == pa.float64():
        return field.with_type(pa.json_())
    return field

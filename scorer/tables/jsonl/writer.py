"""Write JSON Lines."""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from scorer.tables.cells import json_members
from scorer.tables.kinds import UNTYPED
from scorer.tables.lines import joined_bytes, literal
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer


class JsonWriter(Writer):
    """From JSON Lines, each row is written as it was, with the results added."""

    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        from_json = layout.reader.copyable.json_lines
        # An array stays an array, unless the output's name asks for lines.
        self._is_array = layout.reader.copyable.json_array and layout.output.kind == ".json"
        self._opening, self._closing = (",\n", "}") if self._is_array else ("", "}\n")
        self._has_rows = False
        self._appends = from_json and layout.keep is None
        if self._appends:
            # Reading the results' names finds a clash in any row.
            self.needs = pa.schema([(name, pa.json_()) for name in layout.results.names])
        elif from_json:
            self.needs = pa.schema([spelled_as_written(field) for field in layout.kept()])
        else:
            self.needs = layout.kept()

    def encode(self, batch: Batch, results: pa.Table) -> pa.Buffer:
        kept = batch.table.select(self.needs.names)
        if not self._appends:
            names = [*kept.column_names, *results.column_names]
            members = json_members(names, [*kept.columns, *results.columns])
            return joined_bytes(self._opening + "{", *members, self._closing)

        present = [name for name in kept.column_names if kept[name].null_count < len(kept)]
        self.layout.check_clash(present)
        assert batch.lines is not None
        objects = pc.ascii_trim_whitespace(batch.lines).view(pa.large_binary())
        unclosed = pc.binary_slice(objects, 0, -1).view(pa.large_string())
        is_empty = pc.equal(pc.ascii_rtrim_whitespace(unclosed), literal("{"))
        comma = pc.if_else(is_empty, literal(""), literal(","))
        members = json_members(results.column_names, results.columns)
        opening = [self._opening] if self._opening else []
        return joined_bytes(*opening, unclosed, comma, *members, self._closing)

    def write(self, encoded: pa.Buffer) -> None:
        if self._is_array and len(encoded) and not self._has_rows:
            self.file.write(b"[")
            encoded = encoded[len(",") :]
            self._has_rows = True
        self.file.write(encoded)

    def finish(self) -> None:
        if self._is_array:
            self.file.write(b"\n]\n" if self._has_rows else b"[]\n")


def spelled_as_written(field: pa.Field) -> pa.Field:
    """Read a key as JSON if a column would round its numbers or turn them into strings."""
    if field.metadata == UNTYPED or field.type == pa.float64():
        return field.with_type(pa.json_())
    return field

"""Write JSON Lines."""

import pyarrow as pa
import pyarrow.compute as pc

from scorer.storage.appending import Appender
from scorer.tables.cells import json_members
from scorer.tables.kinds import UNTYPED
from scorer.tables.reader import Batch
from scorer.tables.strings import joined_bytes, literal
from scorer.tables.writer import OutputSchema, TextWriter


class JsonWriter(TextWriter):
    """From JSON Lines, each row is written as it was, with the results added."""

    def __init__(self, file: Appender, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        from_json = layout.reader.copyable.json_lines
        # An array stays an array, unless the output's name asks for lines.
        self._is_array = layout.reader.copyable.json_array and layout.output.kind == ".json"
        self._has_rows = False
        self._appends = from_json and layout.keep is None
        if self._appends:
            self.needs = pa.schema([])
        elif from_json:
            self.needs = pa.schema([spelled_as_written(field) for field in layout.kept()])
        else:
            self.needs = layout.kept()

    def encode(self, batch: Batch, results: pa.Table) -> bytes | pa.Buffer:
        if not len(results):  # Every line of the batch was blank or malformed.
            return b""
        if self._appends:
            self.layout.check_clash(batch.keys)
            parts = _reopened(batch.lines) + json_members(results.column_names, results.columns)
        else:
            kept = batch.table.select(self.needs.names)
            names = [*kept.column_names, *results.column_names]
            parts = ["{", *json_members(names, [*kept.columns, *results.columns])]
        if not self._is_array:
            return self.compressed(joined_bytes(*parts, "}\n"))
        # Only `write` knows whether a comma must separate these items from earlier ones.
        items = joined_bytes(*parts, "},\n")
        return self.compressed(items[: -len(",\n")])

    def write(self, encoded: bytes | pa.Buffer) -> None:
        if not len(encoded):
            return
        if self._is_array:
            self.file.write(self.compressed(b",\n" if self._has_rows else b"[\n"))
        self.file.write(encoded)
        self._has_rows = True

    def finish(self) -> None:
        if self._is_array:
            self.file.write(self.compressed(b"\n]\n" if self._has_rows else b"[]\n"))
        elif not self._has_rows:
            self.file.write(self.compressed(b""))  # Even an empty file needs its format's header.


def spelled_as_written(field: pa.Field) -> pa.Field:
    """Read a key as JSON if a column would round its numbers or turn them into strings."""
    if field.metadata == UNTYPED or field.type == pa.float64():
        return field.with_type(pa.json_())
    return field


def _reopened(lines: pa.Array) -> list[pa.Array | str]:
    """Return each object without its closing brace, and then a comma unless it is empty."""
    objects = pc.ascii_trim_whitespace(lines).view(pa.large_binary())
    unclosed = pc.binary_slice(objects, 0, -1).view(pa.large_string())
    is_empty = pc.equal(pc.ascii_rtrim_whitespace(unclosed), literal("{"))
    return [unclosed, pc.if_else(is_empty, literal(""), literal(","))]

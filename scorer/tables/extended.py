"""A file's columns together with those that its data set gives it.

They are partition keys, fields inside structs and JSON objects, and columns that only other files
of the data set have, which are null here.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import pyarrow as pa

from scorer.tables.cells import json_values
from scorer.tables.columns import as_text, matching
from scorer.tables.kinds import UNTYPED, Survey
from scorer.tables.nested import NestedField, find_nested
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Batch, Chunk, Reader, Request
from scorer.tables.strings import literal


def extend(reader: Reader, request: Request) -> Reader:
    """Add what the request needs. A column of the file's own always comes first."""
    source = request.source
    constants = dict(source.logged.partition) if source.logged else {}
    nested = {}
    for name in request.expected:
        if matching(reader.names, name) or matching(list(constants), name):
            continue
        partition = source.partition
        for key in matching(list(partition), name):
            value = partition[key]
            text = pa.nulls(1, pa.large_string())[0] if value is None else literal(value)
            constants[key] = text.cast(pa.string())
        if found := find_nested(reader, name):
            nested[name] = found
    if constants or nested or source.logged or source.shares_schema:
        return ExtendedReader(request, reader, constants, nested)
    return reader


class ExtendedReader(Reader):
    def __init__(
        self,
        request: Request,
        file: Reader,
        constants: dict[str, pa.Scalar],
        nested: dict[str, NestedField],
    ) -> None:
        super().__init__(request)
        self._request = request
        self._file = file
        self._own = set(file.names)
        self._constants = constants
        self._nested = nested
        logged = self.source.logged
        self._logged = {field.name: field for field in logged.schema} if logged else {}
        self.names = list(self._logged) or file.names
        self.extra_names = [name for name in (*constants, *nested) if name not in self._logged]
        self.headed = file.headed
        self.is_json = file.is_json
        self.has_fixed_names = file.has_fixed_names
        self.copyable = file.copyable

    def close(self) -> None:
        self._file.close()

    @cached_property
    def schema(self) -> pa.Schema:
        if self._logged:
            return self.select(self.names)
        if shared := self._shared(None):
            # A name that this file repeats stays repeated, so that it is refused as usual.
            has_repeats = len(self._own) < len(self._file.names)
            return self._file.schema if has_repeats else self._select(list(shared.kinds), shared)
        return self._file.schema

    def select(self, names: Sequence[str]) -> pa.Schema:
        plain = frozenset(name for name in names if name not in self.extra_names)
        return self._select(names, self._shared(plain) if plain else None)

    def text_schema(self, names: Sequence[str]) -> pa.Schema:
        own = self._file.text_schema([name for name in names if self._is_own(name)])
        others = [name for name in names if not self._is_own(name)]
        return pa.schema([*own, *self._select(others, None)])

    def strings(self) -> list[str]:
        return self._file.strings()

    def can_fill(self, name: str) -> bool:
        shared = self._shared(frozenset([name]))
        return shared is not None and name in shared.kinds

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        own = [field.name for field in wanted if self._is_own(field.name)]
        # JSON is parsed straight into a shared type. Other files are read as they are, and cast.
        fields = [wanted.field(name) for name in own] if self.is_json else self._file.select(own)
        needed = {field.name: field for field in fields}
        for name in wanted.names:
            if name in self._nested:
                parent = self._nested[name].parent
                needed.setdefault(parent.name, parent)
        stored = pa.schema(needed.values())
        if not needed:  # Some column must be read to count the rows.
            first = self._file.names[0]
            stored = (
                pa.schema([(first, pa.json_())]) if self.is_json else self._file.select([first])
            )
        for chunk in self._file.chunks(stored, size, rows):
            yield partial(self._complete, chunk, wanted)

    def _is_own(self, name: str) -> bool:
        """In JSON, a key that no row has simply reads as null."""
        is_added = name in self._constants or name in self._nested
        return not is_added and (self.is_json or name in self._own)

    def _shared(self, only: frozenset[str] | None) -> Survey | None:
        siblings = self.source.siblings
        if siblings is None or not self.source.shares_schema:
            return None
        return siblings.survey(self._request, only)

    def _select(self, names: Sequence[str], shared: Survey | None) -> pa.Schema:
        names = list(dict.fromkeys(names))
        own = [name for name in names if self._is_own(name)]
        fields = dict(self._logged)
        if shared:
            fields |= {field.name: field for field in shared.select(names, "The input")}
        if not shared or self.source.name.format == "parquet":
            fields |= {field.name: field for field in self._file.select(own)}
        for name, value in self._constants.items():
            fields[name] = self._logged.get(name, pa.field(name, value.type, metadata=UNTYPED))
        fields |= {name: nested.field for name, nested in self._nested.items()}
        return pa.schema([fields[name] for name in names])

    def _complete(self, chunk: Chunk, wanted: pa.Schema) -> Batch:
        batch = chunk()
        columns = [self._column(batch.table, field) for field in wanted]
        return batch._replace(table=pa.Table.from_arrays(columns, names=wanted.names))

    def _column(self, table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
        name = field.name
        if name in self._constants:
            return pa.repeat(self._constants[name], len(table))
        if name in self._nested:
            return self._nested[name].values(table, as_json=field.type == pa.json_())
        if not self._is_own(name):
            return pa.nulls(len(table), field.type)
        column = table[name]
        if column.type == field.type:
            return column
        if field.type == pa.json_():
            return json_values(column, name)
        return as_text(column, name).cast(field.type)

"""A field inside a struct or a JSON object, named with dots: `review.body`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from scorer.tables.columns import matching
from scorer.tables.kinds import UNTYPED
from scorer.tables.reader import Reader


class NestedField(NamedTuple):
    field: pa.Field  # It has the whole dotted name.
    parent: pa.Field  # The top-level column that holds it.
    positions: list[int]  # The way down through structs.
    keys: list[str]  # The way on from there, through JSON objects.

    def values(self, table: pa.Table, as_json: bool = False) -> pa.Array | pa.ChunkedArray:
        column = self._below_structs(table)
        if not self.keys:
            return column
        from scorer.tables.jsonl.fields import field_values

        return field_values(column, self.keys, self.field.name, as_json)

    def occurs_in(self, table: pa.Table) -> bool:
        from scorer.tables.jsonl.fields import has_field

        return has_field(self._below_structs(table), self.keys)

    def _below_structs(self, table: pa.Table) -> pa.ChunkedArray:
        column = table[self.parent.name]
        for position in self.positions:
            column = column.flatten()[position]
        return column


def splits(names: Sequence[str], dotted: str) -> Iterator[tuple[str, str]]:
    """Yield each name that a dotted one starts with, and the rest. A name may hold dots itself."""
    for at, character in enumerate(dotted):
        if character == "." and len(found := matching(names, dotted[:at])) == 1:
            yield found[0], dotted[at + 1 :]


def find_nested(reader: Reader, dotted: str) -> NestedField | None:
    for name, rest in splits(reader.names, dotted):
        parent = pa.field(name, pa.json_()) if reader.is_json else reader.schema.field(name)
        nested = _descend(NestedField(pa.field(dotted, parent.type), parent, [], []), rest)
        if nested is None:
            continue
        # No schema lists the keys of JSON objects, so some row must be seen to have this one.
        tables = (chunk().table for chunk in reader.chunks(pa.schema([parent])))
        if not nested.keys or any(map(nested.occurs_in, tables)):
            return nested
    return None


def _descend(so_far: NestedField, rest: str) -> NestedField | None:
    kind = so_far.field.type
    if isinstance(kind, pa.JsonType):
        field = pa.field(so_far.field.name, pa.string(), metadata=UNTYPED)
        return so_far._replace(field=field, keys=rest.split("."))
    if not pa.types.is_struct(kind):
        return None

    def child(name: str) -> NestedField:
        position = names.index(name)
        field = so_far.field.with_type(kind.field(position).type)
        return so_far._replace(field=field, positions=[*so_far.positions, position])

    names = [field.name for field in kind]
    if len(found := matching(names, rest)) == 1:
        return child(found[0])
    deeper = (_descend(child(name), further) for name, further in splits(names, rest))
    return next(filter(None, deeper), None)

"""Fields inside structs and JSON objects: reach one by a dotted name, or add absent ones."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from scorer.tables.columns import matching, splits, with_fields
from scorer.tables.kinds import UNTYPED
from scorer.tables.reader import Reader


class NestedField(NamedTuple):
    field: pa.Field  # It has the whole dotted name.
    parent: pa.Field  # The top-level column that holds it.
    positions: list[int]  # The position of each struct field on the path from `parent`.
    keys: list[str]  # The keys of JSON objects on the rest of the path.

    def values(self, table: pa.Table, as_json: bool = False) -> pa.Array | pa.ChunkedArray:
        column = self._below_structs(table)
        if not self.keys:
            return column
        from scorer.tables.jsonl.values import field_values

        return field_values(column, self.keys, self.field.name, as_json)

    def occurs_in(self, table: pa.Table) -> bool:
        from scorer.tables.jsonl.values import has_field

        return has_field(self._below_structs(table), self.keys)

    def field_for_all_values(self, reader: Reader) -> pa.Field:
        """Give a field of JSON objects the JSON type if it holds a list or an object in any row."""
        if not self.keys:
            return self.field
        from scorer.tables.jsonl.values import has_nested_value

        columns = map(self._below_structs, self.parent_tables(reader))
        if any(has_nested_value(column, self.keys) for column in columns):
            return pa.field(self.field.name, pa.json_())
        return self.field

    def parent_tables(self, reader: Reader) -> Iterator[pa.Table]:
        return (chunk().table for chunk in reader.chunks(pa.schema([self.parent])))

    def _below_structs(self, table: pa.Table) -> pa.ChunkedArray:
        column = table[self.parent.name]
        for position in self.positions:
            column = column.flatten()[position]
        return column


def nested_column(table: pa.Table, dotted: str) -> pa.Array | pa.ChunkedArray | None:
    """Return the values that a dotted name reaches in a table that is held in memory."""
    for name, rest in splits(table.column_names, dotted):
        parent = table.schema.field(name)
        nested = _descend(NestedField(pa.field(dotted, parent.type), parent, [], []), rest)
        if nested and (not nested.keys or nested.occurs_in(table)):
            return nested.values(table)
    return None


def find_nested(reader: Reader, dotted: str) -> NestedField | None:
    for name, rest in splits(reader.names, dotted):
        parent = pa.field(name, pa.json_()) if reader.is_json else reader.schema.field(name)
        nested = _descend(NestedField(pa.field(dotted, parent.type), parent, [], []), rest)
        if nested is None:
            continue
        # No schema lists the keys of JSON objects, so some row must be seen to have this one.
        if not nested.keys or any(map(nested.occurs_in, nested.parent_tables(reader))):
            return nested
    return None


def _descend(so_far: NestedField, rest: str) -> NestedField | None:
    """Follow the rest of a dotted name from the field that has been reached so far."""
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


def completed_type(own: pa.DataType, declared: pa.DataType) -> pa.DataType:
    """Give every struct in a type the declared fields. Those that it has keep their types."""
    if pa.types.is_struct(own) and pa.types.is_struct(declared):
        by_folded_name = {field.name.casefold(): field for field in own}
        fields = []
        for field in declared:
            if (stored := by_folded_name.get(field.name.casefold())) is None:
                fields.append(field.with_nullable(True))
            else:
                inner = completed_type(stored.type, field.type)
                fields.append(stored.with_name(field.name).with_type(inner))
        return pa.struct(fields)
    if own.num_fields == declared.num_fields == 1:  # Lists and maps have one field, their items.
        items = completed_type(own.field(0).type, declared.field(0).type)
        return with_fields(own, [own.field(0).with_type(items)])
    return own


def with_type(column: pa.ChunkedArray, completed: pa.DataType) -> pa.ChunkedArray:
    """Give a column its `completed_type`, with nulls in the fields that it lacks."""
    if column.type == completed:
        return column
    # A cast matches fields by their exact names, so a view renames them first.
    renamed = _with_names_of(column.type, completed)
    return pa.chunked_array([part.view(renamed) for part in column.chunks], renamed).cast(completed)


def _with_names_of(own: pa.DataType, completed: pa.DataType) -> pa.DataType:
    fields = [own.field(at) for at in range(own.num_fields)]
    others = [completed.field(at) for at in range(completed.num_fields)]
    by_folded_name = {other.name.casefold(): other for other in others}
    for at, field in enumerate(fields):
        other = by_folded_name.get(field.name.casefold()) if pa.types.is_struct(own) else others[at]
        if other is not None:
            fields[at] = field.with_name(other.name).with_type(
                _with_names_of(field.type, other.type)
            )
    return with_fields(own, fields)

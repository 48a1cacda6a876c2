"""Readers that give a file the columns which its data set describes, beyond those that it stores.

`DeclaredReader` gives it the columns of its table's log. `ExtendedReader` adds partition keys,
fields that have dotted names, and the columns that a job's converted files share.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import pyarrow as pa

from scorer.compute.arrays import from_strings
from scorer.errors import ScoreError, first_sentence
from scorer.tables.cells import json_values, typed_texts
from scorer.tables.columns import find_column, matching, string_columns
from scorer.tables.kinds import UNTYPED, Survey
from scorer.tables.nested import NestedField, completed_type, find_nested, with_type
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Batch, Chunk, Copyable, Reader, Request


class _Wrapper(Reader):
    """Computes its columns from those of another reader."""

    def __init__(self, request: Request, file: Reader) -> None:
        super().__init__(request)
        self._file = file
        self.names = file.names
        self.has_header_line = file.has_header_line
        self.is_json = file.is_json
        self.has_fixed_names = file.has_fixed_names
        self.copyable = file.copyable

    def close(self) -> None:
        self._file.close()

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return self._file.metadata

    def _computed_chunks(
        self,
        stored: Sequence[pa.Field],
        wanted: pa.Schema,
        column_of: Callable[[pa.Table, pa.Field], pa.Array | pa.ChunkedArray],
        size: int,
        rows: int,
    ) -> Iterator[Chunk]:
        def compute(chunk: Chunk) -> Batch:
            batch = chunk()
            columns = [column_of(batch.table, field) for field in wanted]
            return batch._replace(table=pa.Table.from_arrays(columns, names=wanted.names))

        if not stored:  # Some column must be read to count the rows.
            first = self._file.names[0]
            stored = [pa.field(first, pa.json_())] if self.is_json else self._file.select([first])
        for chunk in self._file.chunks(pa.schema(stored), size, rows):
            yield partial(compute, chunk)


class DeclaredReader(_Wrapper):
    """Names match regardless of case. A column or a nested field that the file lacks is null."""

    def __init__(self, request: Request, file: Reader, declared: pa.Schema) -> None:
        super().__init__(request, file)
        self.names = declared.names
        by_folded_name = {field.name.casefold(): field for field in file.schema}
        self._stored: dict[str, pa.Field] = {}
        fields = []
        for field in declared:
            own = by_folded_name.get(field.name.casefold())
            if own is None or field.name in self.source.partition:
                fields.append(field.with_nullable(True))
                continue
            self._stored[field.name] = own
            fields.append(own.with_name(field.name).with_type(completed_type(own.type, field.type)))
        self._schema = pa.schema(fields)
        if parquet := file.copyable.parquet:
            # A column's pages can be copied only if they hold just what the table declares.
            same = {name for name, own in self._stored.items() if own == self._schema.field(name)}
            columns = {name: column for name, column in parquet.columns.items() if name in same}
            self.copyable = file.copyable._replace(parquet=parquet._replace(columns=columns))

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def strings(self) -> list[str]:
        return [name for name in string_columns(self._schema) if name not in self.source.partition]

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        stored = [self._stored[name] for name in wanted.names if name in self._stored]
        return self._computed_chunks(stored, wanted, self._column, size, rows)

    def _column(self, table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name in self._stored:
            return with_type(table[self._stored[field.name].name], field.type)
        return _repeated(self.source.partition.get(field.name), field.type, len(table))


class ExtendedReader(_Wrapper):
    """A stored column takes priority over a partition key or a nested field of the same name."""

    def __init__(self, request: Request, file: Reader) -> None:
        super().__init__(request, file)
        self._own = set(file.names)
        self._partition: dict[str, str | None] = {}
        self._nested: dict[str, NestedField] = {}
        partition = self.source.partition
        for name in request.expected:
            if matching(file.names, name):
                continue
            if keys := matching(list(partition), name):
                self._partition |= {key: partition[key] for key in keys}
            elif nested := find_nested(file, name):
                self._nested[name] = nested
        self.extra_names = [*self._partition, *self._nested]

        self._shared = {field.name: field for field in self.source.shared_schema or ()}
        # Under --keep, the file may spell a name differently from the shared schema.
        others = [name for name in (*file.names, *self.extra_names) if name not in self._shared]
        self._spellings = {
            name: find_column(others, name, "--keep", str(self.path))
            for name in (self._shared if others else ())
            if name not in self._own and name not in self.extra_names and matching(others, name)
        }

    @cached_property
    def schema(self) -> pa.Schema:
        return self.select(list(self._shared)) if self._shared else self._file.schema

    def select(self, names: Sequence[str]) -> pa.Schema:
        fields = {}
        for name in names:
            if name in self._shared and self._shared[name].type != pa.null():
                fields[name] = self._shared[name]
        unshared = [name for name in names if name not in fields]
        fields |= {field.name: field for field in self._described(unshared, self._file.select)}
        for name in unshared:
            if nested := self._nested.get(self._spelling(name)):
                fields[name] = nested.field_for_all_values(self._file).with_name(name)
        return pa.schema([fields[name] for name in dict.fromkeys(names)])

    def text_schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema(self._described(names, self._file.text_schema))

    def strings(self) -> list[str]:
        return self._file.strings()

    def survey(self, only: frozenset[str] | None) -> Survey:
        extra = [name for name in self.extra_names if only and name in only]
        own = self._file.survey(only and only.difference(extra))
        return Survey.of_schema(self.select(extra)).add(own, self.path) if extra else own

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        stored: dict[str, pa.Field] = {}
        for field in wanted:
            name = self._spelling(field.name)
            if self._is_stored(name):
                stored.setdefault(name, field.with_name(name))
        if not self.is_json:  # JSON is parsed straight into a shared type, and the rest is cast.
            stored = {field.name: field for field in self._file.select(list(stored))}
        for field in wanted:
            if nested := self._nested.get(self._spelling(field.name)):
                stored.setdefault(nested.parent.name, nested.parent)
        return self._computed_chunks(list(stored.values()), wanted, self._column, size, rows)

    def _spelling(self, name: str) -> str:
        return self._spellings.get(name, name)

    def _is_stored(self, name: str) -> bool:
        """In JSON, a key that no row has simply reads as null."""
        is_added = name in self._partition or name in self._nested
        return not is_added and (self.is_json or name in self._own)

    def _described(
        self, names: Sequence[str], describe_stored: Callable[[Sequence[str]], pa.Schema]
    ) -> list[pa.Field]:
        """Describe columns by this file alone. One that it lacks is text."""
        spellings = {name: self._spelling(name) for name in names}
        stored = [name for name in spellings.values() if self._is_stored(name)]
        known = {field.name: field for field in describe_stored(stored)}
        known |= {name: nested.field for name, nested in self._nested.items()}
        text = pa.field("", pa.string(), metadata=UNTYPED)
        return [known.get(spelling, text).with_name(name) for name, spelling in spellings.items()]

    def _column(self, table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
        name = self._spelling(field.name)
        if name in self._partition:
            column = pa.chunked_array([_repeated(self._partition[name], pa.string(), len(table))])
        elif name in self._nested:
            column = self._nested[name].values(table, as_json=field.type == pa.json_())
        elif self._is_stored(name):
            column = table[name]
        else:
            return pa.nulls(len(table), field.type)
        return column if column.type == field.type else self._converted(column, field)

    def _converted(self, column: pa.ChunkedArray, field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if column.null_count == len(column):
            return pa.nulls(len(column), field.type)
        if field.type == pa.json_():
            return json_values(column, field.name)
        if field.type == pa.string():
            _, texts = typed_texts(column, field.name)
            return texts.cast(pa.string())
        try:
            return column.cast(field.type)
        except pa.ArrowException as error:
            raise ScoreError(
                f"{self.path}: {field.name!r} does not fit the type that it has in other files "
                f"({first_sentence(error)}); give it one type, or leave it out with --keep."
            ) from None


class EmptyPart(Reader):
    """A part with nothing in it, as Spark and Hive write for a task that had no rows.

    It has the shared columns or else those of its example, and any others that are asked of it.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        schema = self.source.shared_schema or pa.schema([])
        if example := self.source.example:
            schema = example.schema
            self.copyable = Copyable(csv=example.csv, json_array=example.json_array)
        self._fields = {field.name: field for field in schema}
        asked = [
            name for name in dict.fromkeys(request.expected) if not matching(schema.names, name)
        ]
        self.names = schema.names or asked
        self.extra_names = asked if schema else []

    @property
    def schema(self) -> pa.Schema:
        return self.select(self.names)

    def select(self, names: Sequence[str]) -> pa.Schema:
        typed = {name: field for name, field in self._fields.items() if field.type != pa.null()}
        return pa.schema([typed.get(name, (name, pa.string())) for name in dict.fromkeys(names)])

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        return iter(())


def _repeated(text: str | None, kind: pa.DataType, rows: int) -> pa.Array:
    if text is None:
        return pa.nulls(rows, kind)
    return pa.repeat(from_strings([text]).cast(kind)[0], rows)

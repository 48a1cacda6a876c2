"""Write Parquet by encoding every column afresh."""

from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import Any

import pyarrow as pa

from scorer.errors import ScoreError, first_sentence
from scorer.storage.appending import Appender
from scorer.tables.columns import with_fields, with_wide_indices
from scorer.tables.parquet.footer import (
    StoredParquet,
    TopColumn,
    columns_of,
    encode_footer,
    explained,
    is_leaf,
    kept_sorting,
    leaves_of,
)
from scorer.tables.parquet.output import (
    WrittenChunk,
    blank_footer,
    describe_group,
    dictionary_columns,
    encode_chunks,
    is_legacy_timestamp,
    kept_columns,
    output_keys,
    output_schema,
)
from scorer.tables.parquet.spec import MAGIC, Element, File, Logical, Type
from scorer.tables.parquet.thrift import I32, I64, STRUCT, TRUE, Struct, Value, get, struct_list
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer

ROW_GROUP_ROWS = 2**20
ROW_GROUP_BYTES = 2**25
ANNOTATIONS = (Element.CONVERTED_TYPE, Element.LOGICAL_TYPE)


class ParquetWriter(Writer):
    def __init__(self, file: Appender, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        self.needs = layout.kept()
        # A row group may gather the categories of many batches, which narrow indices cannot count.
        schema = output_schema(layout)
        fields = [field.with_type(with_wide_indices(field.type)) for field in schema]
        self._schema = pa.schema(fields, schema.metadata)
        self._batch_schema = self._schema
        if not layout.has_every_row:
            # Arrow writes a dictionary whole, with the values of the rows that were filtered out.
            # Given plain values, it builds a new one. The footer still declares the original types.
            self._batch_schema = pa.schema(map(_without_unordered_dictionaries, fields))
        # These are the kept columns that a Parquet input holds, by their positions in the output.
        self._originals: dict[int, TopColumn] = {}
        self._sorted_groups: deque[int] = deque()  # How many rows each has left to write.
        settings: dict[str, Any] = {"use_dictionary": dictionary_columns(self._schema)}
        self._sorting: list[Struct] = []
        if stored := layout.reader.copyable.parquet:
            originals = kept_columns(stored, layout)
            positions = [at for at, name in enumerate(layout.kept_names) if name in stored.columns]
            self._originals = dict(zip(positions, originals, strict=True))
            are_first = positions == list(range(len(positions)))
            with explained(stored.path):
                if are_first and layout.has_every_row:
                    self._sorting = _common_sorting(stored, originals)
                settings |= _time_settings(originals, layout.results)
            if self._sorting:
                self._sorted_groups.extend(g.rows for g in stored.footer.groups if g.rows)
        self._settings = settings
        try:
            self._footer = blank_footer(self._schema, settings)
        except pa.ArrowNotImplementedError as error:
            raise ScoreError(
                f"{layout.reader.path} has a column that Parquet cannot hold "
                f"({first_sentence(error, 200)}); leave it out with --keep."
            ) from error
        self._held: list[pa.Table] = []
        self._held_bytes = self._held_rows = 0
        self._groups: list[tuple[int, Future[list[WrittenChunk]]]] = []
        file.write(MAGIC)

    def encode(self, batch: Batch, results: pa.Table) -> pa.Table:
        columns = [*batch.table.select(self.needs.names).columns, *results.columns]
        return pa.Table.from_arrays(columns, schema=self._batch_schema)

    def write(self, encoded: pa.Table) -> None:
        self._held.append(encoded)
        self._held_bytes += encoded.nbytes
        self._held_rows += len(encoded)
        if self._sorted_groups:
            self._sorted_groups[0] -= len(encoded)
            if not self._sorted_groups[0]:  # The order holds only within a group of the input.
                self._sorted_groups.popleft()
                self._flush()
        if self._held_bytes >= ROW_GROUP_BYTES or self._held_rows >= ROW_GROUP_ROWS:
            self._flush()

    def finish(self) -> None:
        self._flush()
        footer = self._footer
        groups = [describe_group(rows, done.result(), self._sorting) for rows, done in self._groups]
        footer[File.GROUPS] = struct_list(groups)
        footer[File.ROWS] = Value(I64, sum(rows for rows, _ in self._groups))
        columns = columns_of(footer)
        for position, original in self._originals.items():
            _restore_annotations(original, columns[position])
        footer[File.KEY_VALUES] = output_keys(footer, self.layout)
        self.file.write(encode_footer(footer))

    def _flush(self) -> None:
        if self._held_rows:
            encode = partial(encode_chunks, self.file, self._held, self._settings)
            # A group takes much memory, and encoding is less than half of a run's work.
            written = self.file.append(encode, most_pending=max(1, self.file.threads // 2))
            self._groups.append((self._held_rows, written))
        self._held = []
        self._held_bytes = self._held_rows = 0


def _without_unordered_dictionaries(field: pa.Field) -> pa.Field:
    """An ordered dictionary is kept, because all its values together define a scale."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        return field if kind.ordered else field.with_type(kind.value_type)
    inner = [_without_unordered_dictionaries(kind.field(at)) for at in range(kind.num_fields)]
    return field.with_type(with_fields(kind, inner))


def _common_sorting(stored: StoredParquet, columns: list[TopColumn]) -> list[Struct]:
    """Return the sort keys if every row group has the same."""
    new_leaves = {leaf: at for at, leaf in enumerate(leaves_of(columns))}
    orders = [kept_sorting(group, new_leaves) for group in stored.footer.groups if group.rows]
    return orders[0] if orders and all(order == orders[0] for order in orders) else []


def _time_settings(columns: list[TopColumn], results: pa.Schema) -> dict[str, bool]:
    """Return settings that store times as the input did. Each applies to a whole file."""
    times, has_int96 = [], False
    has_int64 = any("timestamp" in str(field.type) for field in results)
    for element in (element for column in columns for element in column.elements):
        logical = get(element, Element.LOGICAL_TYPE, STRUCT, {})
        has_int96 |= get(element, Element.TYPE, I32, -1) == Type.INT96
        has_int64 |= Logical.TIMESTAMP in logical or is_legacy_timestamp(element)
        if Logical.TIME in logical:
            times.append(_is_true(get(logical, Logical.TIME, STRUCT), Logical.ADJUSTED_TO_UTC))
    return {
        "use_deprecated_int96_timestamps": has_int96 and not has_int64,
        "write_time_adjusted_to_utc": bool(times) and all(times),
    }


def _is_true(struct: Struct, field: int) -> bool:
    return field in struct and struct[field].kind == TRUE


def _restore_annotations(original: TopColumn, column: TopColumn) -> None:
    """Restore the types that Arrow changes or reads as plain bytes or structs, such as INTERVAL."""
    before, after = original.elements, column.elements
    if len(before) != len(after):  # A legacy list has gained a level.
        before, after = list(filter(is_leaf, before)), list(filter(is_leaf, after))
    for old, new in zip(before, after, strict=False):
        if _is_bare(new) and _storage(old) == _storage(new) and _is_opaque(old):
            new.update({field: old[field] for field in ANNOTATIONS if field in old})
        same_unit = old.get(Element.CONVERTED_TYPE) == new.get(Element.CONVERTED_TYPE)
        if is_legacy_timestamp(old) and same_unit:
            new.pop(Element.LOGICAL_TYPE, None)


def _is_bare(element: Struct) -> bool:
    return not any(field in element for field in ANNOTATIONS)


def _is_opaque(element: Struct) -> bool:
    """Tell bytes and annotated structs from numbers, lists and maps, which Arrow understands."""
    if is_leaf(element):
        return element[Element.TYPE].value in (Type.BYTE_ARRAY, Type.FIXED_LEN_BYTE_ARRAY)
    return Element.CONVERTED_TYPE not in element and Element.LOGICAL_TYPE in element


def _storage(element: Struct) -> tuple[int, int, int]:
    kind = get(element, Element.TYPE, I32, -1)
    length = get(element, Element.LENGTH, I32, 0) if kind == Type.FIXED_LEN_BYTE_ARRAY else 0
    return kind, length, get(element, Element.CHILDREN, I32, 0)

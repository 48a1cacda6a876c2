"""Write Parquet by encoding every column afresh."""

import io
from collections import deque
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from scorer.tables.parquet import thrift
from scorer.tables.parquet.footer import (
    TRAILER_BYTES,
    Column,
    columns_of,
    encode_footer,
    is_leaf,
    kept_sorting,
    leaves_of,
)
from scorer.tables.parquet.schema import (
    dictionary_columns,
    is_legacy_timestamp,
    kept_columns,
    output_keys,
    output_schema,
)
from scorer.tables.parquet.spec import Element, File, Logical, Sorting, Type
from scorer.tables.parquet.stored import StoredParquet, explained
from scorer.tables.parquet.thrift import I32, STRUCT, TRUE, Struct, get
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema, Writer

ROW_GROUP_BYTES = 2**25
ANNOTATIONS = (Element.CONVERTED_TYPE, Element.LOGICAL_TYPE)


class ParquetWriter(Writer):
    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        self.needs, self._schema = layout.kept(), output_schema(layout)
        # These are the kept columns that a Parquet input holds, by their places in the output.
        self._originals: dict[int, Column] = {}
        self._sorted_groups: deque[int] = deque()  # The rows still to come of each.
        settings: dict[str, Any] = {"use_dictionary": dictionary_columns(self._schema)}
        if stored := layout.reader.copyable.parquet:
            originals = kept_columns(stored, layout)
            places = [at for at, name in enumerate(layout.kept_names) if name in stored.columns]
            self._originals = dict(zip(places, originals, strict=True))
            are_first = places == list(range(len(places)))
            with explained(stored.path):
                sorting = _common_sorting(stored, originals) if are_first else []
                settings |= _time_settings(originals, layout.results)
            if sorting:
                settings["sorting_columns"] = sorting
                self._sorted_groups.extend(g.rows for g in stored.footer.groups if g.rows)
        self._sink = _Sink(file)
        self._writer = pq.ParquetWriter(self._sink, self._schema, **settings)
        self._held: list[pa.Table] = []
        self._held_bytes = 0

    def encode(self, batch: Batch, results: pa.Table) -> pa.Table:
        columns = [*batch.table.select(self.needs.names).columns, *results.columns]
        return pa.Table.from_arrays(columns, schema=self._schema)

    def write(self, encoded: pa.Table) -> None:
        self._held.append(encoded)
        self._held_bytes += encoded.nbytes
        if self._sorted_groups:
            self._sorted_groups[0] -= len(encoded)
            if not self._sorted_groups[0]:  # The order holds only within a group of the input.
                self._sorted_groups.popleft()
                self._flush()
        if self._held_bytes >= ROW_GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        self._flush()
        ending = self._sink.hold_back()
        self._writer.close()
        self.file.write(self._amended(ending.getvalue()))

    def abandon(self) -> None:
        self._sink.hold_back()
        with suppress(OSError, pa.ArrowException):
            self._writer.close()

    def _amended(self, ending: bytes) -> bytes:
        """Edit the footer at the end of what Arrow wrote on closing the file."""
        if not self._originals:
            return ending
        size = int.from_bytes(ending[-TRAILER_BYTES:][:4], "little")
        start = len(ending) - TRAILER_BYTES - size
        undecoded_groups = thrift.Summary((File.GROUPS,), lambda _, encoded: encoded)
        footer, _ = thrift.decode_at(ending, start, undecoded_groups)
        columns = columns_of(footer)
        for place, original in self._originals.items():
            _restore_annotations(original, columns[place])
        footer[File.KEY_VALUES] = output_keys(footer, self.layout)
        return ending[:start] + encode_footer(footer)

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held))
        self._held, self._held_bytes = [], 0


class _Sink:
    """Passes on what Arrow writes, until it is told to hold back the rest."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._target = file

    def write(self, data: bytes) -> int:
        return self._target.write(data)

    def hold_back(self) -> io.BytesIO:
        self._target = held = io.BytesIO()
        return held


def _common_sorting(stored: StoredParquet, columns: list[Column]) -> list[pq.SortingColumn]:
    """Return the sort keys if every row group has the same, since Arrow takes one set a file."""
    new_leaves = {leaf: at for at, leaf in enumerate(leaves_of(columns))}
    orders = [kept_sorting(group, new_leaves) for group in stored.footer.groups if group.rows]
    if not orders or any(order != orders[0] for order in orders):
        return []
    return [
        pq.SortingColumn(
            get(key, Sorting.LEAF, I32),
            descending=_is_true(key, Sorting.DESCENDING),
            nulls_first=_is_true(key, Sorting.NULLS_FIRST),
        )
        for key in orders[0]
    ]


def _time_settings(columns: list[Column], results: pa.Schema) -> dict[str, bool]:
    """Store times as the input did, where Arrow's one setting for a file can say so."""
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


def _restore_annotations(original: Column, column: Column) -> None:
    """Give back the types that Arrow changes, or reads as bare bytes or structs, like INTERVAL."""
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

"""Labelled rows that a caller holds in memory, read as if they were a file."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from scorer.errors import ScoreError, UsageError
from scorer.model.inmemory import as_arrow, text_column
from scorer.storage.places import place_of
from scorer.tables.dataset import NameList, Names, list_names, refuse_idle_options
from scorer.tables.extensions import parse_name
from scorer.tables.kinds import UNTYPED
from scorer.tables.reader import (
    BATCH_BYTES,
    BATCH_ROWS,
    Batch,
    Chunk,
    Copyable,
    Reader,
    ReadOptions,
    Request,
)
from scorer.tables.source import Source

NO_STYLE = Copyable()
# A column of mixed objects keeps their texts in a struct, which cannot pass for a text or a label.
OBJECT_TEXT = pa.struct([("python_object", pa.string())])


class Frame(Reader):
    """A table in memory. `name` stands for it in messages, and a writer follows `style`."""

    def __init__(
        self, table: pa.Table, name: str = "the table", style: Copyable = NO_STYLE
    ) -> None:
        source = Source(place_of(name), parse_name("typed.parquet"))
        super().__init__(Request(source, ReadOptions(), (), None))
        self.table, self.names, self.copyable = table, table.column_names, style
        self._fields = _struct_fields(table)
        self.extra_names = list(self._fields)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return self.table.schema.metadata or {}

    def select(self, names: Sequence[str]) -> pa.Schema:
        return self._with_fields(names).schema

    def _with_fields(self, names: Sequence[str]) -> pa.Table:
        """Return some columns, among which may be fields of structs."""
        names = list(dict.fromkeys(names))
        table = self.table.select([name for name in names if name not in self._fields])
        for name in names:
            if name in self._fields:
                table = table.append_column(name, self._fields[name])
        return table.select(names)

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        table = self._with_fields(wanted.names)
        step = max(1, min(rows, len(table) * size // max(1, table.get_total_buffer_size())))
        for start in range(0, len(table), step):
            yield partial(Batch, table.slice(start, step), min(1, (start + step) / len(table)))


def _struct_fields(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Return the fields inside a table's structs, by dotted names such as `review.body`."""
    fields: dict[str, pa.ChunkedArray] = {}
    level = table
    while any(pa.types.is_struct(kind) for kind in level.schema.types):
        level = level.flatten()
        fields |= dict(zip(level.column_names, level.columns, strict=True))
    own = set(table.column_names)
    return {name: values for name, values in fields.items() if name not in own}


Data: TypeAlias = Names | Frame


def as_data(data: Any) -> NameList | Frame:
    """Take the names of files, or a table of any library. A stream is read here, once."""
    if isinstance(data, Frame):
        return data
    names = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(names, Sequence) and all(isinstance(n, str | os.PathLike) for n in names):
        return list_names(names)
    pandas = sys.modules.get("pandas")
    if isinstance(data, Mapping) or (pandas and isinstance(data, pandas.DataFrame)):
        return Frame(_table_of_columns([(str(name), values) for name, values in data.items()]))
    if not isinstance(table := as_arrow(data), pa.Table):
        raise UsageError(
            f"The data is a {type(data).__name__}, and not a table; give a data frame, a dict of "
            "columns, or the names of files."
        )
    return Frame(table)


def file_names(*data_sets: Data | None) -> NameList:
    """List the names of those data sets that are not in memory."""
    on_disk = [data for data in data_sets if data and not isinstance(data, Frame)]
    return NameList(name for data in on_disk for name in list_names(data))


def check_reading(reading: ReadOptions, *data_sets: Data | None) -> None:
    """Refuse a reading option that describes none of the data, as the commands do."""
    refuse_idle_options(file_names(*data_sets), reading.given)


def _table_of_columns(columns: list[tuple[str, Any]]) -> pa.Table:
    """Convert each column by itself, so that one with a mix of types spoils no other."""
    typed, arrays = [], []
    for name, values in columns:
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise UsageError(f"{name!r} is a single value; give each column as a list.")
        if isinstance(values, Mapping):  # Arrow would take its keys for the rows.
            raise UsageError(
                f"{name!r} is a dict; give each column as a list, as to_dict('list') does."
            )
        try:
            array, metadata = pa.array(values, from_pandas=True), None
        except (pa.ArrowException, UnicodeError, OverflowError, TypeError):
            array, metadata = _mixed(values, name)
        if pa.types.is_temporal(array.type) and _has_several_types(values):
            array, metadata = _mixed(values, name)  # Arrow would make a date of a number.
        typed.append(pa.field(name, array.type, metadata=metadata))
        arrays.append(array)
    if len(set(map(len, arrays))) > 1:
        raise UsageError(
            "The table's columns differ in length; give each one a value for each row."
        )
    return pa.Table.from_arrays(arrays, schema=pa.schema(typed))


def _mixed(values: Any, name: str) -> tuple[pa.Array, dict[bytes, bytes] | None]:
    """Read texts and numbers as a CSV file's cells. Other objects can be neither text nor label."""
    try:
        return text_column(values, name), UNTYPED
    except ScoreError:
        cells = [None if _is_missing(value) else (str(value),) for value in values]
        return pa.array(cells, OBJECT_TEXT), None


def _has_several_types(values: Any) -> bool:
    holds_objects = isinstance(values, list | tuple) or getattr(values, "dtype", None) == "O"
    return holds_objects and len({type(value) for value in values if not _is_missing(value)}) > 1


def _is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and pandas.isna(value) is True)

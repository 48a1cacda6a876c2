"""Read every column of a data set, in the order in which training reads its rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from scorer.compute.arrays import from_strings
from scorer.errors import ScoreError, listing
from scorer.labelled.frames import OBJECT_TEXT, Frame
from scorer.labelled.reading import label_folders
from scorer.tables.cells import json_values
from scorer.tables.columns import as_text, with_fields, with_wide_indices
from scorer.tables.dataset import NameList, list_sources
from scorer.tables.folder import read_folder, text_files
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.jsonl.writer import spelled_as_written
from scorer.tables.reader import Copyable, ReadOptions
from scorer.tables.sharing import share_schema

VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
NARROW = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
MAX_NARROW_BYTES = 2**30


def read_whole_rows(
    names: NameList, reading: ReadOptions, columns: Sequence[str], for_json: bool
) -> Frame:
    """`columns` are those that the user named. Partition keys become columns too.

    With `for_json`, JSON values that a typed column would change are kept as they were written.
    """
    tables, style = [], Copyable()
    folders, others = label_folders(names, bool(columns))
    for folder in folders:
        table = pa.concat_tables(read_folder(folder, reading.encoding, (), None))
        files = from_strings([_printable(str(file)) for file in text_files(folder)])
        tables.append(table.add_column(0, "file", files))
    sources = share_schema(list_sources(others), reading, columns) if others else []
    as_written = for_json and all(source.name.format == "jsonl" for source in sources)
    for source in sources:
        keys = list(source.partition) if source.is_part else []
        with open_reader(source, reading, [*columns, *keys]) as reader:
            own = reader.schema.names
            refuse_repeated_names(own, source.place)
            wanted = reader.select([*own, *(key for key in keys if key in reader.extra_names)])
            if as_written:
                wanted = pa.schema(spelled_as_written(f) if f.name in own else f for f in wanted)
            tables.append(reader.read(wanted))
            if (csv := reader.copyable.csv) and not style.csv:
                style = Copyable(csv._replace(has_plain_lines=False))
    return Frame(_concatenated(tables), str(names), style)


def with_joined(rows: Frame, reading: ReadOptions, columns: Sequence[str]) -> Frame:
    """Add those `columns` that only a joined file has, so that text and label are both shown."""
    view = JoinedReader(rows, open_join(reading))
    found = dict.fromkeys(view.find(name, "--text or --label") for name in columns)
    joined = [name for name in found if view.is_joined(name)]
    if not joined:
        return rows
    table, added = rows.table, view.rows(rows.table, [], joined).joined
    for name in joined:
        table = table.append_column(name, added[name])
    return Frame(table, str(rows), rows.copyable)


def with_objects_as_text(rows: Frame) -> Frame:
    """Give a data frame's columns of mixed Python objects as the objects' text."""
    table = rows.table
    for at, field in enumerate(table.schema):
        if field.type == OBJECT_TEXT:
            table = table.set_column(at, field.name, pc.struct_field(table[at], 0))
    return Frame(table, str(rows), rows.copyable)


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def refuse_repeated_names(names: Sequence[str], source: object) -> None:
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise ScoreError(
            f"{source} has more than one column named {listing(repeated)}; rename them."
        )


def reorderable(table: pa.Table) -> pa.Table:
    """Replace the types whose rows Arrow cannot reorder, or cannot hold in a single array."""
    for at, field in enumerate(table.schema):
        replacements = VIEWS if table[at].nbytes < MAX_NARROW_BYTES else VIEWS | NARROW
        kind = with_wide_indices(_replaced(field.type, replacements))
        if kind != field.type:
            table = table.set_column(at, field.with_type(kind), table[at].cast(kind))
    return table


def _replaced(kind: pa.DataType, replacements: dict[pa.DataType, pa.DataType]) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        value_type = _replaced(kind.value_type, replacements)
        return pa.dictionary(kind.index_type, value_type, kind.ordered)
    if kind.num_fields:
        fields = [kind.field(at) for at in range(kind.num_fields)]
        return with_fields(kind, [f.with_type(_replaced(f.type, replacements)) for f in fields])
    return next((new for old, new in replacements.items() if kind == old), kind)


def _concatenated(tables: list[pa.Table]) -> pa.Table:
    """A column that a file lacks is null there, and one whose type is disputed becomes text."""
    tables = [table for table in tables if len(table)] or tables  # An empty file has no real types.
    types = defaultdict(set)
    for table in tables:
        for field in table.schema:
            if field.type != pa.null():
                types[field.name].add(field.type)
    disputed = {
        name for name, found in types.items() if len(found) > 1 and not _differ_only_in_width(found)
    }
    settled = []
    for table in tables:
        for at, name in enumerate(table.column_names):
            if name in disputed:
                column = table[at]
                if pa.types.is_nested(column.type):
                    column = json_values(column, name)
                if isinstance(column.type, pa.JsonType):
                    column = column.cast(column.type.storage_type)
                table = table.set_column(at, name, as_text(column, name).cast(pa.large_string()))
        settled.append(table)
    return pa.concat_tables(settled, promote_options="permissive")


def _differ_only_in_width(types: set[pa.DataType]) -> bool:
    kinds = (pa.types.is_signed_integer, pa.types.is_floating)
    return any(all(map(is_kind, types)) for is_kind in kinds)

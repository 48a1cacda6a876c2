"""Read every column of a data set, in the order in which training reads its rows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from scorer.compute.arrays import from_strings
from scorer.errors import ScoreError, listing
from scorer.evaluation.frames import Frame
from scorer.evaluation.labelled import label_folders
from scorer.tables.cells import json_values
from scorer.tables.columns import as_text
from scorer.tables.dataset import NameList, sources_in_silence
from scorer.tables.folder import read_folder, text_files
from scorer.tables.formats import open_reader
from scorer.tables.reader import Copyable, ReadOptions

# Arrow cannot reorder the rows of these types, so their plain equivalents stand in for them.
VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def read_whole_rows(names: NameList, reading: ReadOptions, columns: Sequence[str]) -> Frame:
    """`columns` are those that the user named. Partition keys become columns too."""
    tables, style = [], Copyable()
    folders, others = label_folders(names, bool(columns))
    for folder in folders:
        table = pa.concat_tables(read_folder(folder, reading.encoding, (), None))
        files = from_strings([_printable(str(file)) for file in text_files(folder)])
        tables.append(table.add_column(0, "file", files))
    for source in sources_in_silence(others) if others else []:
        is_part = source.siblings is not None
        shares_schema = is_part and source.name.format != "parquet"
        keys = list(source.partition) if is_part else []
        part = replace(source, shares_schema=shares_schema)
        with open_reader(part, reading, [*columns, *keys]) as reader:
            own = reader.schema.names
            refuse_repeated_names(own, source.place)
            wanted = [*own, *(key for key in keys if key in reader.extra_names)]
            tables.append(reader.read(reader.select(wanted)))
            if (csv := reader.copyable.csv) and not style.csv:
                style = Copyable(csv._replace(has_plain_lines=False))
    return Frame(_joined(tables), str(names), style)


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def refuse_repeated_names(names: Sequence[str], source: object) -> None:
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise ScoreError(
            f"{source} has more than one column named {listing(repeated)}; rename them."
        )


def reorderable(table: pa.Table) -> pa.Table:
    """Give texts wide offsets, since all the rows of a column end up in one array."""
    wider = VIEWS | {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
    for at, field in enumerate(table.schema):
        if field.type in VIEWS or (field.type in wider and table[at].nbytes >= 2**30):
            kind = wider[field.type]
            table = table.set_column(at, field.with_type(kind), table[at].cast(kind))
    return table


def _joined(tables: list[pa.Table]) -> pa.Table:
    """A column that a file lacks is null there, and one whose type is disputed becomes text."""
    types = defaultdict(set)
    for table in tables:
        for field in table.schema:
            if field.type != pa.null():
                types[field.name].add(field.type)
    disputed = {name for name, found in types.items() if len(found) > 1 and not _agree(found)}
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


def _agree(types: set[pa.DataType]) -> bool:
    """Say whether the types differ only in width, so that one of them holds all the values."""
    kinds = (pa.types.is_signed_integer, pa.types.is_floating)
    return any(all(map(is_kind, types)) for is_kind in kinds)

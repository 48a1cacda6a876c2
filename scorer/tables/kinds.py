"""Find the type that holds all of a column's values, in one file or in several."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from scorer.errors import ScoreError
from scorer.tables.columns import is_string, with_wide_indices

# The kinds of value are bits, so that one integer can hold all that a column has had.
NULL = 0
BOOLEAN = 1
INTEGER = 2
LONG_INTEGER = 4  # It fits 64 bits, but a float would round it.
HUGE_INTEGER = 8
FLOAT = 16
STRING = 32
NESTED = 64
CELL = 128  # A cell of a CSV file or a workbook, which may stand for anything.

UNTYPED = {b"untyped": b"true"}  # Metadata of a string field whose values may be numbers.
MAX_COLUMNS = 200_000  # The limit for a text file.
MAX_KEYS = 1_000_000
# A table has a cell for every key in every row. Past this many keys, enough cells must be filled.
MAX_SPARSE_KEYS = 1000
MIN_FILLED_SHARE = 0.01
KEEP_FEWER = "name the keys that you need with --text and --keep"


@dataclass
class Survey:
    """The kinds of value in each column of some rows. Only JSON counts `rows` and `members`."""

    kinds: dict[str, int]  # It names every column, in order.
    rows: int = 0
    members: int = 0  # The key-value pairs in those rows.
    types: dict[str, set[pa.DataType]] = field(default_factory=dict)  # The types that files state.

    @staticmethod
    def of_schema(schema: pa.Schema) -> "Survey":
        kinds, types = {}, {}
        for column in schema:
            is_untyped = column.metadata == UNTYPED
            kinds[column.name] = CELL if is_untyped else NULL
            if not is_untyped and column.type != pa.null():
                types[column.name] = {with_wide_indices(column.type)}
        return Survey(kinds, types=types)

    @staticmethod
    def of_workbook(table: pa.Table, only: frozenset[str] | None) -> "Survey":
        """Here a blank column has no type, and every integer is small enough for a float."""
        table = table.select([name for name in table.column_names if only is None or name in only])
        survey = Survey.of_schema(table.schema)
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_blank = column.null_count == len(column)
            if is_blank or column.type == pa.int64():
                survey.kinds[name] = NULL if is_blank else INTEGER
                survey.types.pop(name, None)
        return survey

    def add(self, other: "Survey", source: object) -> "Survey":
        """Take in further rows, and return this survey. `source` names them in a message."""
        for name, kind in other.kinds.items():
            self.kinds[name] = self.kinds.get(name, NULL) | kind
        if len(self.kinds) > MAX_KEYS:
            raise ScoreError(f"{source} has over {MAX_KEYS:,} distinct keys; {KEEP_FEWER}.")
        for name, types in other.types.items():
            self.types.setdefault(name, set()).update(types)
        self.rows += other.rows
        self.members += other.members
        return self

    def renamed(self, old_names: Mapping[str, str]) -> "Survey":
        """Keep some columns. `old_names` has the present name of each, by its new one."""
        kinds = {new: self.kinds.get(old, NULL) for new, old in old_names.items()}
        types = {new: self.types[old] for new, old in old_names.items() if old in self.types}
        return Survey(kinds, self.rows, self.members, types)

    def has_values(self, name: str) -> bool:
        return self.kinds.get(name, NULL) != NULL or name in self.types

    def select(self, names: Sequence[str], source: object) -> pa.Schema:
        cells = self.rows * len(names)
        is_sparse = len(names) > MAX_SPARSE_KEYS and self.members < MIN_FILLED_SHARE * cells
        if is_sparse or len(names) > MAX_COLUMNS:
            raise ScoreError(
                f"{source} has {len(names):,} distinct keys in {self.rows:,} rows, too many to "
                f"make a column of each; {KEEP_FEWER}, or write JSON Lines."
            )
        return pa.schema([self.field(name) for name in dict.fromkeys(names)])

    def field(self, name: str) -> pa.Field:
        kinds, types = self.kinds.get(name, NULL), self.types.get(name, set())
        if kinds == NULL and (common := _common_type(types)) is not None:
            return pa.field(name, common)
        for stated in types:
            kinds |= _kind_of(stated)
        kind = arrow_type(kinds)
        is_mixed = kind == pa.string() and kinds not in (NULL, STRING)
        return pa.field(name, kind, metadata=UNTYPED if is_mixed else None)


def _common_type(types: set[pa.DataType]) -> pa.DataType | None:
    """Unite the types that `arrow_type` would turn into text: times, structs and the like."""
    if len(types) <= 1:
        return next(iter(types), None)
    if types == {pa.date32(), pa.timestamp("us")}:  # A workbook gives midnight as a date.
        return pa.timestamp("us")
    families = (pa.types.is_nested, pa.types.is_timestamp, pa.types.is_decimal)
    if any(all(map(is_member, types)) for is_member in families):
        schemas = [pa.schema([("", stated)]) for stated in sorted(types, key=str)]
        with suppress(pa.ArrowException):
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return None


def _kind_of(stated: pa.DataType) -> int:
    if pa.types.is_nested(stated) or isinstance(stated, pa.JsonType):
        return NESTED
    if pa.types.is_integer(stated):
        return {pa.int64(): LONG_INTEGER, pa.uint64(): HUGE_INTEGER}.get(stated, INTEGER)
    if pa.types.is_floating(stated):
        return FLOAT
    if pa.types.is_boolean(stated):
        return BOOLEAN
    return STRING if is_string(stated) else CELL


def arrow_type(kinds: int) -> pa.DataType:
    """Return the type that holds every value of these kinds. Mixed kinds become text."""
    if kinds & NESTED:
        return pa.json_()
    for allowed, kind in (
        (BOOLEAN, pa.bool_()),
        (INTEGER | LONG_INTEGER, pa.int64()),
        (INTEGER | FLOAT, pa.float64()),
    ):
        if kinds and kinds | allowed == allowed:
            return kind
    return pa.string()

"""Read JSON Lines, with column types that lose nothing."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, read_only
from scorer.compute.parallel import ordered_map, usable_cores
from scorer.errors import ScoreError
from scorer.tables.columns import NESTED_TEXT, matching
from scorer.tables.jsonl import syntax
from scorer.tables.jsonl.values import copy_values
from scorer.tables.lines import LineReader, block_size, cut_out
from scorer.tables.reader import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAX_COLUMNS,
    UNTYPED,
    Batch,
    Chunk,
    Copyable,
    Request,
)
from scorer.tables.records import NONE, Records, scan

SAMPLE_BYTES = 2**14
BATCH_CELLS = 2**22
MAX_KEYS = 1_000_000
# A table has a cell for every key in every row. Past this many keys, most cells must not be gaps.
MAX_SPARSE_KEYS = 1000
MIN_FILLED_SHARE = 0.01
NOT_AN_OBJECT = "is not a JSON object; put one whole object on each line"
KEEP_FEWER = "name the keys that you need with --text and --keep"


class _Objects(NamedTuple):
    """The well-formed lines of a block."""

    lines: pa.Array
    line_numbers: Array
    members: syntax.Members
    keys: list[str]  # Each distinct key, in the order of its first use.
    key_codes: Array  # Each member's position in `keys`.


class _Survey(NamedTuple):
    """What some rows hold."""

    kinds: dict[str, int]  # The kinds of value that each key has, as bits.
    rows: int
    members: int


class JsonReader(LineReader):
    copyable = Copyable(json_lines=True)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        expected = request.expected
        sample: dict[str, int] = {}
        for records in self._records(SAMPLE_BYTES, BATCH_ROWS):
            sample = self._survey_block(records, None).kinds
            if sample:
                break
        # A file with no keys has whichever columns are asked of it.
        self.names = list(sample or dict.fromkeys(expected))
        self._whole_file: _Survey | None = None
        if sample and not all(matching(self.names, name) for name in expected):
            self.names = list(self._survey_all_keys().kinds)

    @cached_property
    def schema(self) -> pa.Schema:
        """Every key's type, which takes a pass over the whole file."""
        return pa.schema([_field(*item) for item in self._survey_all_keys().kinds.items()])

    def select(self, names: Sequence[str]) -> pa.Schema:
        if not names:
            return pa.schema([])
        kinds, rows, members = self._whole_file or self._survey(set(names))
        is_sparse = len(names) > MAX_SPARSE_KEYS and members < MIN_FILLED_SHARE * rows * len(names)
        if is_sparse or len(names) > MAX_COLUMNS:
            raise ScoreError(
                f"{self.path} has {len(names):,} distinct keys in {rows:,} rows, too many to make "
                f"a column of each; {KEEP_FEWER}, or write JSON Lines."
            )
        return pa.schema([_field(name, kinds.get(name, 0)) for name in dict.fromkeys(names)])

    def strings(self) -> list[str]:
        kinds = self._survey_all_keys().kinds
        return [name for name in kinds if _arrow_type(kinds[name]) == pa.string()]

    def text_schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in dict.fromkeys(names)])

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        most_rows = min(rows, BATCH_CELLS // max(len(wanted), 1) + 1)
        for records in self._records(block_size(size, wanted), most_rows):
            yield partial(self._parse, records, wanted)

    def _records(self, size: int, most_rows: int) -> Iterator[Records]:
        for records in scan(self.blocks(size), NONE, NONE, 1, most_rows):
            self.check_sizes(records.widths, records.lines)
            yield records

    def _objects(self, records: Records) -> _Objects:
        data = read_only(records.data)
        lines = self.checked(cut_out(records.data, records.bounds))
        members = syntax.find_members(data, records.bounds)
        if not members.well_formed.all():
            lines = cut_out(records.data, records.bounds[members.well_formed])
        keys = copy_values(data, members.keys, as_json=False).dictionary_encode()
        line_numbers = records.lines[members.well_formed]
        key_codes = np.from_dlpack(keys.indices) if len(keys) else np.empty(0, np.int32)
        return _Objects(lines, line_numbers, members, keys.dictionary.to_pylist(), key_codes)

    def _parse(self, records: Records, wanted: pa.Schema) -> Batch:
        objects = self._objects(records)
        members = objects.members
        for row in np.flatnonzero(~members.well_formed):
            start, stop = records.bounds[row]
            line = records.data[start:stop]
            if line.strip():
                self.malformed(records.lines[row], line, NOT_AN_OBJECT)

        data = read_only(records.data)
        columns = []
        for field, cells in zip(wanted, _member_of_each_cell(objects, wanted.names), strict=True):
            rows = np.flatnonzero(cells >= 0)
            as_json = field.type == pa.json_()
            nested_rows = rows[members.kinds[cells[rows]] == syntax.NESTED]
            if len(nested_rows) and not as_json:
                line_number = objects.line_numbers[nested_rows[0]]
                raise ScoreError(f"{self.path}, line {line_number}: {field.name!r} {NESTED_TEXT}")
            bounds = np.zeros((len(cells), 2), np.int64)
            bounds[rows] = members.values[cells[rows]]
            texts = copy_values(data, bounds, as_json=as_json)
            columns.append(texts.cast(pa.string()).cast(field.type))
        return Batch(pa.Table.from_arrays(columns, schema=wanted), records.progress, objects.lines)

    def _survey_all_keys(self) -> _Survey:
        if self._whole_file is None:
            survey = self._survey(None)
            self._whole_file = survey._replace(kinds=dict.fromkeys(self.names, 0) | survey.kinds)
        return self._whole_file

    def _survey(self, only: set[str] | None) -> _Survey:
        """Read the whole file for the kinds of some keys, or of all. Malformed lines have none."""
        kinds: dict[str, int] = {}
        rows = members = 0
        blocks = self._records(BATCH_BYTES, BATCH_ROWS)
        for found in ordered_map(partial(self._survey_block, only=only), blocks, usable_cores()):
            for name, kind in found.kinds.items():
                kinds[name] = kinds.get(name, 0) | kind
            rows += found.rows
            members += found.members
            if len(kinds) > MAX_KEYS:
                raise ScoreError(f"{self.path} has over {MAX_KEYS:,} distinct keys; {KEEP_FEWER}.")
        return _Survey(kinds, rows, members)

    def _survey_block(self, records: Records, only: set[str] | None) -> _Survey:
        objects = self._objects(records)
        bits = np.zeros(len(objects.keys), np.int64)
        np.bitwise_or.at(bits, objects.key_codes, objects.members.kinds)
        pairs = zip(objects.keys, bits.tolist(), strict=True)
        kinds = {name: kind for name, kind in pairs if only is None or name in only}
        return _Survey(kinds, len(objects.lines), len(objects.key_codes))


def _member_of_each_cell(objects: _Objects, names: list[str]) -> Array:
    """Return the member that each of some keys has in each row, or -1 if it is absent or null."""
    column_of_name = {name: column for column, name in enumerate(names)}
    column_of_key = np.array([column_of_name.get(key, -1) for key in objects.keys], np.int64)
    columns = column_of_key[objects.key_codes]
    chosen = np.flatnonzero(columns >= 0)
    is_null = objects.members.kinds[chosen] == syntax.NULL
    cells = np.full((len(names), len(objects.lines)), -1)
    # Where an object repeats a key, the last value stands, as in most JSON parsers.
    cells[columns[chosen], objects.members.rows[chosen]] = np.where(is_null, -1, chosen)
    return cells


def _arrow_type(kinds: int) -> pa.DataType:
    """Return the type that holds every value of these kinds. Mixed kinds become text."""
    if kinds & syntax.NESTED:
        return pa.json_()
    for allowed, arrow_type in (
        (syntax.BOOLEAN, pa.bool_()),
        (syntax.INTEGER | syntax.LONG_INTEGER, pa.int64()),
        (syntax.INTEGER | syntax.FLOAT, pa.float64()),
    ):
        if kinds and kinds | allowed == allowed:
            return arrow_type
    return pa.string()


def _field(name: str, kinds: int) -> pa.Field:
    arrow_type = _arrow_type(kinds)
    is_mixed = arrow_type == pa.string() and kinds not in (syntax.NULL, syntax.STRING)
    return pa.field(name, arrow_type, metadata=UNTYPED if is_mixed else None)

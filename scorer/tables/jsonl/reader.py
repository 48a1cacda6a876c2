"""Read JSON Lines or a JSON array, with column types that lose nothing."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, read_only
from scorer.compute.parallel import ordered_map, usable_cores
from scorer.errors import ScoreError
from scorer.tables.columns import NESTED_TEXT, matching, splits
from scorer.tables.jsonl import syntax
from scorer.tables.jsonl.array import array_as_lines
from scorer.tables.jsonl.values import copy_values
from scorer.tables.kinds import NESTED, NULL, Survey
from scorer.tables.lines import LineReader, block_size
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Batch, Chunk, Copyable, EmptyFile, Request
from scorer.tables.records import Marks, Records, scan
from scorer.tables.strings import cut_out

SAMPLE_BYTES = 2**14
BATCH_CELLS = 2**22
ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*\{")


class _Objects(NamedTuple):
    """The well-formed lines of a block."""

    lines: pa.Array
    line_numbers: Array
    members: syntax.Members
    keys: list[str]  # Each distinct key, in the order of its first use.
    key_codes: Array  # Each member's position in `keys`.


class JsonReader(LineReader):
    is_json = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._is_array = self._starts_an_array()
        if self._is_array:
            self.row_unit = "item"
        self.copyable = Copyable(json_lines=True, json_array=self._is_array)
        self._whole_file: Survey | None = None
        sample: dict[str, int] = {}
        is_blank = True
        for records in self._records(SAMPLE_BYTES, BATCH_ROWS):
            is_blank = is_blank and not records.data.strip()
            sample = self._survey_block(records, None).kinds
            if sample:
                break
        if is_blank and self.source.is_part:
            raise EmptyFile(f"{self.path} is empty.")
        # A file with no keys has whichever columns are asked of it.
        self.names = list(sample or dict.fromkeys(request.expected))
        if sample and not all(self._may_have(name) for name in request.expected):
            self.names = list(self.survey(None).kinds)

    @cached_property
    def schema(self) -> pa.Schema:
        """Every key's type, which takes a pass over the whole file."""
        survey = self.survey(None)
        return pa.schema([survey.field(name) for name in survey.kinds or self.names])

    def select(self, names: Sequence[str]) -> pa.Schema:
        if not names:
            return pa.schema([])
        return self.survey(frozenset(names)).select(names, self.path)

    def strings(self) -> list[str]:
        return [field.name for field in self.schema if field.type == pa.string()]

    def survey(self, only: frozenset[str] | None) -> Survey:
        """This reads the whole file. Malformed lines are ignored."""
        if self._whole_file:
            return self._whole_file
        total = Survey({})
        blocks = self._records(BATCH_BYTES, BATCH_ROWS)
        signature = self.path.signature()
        is_small = signature is not None and int(signature[0]) < BATCH_BYTES // 8
        threads = 1 if is_small else usable_cores()
        for found in ordered_map(partial(self._survey_block, only=only), blocks, threads):
            total = total.add(found, self.path)
        if only is None:
            self._whole_file = total
        return total

    def text_schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in dict.fromkeys(names)])

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        most_rows = min(rows, BATCH_CELLS // max(len(wanted), 1) + 1)
        for records in self._records(block_size(size, wanted), most_rows):
            yield partial(self._parse, records, wanted)

    def _records(self, size: int, most_rows: int) -> Iterator[Records]:
        blocks = self.blocks(size)
        if self._is_array:
            blocks = array_as_lines(self.path, blocks)
        for records in scan(blocks, Marks(), 1, most_rows):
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
                self.malformed(records.lines[row], line, self._problem(line))

        data = read_only(records.data)
        columns = []
        for field, cells in zip(wanted, _member_of_each_cell(objects, wanted.names), strict=True):
            rows = np.flatnonzero(cells >= 0)
            if not len(rows):  # The type may be another file's, to which text cannot be cast.
                columns.append(pa.nulls(len(cells), field.type))
                continue
            as_json = field.type == pa.json_()
            nested_rows = rows[members.kinds[cells[rows]] == NESTED]
            if len(nested_rows) and not as_json:
                line_number = objects.line_numbers[nested_rows[0]]
                where = f"{self.path}, {self.row_unit} {line_number}"
                raise ScoreError(f"{where}: {field.name!r} {NESTED_TEXT}")
            bounds = np.zeros((len(cells), 2), np.int64)
            bounds[rows] = members.values[cells[rows]]
            texts = copy_values(data, bounds, as_json=as_json)
            columns.append(texts.cast(pa.string()).cast(field.type))
        table = pa.Table.from_arrays(columns, schema=wanted)
        return Batch(table, records.progress, objects.lines, objects.keys)

    def _may_have(self, name: str) -> bool:
        return bool(matching(self.names, name) or any(splits(self.names, name)))

    def _starts_an_array(self) -> bool:
        """In a .jsonl file, a bracket that no object follows starts a malformed line instead."""
        head, _ = next(self.blocks(SAMPLE_BYTES))
        if self.name.kind == ".json":
            return head.lstrip().startswith(b"[")
        return bool(ARRAY_OF_OBJECTS.match(head))

    def _problem(self, line: bytes) -> str:
        if line.strip() == b"{":
            return (
                "is not a JSON object, but the start of one; save the rows as one array of "
                "objects, put one whole object on each line"
            )
        cause = ""
        try:
            json.loads(line.decode())
        except json.JSONDecodeError as error:
            cause = f" ({error.msg}: character {error.pos + 1:,})"
        except (RecursionError, ValueError):  # Python limits the nesting and an integer's digits.
            pass
        remedy = "repair it" if self._is_array else "put one whole object on each line"
        return f"is not a JSON object{cause}; {remedy}"

    def _survey_block(self, records: Records, only: frozenset[str] | None) -> Survey:
        objects = self._objects(records)
        bits = np.zeros(len(objects.keys), np.int64)
        np.bitwise_or.at(bits, objects.key_codes, objects.members.kinds)
        pairs = zip(objects.keys, bits.tolist(), strict=True)
        kinds = {name: kind for name, kind in pairs if only is None or name in only}
        return Survey(kinds, len(objects.lines), len(objects.key_codes))


def _member_of_each_cell(objects: _Objects, names: list[str]) -> Array:
    """Return the member that each of some keys has in each row, or -1 if it is absent or null."""
    column_of_name = {name: column for column, name in enumerate(names)}
    column_of_key = np.array([column_of_name.get(key, -1) for key in objects.keys], np.int64)
    columns = column_of_key[objects.key_codes]
    chosen = np.flatnonzero(columns >= 0)
    is_null = objects.members.kinds[chosen] == NULL
    cells = np.full((len(names), len(objects.lines)), -1)
    # Where an object repeats a key, the last value is used, as in most JSON parsers.
    cells[columns[chosen], objects.members.rows[chosen]] = np.where(is_null, -1, chosen)
    return cells

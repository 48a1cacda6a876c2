"""Read JSON Lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from scorer.compute.arrays import Array, read_only, to_arrow
from scorer.compute.kernels import kernel
from scorer.compute.parallel import ordered_map, usable_cores
from scorer.storage.places import Place
from scorer.tables.columns import matching
from scorer.tables.jsonl import types
from scorer.tables.lines import LineReader, cut_out
from scorer.tables.reader import BATCH_BYTES, Batch, Chunk, ReadOptions
from scorer.tables.records import NONE, scan

SAMPLE_BYTES = 2**14
NOT_AN_OBJECT = "is not a JSON object; put one whole object on each line"
OPEN, CLOSE, SPACE = b"{} "
ARROW_KINDS = {
    "null": set(),
    "bool": {types.BOOLEAN},
    "int64": {types.INTEGER},
    "double": {types.FLOAT},
    "string": {types.STRING},
    "timestamp[s]": {types.STRING},
}


class Block(NamedTuple):
    data: bytes
    bounds: Array
    lines: Array
    progress: float


class JsonReader(LineReader):
    def __init__(self, path: Place, reading: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(path, reading, expected)
        self.bad_rows = {}  # here they only have no keys; the caller says what becomes of them
        sample: dict[str, set[int]] = {}
        for block in islice(self._blocks(SAMPLE_BYTES), 1):
            sample = self._exact_kinds(block)
        # A file with no rows has whichever columns are asked of it.
        self.names = list(sample or dict.fromkeys(expected))
        if sample and not all(matching(self.names, name) for name in expected):
            self.names = self.schema.names
        self.bad_rows = None

    @cached_property
    def schema(self) -> pa.Schema:
        """Every key's type, which takes a pass over the whole file."""
        kinds: dict[str, set[int]] = {name: set() for name in self.names}
        for found in ordered_map(self._kinds, self._blocks(), usable_cores()):
            for name, more in found.items():
                kinds.setdefault(name, set()).update(more)
        return pa.schema([types.field_for(name, found) for name, found in kinds.items()])

    def text_schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in dict.fromkeys(names)])

    def chunks(self, wanted: pa.Schema, size: int = BATCH_BYTES) -> Iterator[Chunk]:
        for block in self._blocks(size):
            yield partial(self._parse, block, wanted)

    def _blocks(self, size: int = BATCH_BYTES) -> Iterator[Block]:
        records = scan(self.blocks(size), NONE, NONE, 1, self.batch_rows)
        for data, bounds, widths, lines, _, progress in records:
            self.check_sizes(widths, lines)
            bounds, braced = bounds.copy(), np.empty(len(bounds), bool)
            _trim(read_only(data), bounds, braced)
            for row in np.flatnonzero(~braced & (bounds[:, 0] < bounds[:, 1])):
                self.checked(cut_out(data, bounds[row : row + 1]))
                self.malformed(lines[row], data[slice(*bounds[row])], NOT_AN_OBJECT)
            if braced.any():
                yield Block(data, bounds[braced], lines[braced], progress)

    def _parse(self, block: Block, wanted: pa.Schema) -> Batch:
        lines = self.checked(cut_out(block.data, block.bounds))
        table = None if pa.json_() in wanted.types else _parse_quickly(block, wanted)
        if table is None:
            rows = self._objects(block)
            columns = [types.column((r.get(f.name) for r in rows.values()), f) for f in wanted]
            table = pa.Table.from_arrays(columns, schema=wanted)
            lines = lines.take(to_arrow(np.array(list(rows), np.int64)))
        return Batch(table, block.progress, lines)

    def _kinds(self, block: Block) -> dict[str, set[int]]:
        table = _parse_quickly(block, None)
        if table is None or any(map(_may_be_rounded, table.columns)):
            return self._exact_kinds(block)
        return {f.name: ARROW_KINDS.get(str(f.type), {types.NESTED}) for f in table.schema}

    def _exact_kinds(self, block: Block) -> dict[str, set[int]]:
        kinds: dict[str, set[int]] = defaultdict(set)
        for row in self._objects(block).values():
            for name, value in row.items():
                kinds[name].update(() if value is None else [types.kind_of(value)])
        return kinds

    def _objects(self, block: Block) -> dict[int, dict[str, Any]]:
        """Return the well-formed rows by their position in the block."""
        rows = {}
        for at, (start, stop) in enumerate(block.bounds.tolist()):
            try:
                rows[at] = types.parse(block.data[start:stop].decode())
            except UnicodeError:
                raise self.wrong_encoding() from None
            except (ValueError, RecursionError):
                self.malformed(block.lines[at], block.data[start:stop], NOT_AN_OBJECT)
        return rows


def _parse_quickly(block: Block, wanted: pa.Schema | None) -> pa.Table | None:
    """Parse with Arrow, or return None if the block is beyond it."""
    text = pa.py_buffer(block.data)[block.bounds[0, 0] : block.bounds[-1, 1]]
    with suppress(pa.ArrowException):
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=wanted,
                unexpected_field_behavior="infer" if wanted is None else "ignore",
            ),
        )
        if len(table) == len(block.bounds):
            return table
    return None


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    if column.type not in (pa.int64(), pa.float64()):
        return False
    return any(abs(end or 0) >= 2**53 for end in pc.min_max(column).as_py().values())


@kernel
def _trim(data: Array, bounds: Array, braced: Array) -> None:
    """Trim white space from rows, and mark those that are in braces."""
    for row in range(len(bounds)):
        start, stop = bounds[row, 0], bounds[row, 1]
        while start < stop and data[start] <= SPACE:
            start += 1
        while start < stop and data[stop - 1] <= SPACE:
            stop -= 1
        braced[row] = start < stop and data[start] == OPEN and data[stop - 1] == CLOSE
        bounds[row, 0], bounds[row, 1] = start, stop

"""Read Parquet in batches of a bounded size. There are three ways to decode a batch:

- Several small row groups are decoded whole, on a worker's thread.
- A large row group of flat columns is cut at page boundaries, and workers decode the runs of pages.
- Any other row group is decoded in order, on the reading thread.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scorer.compute.arrays import Array, codes_of
from scorer.compute.slicing import even_runs, text_sizes
from scorer.errors import ScoreError, listing
from scorer.tables.columns import as_text, distinct_names, is_string
from scorer.tables.parquet import sizing
from scorer.tables.parquet.footer import (
    Damaged,
    Footer,
    RowGroup,
    StoredParquet,
    explained,
    leaves_of,
)
from scorer.tables.parquet.runs import RunDecoder
from scorer.tables.parquet.shares import Share
from scorer.tables.parquet.sizing import ChunkPages, Leaf, RowLimit, bundles
from scorer.tables.parquet.spec import Element, Type
from scorer.tables.parquet.thrift import I32, get
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Batch, Chunk, Copyable, Reader, Request

FIRST_BATCH_ROWS = 8

MAX_MICROSECONDS = 2**63 // 1000 - 1  # That many still fit as nanoseconds.


class ParquetReader(Reader):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.file = self.source.open()
        with explained(self.path):
            self.footer = Footer(self.file)
            self._check_self_contained()
            unit, self._too_precise = _choose_int96_unit(self.file, self.footer)
            self._settings = {
                "coerce_int96_timestamp_unit": unit,
                "page_checksum_verification": True,
                "pre_buffer": False,  # With it, memory grows with the file.
            }
            self._parquet = pq.ParquetFile(self.file, buffer_size=2**20, **self._settings)
            own_schema = self._parquet.schema_arrow
            self.names = distinct_names(own_schema.names)
            fields = map(pa.Field.with_name, own_schema, self.names)
            self._schema = pa.schema(fields, own_schema.metadata)
            if len(self.names) != len(self.footer.columns):
                raise Damaged("its schema has stray columns")
        self._fitting_rows = FIRST_BATCH_ROWS
        # A column whose repeated name was numbered cannot be copied with its description.
        described = zip(self.names, own_schema.names, self.footer.columns, strict=True)
        columns = {name: column for name, own_name, column in described if name == own_name}
        metadata = self._schema.metadata or {}
        stored = StoredParquet(self.path, self.file, self.footer, columns, metadata)
        self.copyable = Copyable(parquet=stored)

    def close(self) -> None:
        self.file.close()

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        """A batch is a part of one row group, or else several whole ones."""
        names = set(wanted.names)
        positions = [at for at, name in enumerate(self.names) if name in names]
        self._check_precision(positions)
        self._fitting_rows = FIRST_BATCH_ROWS
        schema = pa.schema([self._schema.field(at) for at in positions])
        columns = [self.footer.columns[at] for at in positions]
        leaves = leaves_of(columns)
        done = 0
        with explained(self.path):
            decoders = self._run_decoders(positions, size)
            # Each row group has its own categories, which one batch could not hold.
            has_categories = any(pa.types.is_dictionary(field.type) for field in schema)
            bundle_rows = 0 if has_categories else rows
            for numbers in bundles(self.footer, self._wanted_groups(), columns, size, bundle_rows):
                if len(numbers) > 1:
                    done += self._rows_in(numbers)
                    progress = done / self.footer.rows
                    yield partial(self._decode_groups, numbers, leaves, schema, progress)
                    continue
                [number] = numbers
                group = self.footer.groups[number]
                pages = self._pages(group, leaves, size)
                chunks = list(pages.values())
                cuts = sizing.page_cuts(chunks, size, rows) if decoders and pages else []
                for start, stop in cuts:
                    done += stop - start
                    run, progress = range(start, stop), done / self.footer.rows
                    yield partial(self._decode_runs, decoders, chunks, run, schema, progress)
                if not cuts:
                    for batch in self._stream(number, leaves, pages, size, rows):
                        done += len(batch)
                        yield partial(self._expand, batch, schema, done / self.footer.rows)

    def _wanted_groups(self) -> list[int]:
        numbers = [number for number, group in enumerate(self.footer.groups) if group.rows]
        if isinstance(self.source, Share):
            return [number for number in numbers if number in self.source.groups]
        return numbers

    def _rows_in(self, numbers: list[int]) -> int:
        return sum(self.footer.groups[number].rows for number in numbers)

    def _check_self_contained(self) -> None:
        for path in {chunk.file_path for group in self.footer.groups for chunk in group.chunks}:
            name = path.decode(errors="replace")
            if name and PurePosixPath(name).name != self.path.name:
                raise ScoreError(
                    f"{self.path} only describes rows that are in other files, such as "
                    f"{listing([name])}; score those files."
                )

    def _check_precision(self, positions: list[int]) -> None:
        if lossy := [self.names[at] for at in self._too_precise if at in positions]:
            raise ScoreError(
                f"{self.path} has nanoseconds in {listing(lossy)} as well as dates outside the "
                "years 1677 to 2262, and no Arrow type holds both; leave it out with --keep."
            )

    def _pages(self, group: RowGroup, leaves: list[int], size: int) -> dict[int, ChunkPages]:
        """Read the page headers, unless the group is too small for them to matter."""
        chunks = {leaf: group.chunks[leaf] for leaf in leaves}
        stored = sum(chunk.raw_size for chunk in chunks.values())
        at_worst = sum(chunk.largest_decoded_size for chunk in chunks.values())
        if stored <= size and at_worst <= sizing.MAX_DECODED:
            return {}
        limit = self.footer.start
        return {
            leaf: ChunkPages(self.file, chunk, limit, self._leaves[leaf])
            for leaf, chunk in chunks.items()
        }

    @cached_property
    def _leaves(self) -> list[Leaf]:
        return [
            Leaf(column.elements[0] if column.is_flat else None, depth)
            for column in self.footer.columns
            for depth in column.list_depths
        ]

    def _run_decoders(self, positions: list[int], size: int) -> list[RunDecoder]:
        """Return a decoder for each column, or none if the file is better read as a stream."""
        columns = [self.footer.columns[at] for at in positions]
        fields = [self._schema.field(at) for at in positions]
        if (
            self.footer.start < size // 8
            or len(columns) * sizing.RUN_OVERHEAD > size
            or not all(column.is_flat for column in columns)
            or any(pa.types.is_dictionary(field.type) for field in fields)
            or not self.footer.allows(columns)
        ):
            return []
        return [
            RunDecoder(column.elements[0], field, self._settings)
            for column, field in zip(columns, fields, strict=True)
        ]

    def _decode_runs(
        self,
        decoders: list[RunDecoder],
        chunks: list[ChunkPages],
        rows: range,
        schema: pa.Schema,
        progress: float,
    ) -> Batch:
        """Read, decompress and decode some rows, on a worker's thread."""
        columns = []
        with explained(self.path):
            for decoder, pages in zip(decoders, chunks, strict=True):
                run, skipped = pages.run(rows.start, rows.stop)
                column = decoder.decode(self.file, pages.chunk, pages.dictionary, run)
                columns.append(column.slice(skipped, len(rows)))
            return Batch(pa.Table.from_arrays(columns, schema=schema), progress)

    def _decode_groups(
        self, numbers: list[int], leaves: list[int], schema: pa.Schema, progress: float
    ) -> Batch:
        """Decode whole row groups on a worker's thread, which needs a reader of its own."""
        with explained(self.path):
            file = pq.ParquetFile(self.file, metadata=self._parquet.metadata, **self._settings)
            table = file.reader.read_row_groups(numbers, leaves, use_threads=False)
            if len(table) != (promised := self._rows_in(numbers)):
                raise Damaged(f"some row groups promise {promised} rows and hold {len(table)}")
            return Batch(pa.Table.from_arrays(table.columns, schema=schema), progress)

    def _stream(
        self,
        number: int,
        leaves: list[int],
        pages: dict[int, ChunkPages],
        size: int,
        most_rows: int,
    ) -> Iterator[pa.RecordBatch]:
        """Decode a row group in order, and size each batch by the one before it.

        Long texts that the file holds only in a dictionary stay encoded for now: a small file of
        repeated cells could otherwise fill the memory in one batch.
        """
        group = self.footer.groups[number]
        coded = {leaf for leaf in pages if pages[leaf].repeats_long_texts}
        expanded = [pages[leaf] for leaf in pages if leaf not in coded]
        limit = RowLimit(expanded, group.rows) if expanded else None
        stored = sum(group.chunks[leaf].raw_size for leaf in leaves)
        most = max(1, min(most_rows, 2 * size * group.rows // max(1, stored)))
        is_small = stored < size // 8
        rows = most if is_small else min(most, self._fitting_rows)
        if limit:
            rows = min(rows, limit.at(0))
        reader = self._arrow_file(coded).reader
        done = 0
        for batch in reader.iter_batches(rows, [number], leaves, use_threads=False):
            done += len(batch)
            if done > group.rows:
                break
            yield from _split_by_size(batch, size)
            # The next batch is to have about `size` bytes, but may grow only so fast.
            plain = [c for c in batch.columns if not pa.types.is_dictionary(c.type)]
            fitting = len(batch) * size // max(1, sum(column.nbytes for column in plain))
            self._fitting_rows = max(1, min(fitting, 8 * rows))
            rows = min(self._fitting_rows, most, limit.at(done) if limit else most)
            reader.set_batch_size(rows)
        if done != group.rows:
            raise Damaged(f"a row group promises {group.rows} rows and holds {done}")

    def _arrow_file(self, coded: set[int]) -> pq.ParquetFile:
        if not coded:
            return self._parquet
        return pq.ParquetFile(
            self.file,
            metadata=self._parquet.metadata,
            read_dictionary=sorted(coded),
            buffer_size=2**20,
            **self._settings,
        )

    def _expand(self, batch: pa.RecordBatch, schema: pa.Schema, progress: float) -> Batch:
        """Decode the columns that `_stream` left dictionary-encoded."""
        with explained(self.path):
            columns = [
                column if column.type == field.type else column.dictionary_decode().cast(field.type)
                for column, field in zip(batch.columns, schema, strict=True)
            ]
            return Batch(pa.Table.from_arrays(columns, schema=schema), progress)


def _split_by_size(batch: pa.RecordBatch, size: int) -> list[pa.RecordBatch]:
    """Cut a batch whose dictionary columns hold more than `size` bytes once they are decoded."""
    coded = [c for c in batch.columns if pa.types.is_dictionary(c.type) and is_string(c.type)]
    if not coded:
        return [batch]
    sizes = np.ones(len(batch), np.int64)
    for column in coded:
        entry_sizes = np.append(text_sizes(as_text(column.dictionary, "")), 0)
        codes = codes_of(column)
        if len(codes) and not -1 <= codes.min() <= codes.max() < len(column.dictionary):
            raise Damaged("a value is missing from its dictionary")
        sizes += entry_sizes[codes]
    if sizes.sum() <= 2 * size:
        return [batch]
    return [batch[start:stop] for start, stop in even_runs(sizes, size)]


def _int96_columns(footer: Footer) -> list[int]:
    return [
        at
        for at, column in enumerate(footer.columns)
        if any(get(element, Element.TYPE, I32, -1) == Type.INT96 for element in column.elements)
    ]


def _choose_int96_unit(source: pa.NativeFile, footer: Footer) -> tuple[str, list[int]]:
    """Return the unit for INT96 timestamps, and the columns that would lose digits in it.

    They hold nanoseconds over any span of years. Arrow has either nanoseconds, from 1677 to 2262,
    or microseconds, and drops what does not fit without an error.
    """
    columns = _int96_columns(footer)
    if not columns or any(key.startswith(b"org.apache.spark.") for key in footer.key_values()):
        return "us", []  # Spark has only microseconds.
    files = [
        pq.ParquetFile(source, coerce_int96_timestamp_unit=unit, pre_buffer=False)
        for unit in ("us", "ns")
    ]
    with_nanoseconds, has_far_dates = set(), False
    for at in columns:
        for leaf in footer.columns[at].leaves:
            if not any(g.rows and g.chunks[leaf].type == Type.INT96 for g in footer.groups):
                continue
            for micro, nano in zip(*(_timestamp_counts(file, leaf) for file in files), strict=True):
                has_far_dates |= bool((np.abs(micro) > MAX_MICROSECONDS).any())
                if (micro * 1000 != nano).any():  # Both sides wrap around alike.
                    with_nanoseconds.add(at)
    if with_nanoseconds and not has_far_dates:
        return "ns", []
    return "us", sorted(with_nanoseconds)


def _timestamp_counts(file: pq.ParquetFile, leaf: int) -> Iterator[Array]:
    groups = range(file.num_row_groups)
    for batch in file.reader.iter_batches(2**16, groups, [leaf], use_threads=False):
        values = batch.column(0)
        while pa.types.is_nested(values.type):
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        yield np.from_dlpack(values.drop_null().view(pa.int64()))

"""Parquet in, and Parquet out by encoding every column."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scorer.compute.arrays import byte_ranges, codes_of
from scorer.compute.slicing import even_runs
from scorer.errors import ScoreError
from scorer.storage.places import Place
from scorer.tables.columns import as_text, is_string
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, UNTYPED, Batch, Chunk, Reader, ReadOptions
from scorer.tables.writer import OutputSchema, Writer

FIRST_BATCH_ROWS = 8
MAX_DECODED = 2**27  # bytes that a batch may take if each row has a whole dictionary's text
ROW_GROUP_BYTES = 2**25
# Readers that find these keys take the columns from them, and would not see the new ones.
SCHEMA_KEYS = (b"org.apache.spark.sql.parquet.row.metadata", b"avro.schema", b"iceberg.schema")


class ParquetReader(Reader):
    def __init__(self, path: Place, reading: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(path, reading, expected)
        with self._explained():
            self.parquet = self._open()
            self._schema = self.parquet.schema_arrow
        self.names = self._schema.names

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def _open(self, **settings: Any) -> pq.ParquetFile:
        # With pre_buffer, memory grows with the file.
        settings |= {"pre_buffer": False, "buffer_size": 2**20, "page_checksum_verification": True}
        # In nanoseconds, Spark's timestamps would wrap around after the year 2262.
        return pq.ParquetFile(self.file, coerce_int96_timestamp_unit="us", **settings)

    def chunks(self, wanted: pa.Schema, size: int = BATCH_BYTES) -> Iterator[Chunk]:
        total, done = self.parquet.metadata.num_rows, 0
        with self._explained():
            self._fitting = FIRST_BATCH_ROWS
            for group in range(self.parquet.num_row_groups):
                for batch in self._batches(group, wanted, size):
                    for part in _split_by_size(batch, size):
                        done += len(part)
                        yield partial(self._decode, part, done / max(done, total))
            if done != total:
                raise pa.ArrowInvalid(f"it promises {total} rows and holds {done}")

    def _batches(self, group: int, wanted: pa.Schema, size: int) -> Iterator[pa.RecordBatch]:
        """Size each batch by the one before it.

        Long texts that the file holds only in a dictionary stay encoded for now: a small file of
        repeated cells could otherwise fill the memory in one batch.
        """
        metadata, paths = self.parquet.metadata, self.parquet.reader.column_paths
        names, stored = set(wanted.names), metadata.row_group(group)
        leaves = [at for at, path in enumerate(paths) if path[0] in names]
        chunks = {at: stored.column(at) for at in leaves}
        coded = [at for at in leaves if len(paths[at]) == 1 and _only_in_dictionary(chunks[at])]
        reader = (
            self._open(metadata=metadata, read_dictionary=coded) if coded else self.parquet
        ).reader
        stored_size = sum(chunk.total_uncompressed_size for chunk in chunks.values())
        most = max(1, min(self.batch_rows, 2 * size * stored.num_rows // max(1, stored_size)))
        rows = most if stored_size < size // 8 else min(most, self._fitting)
        for batch in reader.iter_batches(rows, [group], leaves, use_threads=False):
            yield batch
            plain = [c for c in batch.columns if not pa.types.is_dictionary(c.type)]
            fitting = len(batch) * size // max(1, sum(column.nbytes for column in plain))
            self._fitting = max(1, min(fitting, 8 * rows))
            rows = min(self._fitting, most)
            reader.set_batch_size(rows)

    def _decode(self, batch: pa.RecordBatch, progress: float) -> Batch:
        fields = [self._schema.field(name) for name in batch.schema.names]
        columns = [
            column if column.type == field.type else column.dictionary_decode().cast(field.type)
            for column, field in zip(batch.columns, fields, strict=True)
        ]
        return Batch(pa.Table.from_arrays(columns, schema=pa.schema(fields)), progress)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            raise ScoreError(
                f"{self.path} cannot be read as Parquet ({cause}); check that it is complete."
            ) from error


def _only_in_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Tell by the sizes: a row's place in a dictionary takes at most three bytes."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.dictionary_page_offset:
        return False
    rest = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    large = (chunk.total_uncompressed_size - rest) * min(chunk.num_values, BATCH_ROWS) > MAX_DECODED
    return bool(large and rest <= 3 * chunk.num_values + 2**14)


def _split_by_size(batch: pa.RecordBatch, size: int) -> list[pa.RecordBatch]:
    """Cut a batch whose dictionary columns hold more than `size` bytes once they are decoded."""
    sizes = np.ones(len(batch), np.int64)
    for column in batch.columns:
        if pa.types.is_dictionary(column.type) and is_string(column.type):
            _, starts, stops = byte_ranges(as_text(column.dictionary, ""))
            sizes += np.append(stops - starts, 0)[codes_of(column)]
    if sizes.sum() <= 2 * size:
        return [batch]
    return [batch[start:stop] for start, stop in even_runs(sizes, size)]


def output_schema(layout: OutputSchema) -> pa.Schema:
    metadata = layout.reader.schema.metadata or {}
    kept = {key: value for key, value in metadata.items() if not key.endswith(SCHEMA_KEYS)}
    if b"pandas" in kept and (
        layout.keep is not None or len(json.loads(kept[b"pandas"]).get("column_indexes", ())) > 1
    ):
        del kept[b"pandas"]  # it would describe columns that are gone, or names of several levels
    fields = [*layout.kept(), *layout.results]
    fields = [field.remove_metadata() if field.metadata == UNTYPED else field for field in fields]
    return pa.schema(fields, kept | layout.metadata)


def repeating(schema: pa.Schema) -> list[str]:
    """Name the columns that may gain from a dictionary. Probabilities would only take longer."""
    return [field.name for field in schema if field.type != pa.float32()]


class ParquetWriter(Writer):
    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        super().__init__(file, layout)
        self.needs, self._schema = layout.kept(), output_schema(layout)
        self._writer = pq.ParquetWriter(file, self._schema, use_dictionary=repeating(self._schema))
        self._held: list[pa.Table] = []
        self._held_bytes = 0

    def encode(self, batch: Batch, results: pa.Table) -> pa.Table:
        columns = [*batch.table.select(self.needs.names).columns, *results.columns]
        return pa.Table.from_arrays(columns, schema=self._schema)

    def write(self, encoded: pa.Table) -> None:
        self._held.append(encoded)
        self._held_bytes += encoded.nbytes
        if self._held_bytes >= ROW_GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._writer.close()

    def abandon(self) -> None:
        with suppress(OSError, pa.ArrowException):
            self._writer.close()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held))
        self._held, self._held_bytes = [], 0

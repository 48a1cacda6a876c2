"""Parquet in, and Parquet out by encoding every column."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from scorer.errors import ScoreError
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, UNTYPED, Batch, Chunk, Reader, Reading
from scorer.tables.writer import Layout, Writer

FIRST_BATCH_ROWS = 8
ROW_GROUP_BYTES = 2**25
# Readers that find these keys take the columns from them, and would not see the new ones.
SCHEMA_KEYS = (b"org.apache.spark.sql.parquet.row.metadata", b"avro.schema", b"iceberg.schema")


class ParquetReader(Reader):
    def __init__(self, path: Path, reading: Reading, expected: Sequence[str]) -> None:
        super().__init__(path, reading, expected)
        with self._explained():
            # With pre_buffer, memory grows with the file.
            self.parquet = pq.ParquetFile(
                self.file, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True
            )
            self._schema = self.parquet.schema_arrow
        self.names = self._schema.names

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def chunks(self, wanted: pa.Schema) -> Iterator[Chunk]:
        """Size each batch by the one before: the footer understates dictionary-encoded text."""
        reader, metadata = self.parquet.reader, self.parquet.metadata
        names = set(wanted.names)
        leaves = [at for at, path in enumerate(reader.column_paths) if path[0] in names]
        rows, done = FIRST_BATCH_ROWS, 0
        with self._explained():
            for group in range(metadata.num_row_groups):
                for batch in reader.iter_batches(rows, [group], leaves, use_threads=False):
                    done += len(batch)
                    table = pa.Table.from_batches([batch])
                    yield partial(Batch, table, done / max(done, metadata.num_rows))
                    fitting = len(batch) * BATCH_BYTES // max(1, _decoded_size(batch))
                    rows = max(1, min(fitting, 4 * rows, BATCH_ROWS))
                    reader.set_batch_size(rows)
            if done != metadata.num_rows:
                raise pa.ArrowInvalid(f"it promises {metadata.num_rows} rows and holds {done}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            raise ScoreError(
                f"{self.path} cannot be read as Parquet ({cause}); check that it is complete."
            ) from error


def _decoded_size(batch: pa.RecordBatch) -> int:
    """Count a dictionary column by its rows, since every batch carries the whole dictionary."""
    size = 0
    for column in batch.columns:
        if pa.types.is_dictionary(column.type):
            size += len(column) * (4 + column.dictionary.nbytes // max(1, len(column.dictionary)))
        else:
            size += column.nbytes
    return size


def output_schema(layout: Layout) -> pa.Schema:
    metadata = layout.reader.schema.metadata or {}
    kept = {key: value for key, value in metadata.items() if not key.endswith(SCHEMA_KEYS)}
    fields = [f.remove_metadata() if f.metadata == UNTYPED else f for f in layout.kept()]
    return pa.schema([*fields, *layout.results], kept)


class ParquetWriter(Writer):
    def __init__(self, file: BinaryIO, layout: Layout) -> None:
        super().__init__(file, layout)
        self.needs, self._schema = layout.kept(), output_schema(layout)
        self._writer = pq.ParquetWriter(file, self._schema)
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

"""Read Arrow IPC, in its stream format or its file format, which is also called Feather."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from scorer.compute.slicing import even_runs
from scorer.errors import ScoreError, first_sentence
from scorer.tables.columns import distinct_names, is_string, with_fields
from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Batch, Chunk, Reader, Request
from scorer.tables.recognition import ARROW_FILE_MAGIC
from scorer.text.columns import row_sizes


class ArrowReader(Reader):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._file = self.source.open()
        with self._explaining_errors():
            own_schema = self._open().schema
            self.names = distinct_names(own_schema.names)
        fields = [
            field.with_name(name).with_type(_without_views(field.type))
            for field, name in zip(own_schema, self.names, strict=True)
        ]
        self._schema = pa.schema(fields, own_schema.metadata)

    def close(self) -> None:
        self._file.close()

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return self._schema.metadata or {}

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        names = set(wanted.names)
        positions = [at for at, name in enumerate(self.names) if name in names]
        with self._explaining_errors():
            for table, progress in self._tables(positions, size, rows):
                for part in split_table(table, size, rows):
                    yield partial(Batch, part, progress)

    def _open(self) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
        self._file.seek(0)
        if self._file.read(len(ARROW_FILE_MAGIC)) == ARROW_FILE_MAGIC:
            return pa.ipc.open_file(self._file)
        return pa.ipc.open_stream(self._file.get_stream(0, self._file.size()))

    def _stored_batches(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Yield the file's own record batches, each with the share of the file read so far."""
        reader = self._open()
        if isinstance(reader, pa.RecordBatchFileReader):
            for number in range(reader.num_record_batches):
                yield reader.get_batch(number), (number + 1) / reader.num_record_batches
            return
        done = 0
        for batch in reader:
            done += batch.get_total_buffer_size()
            yield batch, min(1.0, done / self._file.size())

    def _tables(
        self, positions: list[int], size: int, rows: int
    ) -> Iterator[tuple[pa.Table, float]]:
        """Join small record batches, since scoring has a fixed cost for each batch."""
        schema = pa.schema([self._schema.field(at) for at in positions])
        held: list[pa.RecordBatch] = []
        held_bytes = held_rows = 0
        for stored, progress in self._stored_batches():
            batch = stored.select(positions)
            # Arrow trusts a file's offsets, and the compiled kernels check no bounds.
            batch.validate(full=True)
            if not len(batch):
                continue
            held.append(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
            held_bytes += stored.get_total_buffer_size()
            held_rows += len(batch)
            # Each record batch may have its own categories, which one batch could not hold.
            has_categories = any(map(pa.types.is_dictionary, batch.schema.types))
            if has_categories or held_bytes >= size or held_rows >= rows:
                yield pa.Table.from_batches(held), progress
                held, held_bytes, held_rows = [], 0, 0
        if held:
            yield pa.Table.from_batches(held), 1.0

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise ScoreError(
                f"{self.path} cannot be read as Arrow ({first_sentence(error, 200)}); "
                "check that it is complete and not damaged."
            ) from error


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Replace the string views that Polars writes, which much of Arrow and pandas cannot take."""
    if kind == pa.string_view():
        return pa.large_string()
    if kind == pa.binary_view():
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    fields = [kind.field(at) for at in range(kind.num_fields)]
    inner = [field.with_type(_without_views(field.type)) for field in fields]
    return with_fields(kind, inner)


def split_table(table: pa.Table, size: int, rows: int) -> Iterator[pa.Table]:
    """Cut a table into parts that have about `size` bytes of text, and at most `rows` rows."""
    sizes = np.ones(len(table), np.int64)
    for column in table.columns:
        if is_string(column.type) and len(table):
            sizes += np.concatenate([row_sizes(chunk) for chunk in column.chunks])
    for first, last in even_runs(sizes, size) if len(table) else ():
        for start in range(first, last, rows):
            yield table[start : min(start + rows, last)]

"""A part with nothing in it, as Spark and Hive write for a task that had no rows."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from scorer.tables.reader import BATCH_BYTES, BATCH_ROWS, Chunk, Reader, Request


class EmptyPart(Reader):
    """It has the columns of `example`, another part, or else those that are asked of it."""

    def __init__(self, request: Request, example: Reader | None) -> None:
        super().__init__(request)
        self._example = example
        self.names = list(dict.fromkeys(request.expected))
        if example:
            self.names = example.names
            self.extra_names = example.extra_names
            self.copyable = example.copyable._replace(parquet=None)

    def close(self) -> None:
        if self._example:
            self._example.close()

    @property
    def schema(self) -> pa.Schema:
        return self._example.schema if self._example else self.select(self.names)

    def select(self, names: Sequence[str]) -> pa.Schema:
        return self._example.select(names) if self._example else self.text_schema(names)

    def text_schema(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in dict.fromkeys(names)])

    def strings(self) -> list[str]:
        return self._example.strings() if self._example else self.names

    def can_fill(self, name: str) -> bool:
        return self._example is not None and self._example.can_fill(name)

    def chunks(
        self, wanted: pa.Schema, size: int = BATCH_BYTES, rows: int = BATCH_ROWS
    ) -> Iterator[Chunk]:
        return iter(())

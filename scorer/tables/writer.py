"""What every format's writer offers."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow as pa

from scorer.errors import ScoreError, listing
from scorer.tables.columns import as_text
from scorer.tables.compression import COMPRESSORS
from scorer.tables.extensions import FileName
from scorer.tables.reader import Batch, Reader

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutputSchema:
    """The output's columns."""

    reader: Reader
    keep: list[str] | None  # None keeps every input column.
    results: pa.Schema  # Any columns of a joined file come before the results.
    output: FileName
    metadata: dict[bytes, bytes]  # It is written only in a format that can hold it.
    joined: bool = False  # Whether `results` has columns of a joined file.

    @property
    def kept_names(self) -> list[str]:
        return self._written(self.reader.names if self.keep is None else self.keep)

    def kept(self) -> pa.Schema:
        """Return the input columns that the output has."""
        all_names = self.reader.schema.names if self.keep is None else self.reader.names
        names = self._written(all_names if self.keep is None else self.keep)
        self.check_clash(names)
        uses = Counter(all_names)
        if repeated := {name for name in names if uses[name] > 1}:
            raise ScoreError(
                f"{self.reader.path} has more than one column named {listing(sorted(repeated))}; "
                "rename them, or leave them out with --keep."
            )
        return self.reader.select(names)

    def check_clash(self, names: Sequence[str]) -> None:
        """Refuse a result's name in any case, since SQL engines would take the two for one."""
        results = {name.casefold() for name in self.results.names}
        taken = [*names, *sorted(self.reader.source.mirrored_keys)]
        if clashes := [name for name in taken if name.casefold() in results]:
            raise ScoreError(
                f"{self.reader.path} already has a column {listing(clashes)}; "
                "name the new columns apart with --prefix."
            )

    def _written(self, names: list[str]) -> list[str]:
        """Leave out of a Parquet file the columns that the names of its folders hold.

        Readers add those columns themselves, and pandas refuses a folder that has them twice.
        """
        if self.output.format != "parquet":
            return names
        keys = self.reader.source.mirrored_keys
        return [name for name in names if name not in keys or name in self._unlike_folders]

    @cached_property
    def _unlike_folders(self) -> set[str]:
        """Name the file's own columns that have a partition key's name and other values."""
        reader, source = self.reader, self.reader.source
        in_log = source.logged.partition if source.logged else ()
        own = [key for key in source.mirrored_keys if key in reader.names and key not in in_log]
        unlike = {key for key in own if not _holds_only(reader, key, source.partition[key])}
        if unlike:
            log.warning(
                "%s: %s differs from the folder of that name, so the output has both; leave it "
                "out with --keep if a reader refuses that.",
                reader.path,
                listing(sorted(unlike)),
            )
        return unlike


def _holds_only(reader: Reader, name: str, text: str | None) -> bool:
    if reader.names.count(name) > 1:
        return False
    wanted = reader.select([name])
    if pa.types.is_nested(wanted.field(name).type):
        return False
    expected = None if text is None else text.encode()
    for chunk in reader.chunks(wanted):
        values = as_text(chunk().table[name], name).cast(pa.large_binary()).unique()
        if any(value != expected for value in values.to_pylist()):
            return False
    return True


class Writer(ABC):
    """Writes rows and their results. Workers call `encode`; one thread calls `write` in order.

    Except for a workbook, the file is an `Appender`, so that thread does not wait for the bytes.
    """

    needs: pa.Schema  # The input columns that `encode` must be given.
    takes_codes = False  # Whether it gains from dictionary-encoded predictions.

    def __init__(self, file: BinaryIO, layout: OutputSchema) -> None:
        self.file, self.layout = file, layout

    @abstractmethod
    def encode(self, batch: Batch, results: pa.Table) -> Any: ...

    def write(self, encoded: Any) -> None:
        self.file.write(encoded)

    def finish(self) -> None:  # noqa: B027
        """Write whatever follows the last row."""

    def abandon(self) -> None:  # noqa: B027
        """Let go of the file after a failure."""


class TextWriter(Writer):
    """Each batch is compressed by itself, in `encode`, so that all the workers share that work."""

    def compressed(self, text: bytes | pa.Buffer) -> bytes | pa.Buffer:
        """Compress a part of the file, if the output's name asks for that."""
        method = self.layout.output.compression
        return COMPRESSORS[method](text) if method else text

"""What every format's writer offers."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from scorer.errors import ScoreError, listing
from scorer.tables.extensions import FileName
from scorer.tables.reader import Batch, Reader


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
        return self.reader.names if self.keep is None else self.keep

    def kept(self) -> pa.Schema:
        """Return the input columns that the output has."""
        all_names = self.reader.schema.names if self.keep is None else self.reader.names
        names = all_names if self.keep is None else self.keep
        self.check_clash(names)
        uses = Counter(all_names)
        if repeated := {name for name in names if uses[name] > 1}:
            raise ScoreError(
                f"{self.reader.path} has more than one column named {listing(sorted(repeated))}; "
                "rename them, or leave them out with --keep."
            )
        return self.reader.select(names)

    def check_clash(self, names: list[str]) -> None:
        """Refuse a result's name in any case, since SQL engines would take the two for one."""
        results = {name.casefold() for name in self.results.names}
        if clashes := [name for name in names if name.casefold() in results]:
            raise ScoreError(
                f"{self.reader.path} already has a column {listing(clashes)}; "
                "name the new columns apart with --prefix."
            )


class Writer(ABC):
    """Writes rows and their results. Workers call `encode`; one thread calls `write` in order."""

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

"""The columns of an output, and the interface that the writer of every format implements."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from scorer.errors import ScoreError, listing
from scorer.storage.appending import Appender
from scorer.tables.columns import as_text
from scorer.tables.compression import COMPRESSORS
from scorer.tables.extensions import FileName
from scorer.tables.reader import Batch, Reader

log = logging.getLogger(__name__)


class OutputSchema:
    """The output's columns: some or all of the input's, and then the results."""

    def __init__(
        self,
        reader: Reader,
        keep: list[str] | None,
        results: pa.Schema,
        output: FileName,
        metadata: dict[bytes, bytes],
        joined: bool = False,
        has_every_row: bool = True,
    ) -> None:
        """This may read the input, to find the keys of JSON and to compare partition columns."""
        self.reader = reader
        self.keep = keep  # None keeps every input column.
        self.results = results
        self.output = output
        self.metadata = metadata  # It is written only in a format that can hold it.
        self.joined = joined  # Whether `results` starts with columns of a joined file.
        self.has_every_row = has_every_row  # If not, Parquet's row groups cannot be copied.
        if keep is None:
            # From JSON to JSON, each line is copied whatever its keys.
            copies_lines = reader.is_json and output.format == "jsonl"
            keep = reader.names if copies_lines else reader.schema.names
        in_folders = _held_by_folders(reader, keep) if output.format == "parquet" else set()
        self.kept_names = [name for name in keep if name not in in_folders]

    def kept(self) -> pa.Schema:
        """Return the input columns that the output has."""
        return self.reader.select(self.kept_names)

    def check_clash(self, names: Sequence[str]) -> None:
        check_clash(self.reader, names, self.results.names)


def check_clash(reader: Reader, names: Sequence[str], added: Sequence[str]) -> None:
    """Refuse a new column whose name is already used. Case is ignored, as SQL engines ignore it."""
    folded = {name.casefold() for name in added}
    taken = [*names, *sorted(reader.source.output_partition)]
    if clashes := [name for name in taken if name.casefold() in folded]:
        raise ScoreError(
            f"{reader.path} already has a column {listing(clashes)}; "
            "give the new columns other names with --prefix."
        )


def _held_by_folders(reader: Reader, names: Sequence[str]) -> set[str]:
    """Return the columns whose values the names of the output's folders hold.

    A Parquet file leaves them out, since readers add them and pandas refuses to have them twice.
    """
    keys = {key for key in reader.source.output_partition if key in names}
    if different := {key for key in keys if _differs_from_folder(reader, key)}:
        log.warning(
            "%s: %s differs from the folder of that name, so the output has both; leave it "
            "out with --keep if a reader refuses that.",
            reader.path,
            listing(sorted(different)),
        )
    return keys - different


def _differs_from_folder(reader: Reader, key: str) -> bool:
    source = reader.source
    if key in reader.extra_names or (source.schema and key in source.partition):
        return False  # The column was made from the partition value.
    # The names of a JSON file are those of its first rows, and the key may come later.
    has_column = key in reader.names or (
        reader.is_json and key in reader.survey(frozenset([key])).kinds
    )
    if not has_column:  # Only other files have it.
        return False
    wanted = reader.select([key])
    kind = wanted.field(key).type
    if pa.types.is_nested(kind) or kind == pa.json_():
        return True
    text = source.output_partition[key]
    expected = None if text is None else text.encode()
    for chunk in reader.chunks(wanted):
        values = as_text(chunk().table[key], key).cast(pa.large_binary()).unique()
        if any(value != expected for value in values.to_pylist()):
            return True
    return False


class Writer(ABC):
    """Writes rows and their results. Workers call `encode`; one thread calls `write` in order."""

    needs: pa.Schema  # The input columns that `encode` must be given.
    prefers_dictionaries = False  # Whether it gains from dictionary-encoded predictions.

    def __init__(self, file: Appender, layout: OutputSchema) -> None:
        self.file = file
        self.layout = layout

    @abstractmethod
    def encode(self, batch: Batch, results: pa.Table) -> Any: ...

    def write(self, encoded: Any) -> None:
        self.file.write(encoded)

    def finish(self) -> None:  # noqa: B027
        """Write whatever follows the last row."""

    def abandon(self) -> None:  # noqa: B027
        """Release what the writer holds, after a failure."""


class TextWriter(Writer):
    """Each batch is compressed by itself, in `encode`, so that all the workers share that work."""

    def compressed(self, text: bytes | pa.Buffer) -> bytes | pa.Buffer:
        """Compress a part of the file, if the output's name asks for that."""
        method = self.layout.output.compression
        return COMPRESSORS[method](text) if method else text

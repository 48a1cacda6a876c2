"""One file of a data set, described in the same way whether a listing or a table's log gave it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from scorer.storage.listing import Partition, partition_of
from scorer.storage.places import Place, Signature, place_of
from scorer.tables.extensions import ZIP, FileName
from scorer.tables.recognition import input_name


class CsvStyle(NamedTuple):
    """How a CSV file was written."""

    kind: str  # The format's extension.
    delimiter: str
    newline: str
    header: str  # The header as written, or nothing.
    has_byte_order_mark: bool
    has_plain_lines: bool  # Whether each of `Batch.lines` is a row of standard CSV.


class Example(NamedTuple):
    """The columns and style of a non-empty file, which the output of an empty one copies."""

    schema: pa.Schema
    csv: CsvStyle | None = None
    json_array: bool = False


@dataclass(frozen=True)
class Source:
    place: Place
    name: FileName
    partition: Partition = field(default_factory=dict)
    # The columns of the file's table, if a log declares them. Otherwise the file has its own.
    schema: pa.Schema | None = None
    is_part: bool = False  # Whether the data set may have other files, so that this may be empty.
    fault: str = ""  # Why the file cannot be read. It is raised as an error when it is opened.

    # The rest is settled when a job is planned.
    output_partition: Partition = field(default_factory=dict)  # From the output's folder names.
    # The columns that all converted files get. A type of null leaves the type to each file.
    shared_schema: pa.Schema | None = None
    surveyed_as: Signature | None = None  # The file's signature when `shared_schema` was found.
    example: Example | None = None  # It is used only if the file is empty.

    @staticmethod
    def of(place: Place) -> "Source":
        return Source(place, input_name(place), partition_of(place.address))

    @property
    def output_name(self) -> FileName:
        """The name and format that the file's results have, unless others are asked for."""
        return self.name.for_output

    def open(self) -> pa.NativeFile:
        """Open the file for random access."""
        if self.name.compression != ZIP:
            return self.place.open()
        from scorer.tables.archive import unzip_whole

        return pa.BufferReader(unzip_whole(self.place))

    def portable(self) -> "Source":
        """Name the file in full, for a process that has another working folder."""
        return replace(self, place=place_of(self.place.address))

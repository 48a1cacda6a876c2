"""One file of a data set, with its format and its partition values."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import pyarrow as pa

from scorer.storage.delta import DeltaFile
from scorer.storage.places import Place, place_of
from scorer.tables.extensions import COMPRESSIONS, ZIP, FileName, known_name, parse_name
from scorer.tables.recognition import input_name

if TYPE_CHECKING:
    from scorer.tables.siblings import Siblings

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Source:
    place: Place
    name: FileName
    logged: DeltaFile | None = None
    siblings: "Siblings | None" = None  # All the files of the data set, if it may have several.
    shares_schema: bool = False  # Whether it has its siblings' columns and types, not only its own.
    mirrored_keys: frozenset[str] = frozenset()  # The output's folders hold these partition keys.
    fault: str = ""  # Why the file's format could not be told. It is raised when the file is read.

    @staticmethod
    def of(place: Place) -> "Source":
        return Source(place, input_name(place))

    @property
    def output_name(self) -> FileName:
        """The name and format that the file's results have, unless others are asked for."""
        name = self.name
        suffixes = [suffix for suffix, method in COMPRESSIONS.items() if method == name.compression]
        return known_name(self.place.name) or parse_name("".join([name.stem, name.kind, *suffixes]))

    @property
    def partition(self) -> dict[str, str | None]:
        """Each partition key's value as text. A Delta table's log overrules the folders' names."""
        values = partition_of(self.place.address)
        if self.logged:
            values |= {
                key: value.cast(pa.string()).as_py() for key, value in self.logged.partition.items()
            }
        return values

    def open(self) -> pa.NativeFile:
        """Open a file that is not read from start to end."""
        if self.name.compression != ZIP:
            return self.place.open()
        from scorer.tables.archive import unzip_whole

        return pa.BufferReader(unzip_whole(self.place))

    def portable(self) -> "Source":
        """Name the file in full, for a process that has another working folder."""
        return replace(self, place=place_of(self.place.address))


def partition_of(address: str) -> dict[str, str | None]:
    """Read the `key=value` folders above a file, as Hive escapes them."""
    values = {}
    for folder in address.split("/")[:-1]:
        key, equals, value = folder.partition("=")
        if key and equals:
            values[unquote(key)] = None if value == NULL_PARTITION else unquote(value)
    return values


def partition_folder(key: str, value: str | None) -> str:
    return f"{quote(key, safe='')}={NULL_PARTITION if value is None else quote(value, safe='')}"

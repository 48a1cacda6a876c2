"""One file of a data set, with what the file cannot say of itself."""

from dataclasses import dataclass

from scorer.storage.places import Place
from scorer.tables.extensions import FileName, parse_name


@dataclass(frozen=True)
class Source:
    place: Place

    @property
    def output_name(self) -> FileName:
        """The name and format that the file's results have, unless others are asked for."""
        return parse_name(self.place.name)

"""The part of a model that turns its text columns into ids."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from scorer.errors import require
from scorer.text.encoded import Encoder
from scorer.text.ngrams import NgramEncoder
from scorer.text.overlap import Overlap
from scorer.text.subwords import SubwordEncoder
from scorer.text.words import WordEncoder

ENCODERS: dict[str, Callable[[dict[str, Any]], Encoder]] = {
    "ngrams": NgramEncoder.from_json,
    "subwords": SubwordEncoder.from_json,
    "words": WordEncoder.from_json,
}


@dataclass(frozen=True)
class Stream:
    """One `ids_k` input of the graph."""

    columns: list[int]  # positions in `Manifest.columns`; two are joined into one sequence
    encoder: Encoder
    max_length: int
    pad_id: int = 0

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        encoder = ENCODERS[stored["encoder"]["type"]](stored["encoder"])
        values: dict[str, Any] = stored | {"encoder": encoder}
        stream = cls(**values)
        require(stream.pad_id < encoder.size, "pad_id is outside the vocabulary")
        if isinstance(encoder, SubwordEncoder):
            template = max(encoder.templates[: len(stream.columns)], key=len)
            require(stream.max_length >= len(template), "max_length leaves no room for a text")
        return stream


@dataclass(frozen=True)
class Tokenizer:
    """All that turns text columns into the graph's inputs."""

    streams: list[Stream]
    overlap: Overlap | None = None

    @property
    def joiner(self) -> SubwordEncoder | None:
        """The encoder that joins a pair's texts into one sequence, if the model has one."""
        main = self.streams[0]
        if len(main.columns) == 2 and isinstance(main.encoder, SubwordEncoder):
            return main.encoder
        return None

    @property
    def has_language(self) -> bool:
        """Whether the model abstains on texts that are not in its language."""
        encoders = (stream.encoder for stream in self.streams)
        return any(isinstance(e, NgramEncoder) and e.language for e in encoders)

    def check_columns(self, count: int) -> None:
        """Raise a ValueError unless the streams read a model's `count` text columns."""
        read = [stream.columns for stream in self.streams]
        if self.joiner:
            fits = read == [[0, 1]]
        else:
            own = [[column] for column in range(count)]
            fits = read[:count] == own and all(columns in own for columns in read)
        require(fits, "the streams do not match the text columns")
        require(count == 2 or len(read) == 1, "only a model of pairs has several streams")
        require(len(read) > 1 or not self.overlap, "overlap needs a stream for each of two texts")

    def to_json(self) -> dict[str, Any]:
        return {
            "streams": [vars(s) | {"encoder": s.encoder.to_json()} for s in self.streams],
            "overlap": self.overlap and self.overlap.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        streams = [Stream.from_json(stream) for stream in stored["streams"]]
        return cls(streams, Overlap.from_json(stored["overlap"]) if stored["overlap"] else None)

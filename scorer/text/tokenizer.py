"""The part of a model that turns its text columns into ids."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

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


@dataclass(frozen=True)
class Tokenizer:
    """All that turns text columns into the graph's inputs."""

    streams: list[Stream]
    overlap: Overlap | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "streams": [vars(s) | {"encoder": s.encoder.to_json()} for s in self.streams],
            "overlap": self.overlap and self.overlap.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        streams = [
            Stream(**stream | {"encoder": ENCODERS[stream["encoder"]["type"]](stream["encoder"])})
            for stream in stored["streams"]
        ]
        return cls(streams, stored["overlap"] and Overlap.from_json(stored["overlap"]))

"""Everything besides the graph that scoring needs. docs/model-file.md specifies it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from scorer.model.labels import Labels
from scorer.text.encoded import Encoder
from scorer.text.ngrams import NgramEncoder
from scorer.text.overlap import Overlap
from scorer.text.subwords import SubwordEncoder
from scorer.text.words import WordEncoder

FORMAT_VERSION = 1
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


@dataclass(frozen=True)
class Manifest:
    labels: Labels
    columns: list[str]  # the text columns that the model was trained on
    label_column: str
    tokenizer: Tokenizer
    batch_ids: int  # how many ids a CPU takes best in one call
    prefers_gpu: bool
    any_column: bool = False  # without its own text column, the model takes the only one there is
    embeddings: list[str] = field(default_factory=list)  # each stream's table in the graph
    precision: str = "fp32"
    agreement: dict[str, Any] = field(default_factory=dict)  # of a lower precision with fp32
    architecture: dict[str, Any] = field(default_factory=dict)  # of a transformer
    recipe: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    validation: dict[str, Any] = field(default_factory=dict)
    probes: dict[str, Any] = field(default_factory=dict)

    @property
    def widths(self) -> set[int]:
        """How many texts a row may have. An imported model may take one, and also two."""
        return {len(self.columns), 1 + max(max(s.columns) for s in self.tokenizer.streams)}

    @property
    def cpu_only(self) -> bool:
        return self.precision == "int8"

    @property
    def heavy(self) -> bool:
        """Whether the graph takes much longer than the tokenizer."""
        return self.prefers_gpu or self.cpu_only

    def to_json(self) -> dict[str, Any]:
        stored = {item.name: getattr(self, item.name) for item in fields(self)}
        stored["labels"] = asdict(self.labels)
        stored["tokenizer"] = self.tokenizer.to_json()
        return {"format_version": FORMAT_VERSION, **stored}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values = {item.name: stored[item.name] for item in fields(cls) if item.name in stored}
        values["labels"] = Labels(**stored["labels"])
        values["tokenizer"] = Tokenizer.from_json(stored["tokenizer"])
        return cls(**values)

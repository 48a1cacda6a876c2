"""Everything besides the graph that scoring needs. docs/model-file.md specifies it."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self

from scorer.model.labels import Labels
from scorer.tables.columns import TextColumns
from scorer.text.tokenizer import Tokenizer

FORMAT_VERSION = 1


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

    @cached_property
    def text_columns(self) -> TextColumns:
        return TextColumns(self.columns, self.widths, self.any_column)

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

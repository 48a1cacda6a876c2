"""The options of `score run` and `scorer.run`."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields

from scorer.errors import ScoreError, UsageError
from scorer.model.decision import Decision
from scorer.model.file import Name
from scorer.model.labels import label_key
from scorer.model.loaded import Model
from scorer.storage.places import Place, place_of
from scorer.tables.reader import ReadOptions


@dataclass(frozen=True, kw_only=True)
class Options(Decision, ReadOptions):
    text: Sequence[str] = ()
    keep: Sequence[str] | None = None
    escalate: Model | Name | None = None
    below: float | None = None
    format: str | None = None  # This is the extension of outputs that are not named one by one.
    bad_rows: str | os.PathLike[str] | None = None
    max_unscored: float | None = None
    max_drift: float | None = None
    overwrite: bool = False
    prune: bool = False
    keep_orphans: bool = False
    dry_run: bool = False
    device: str = "auto"
    threads: int | None = None
    ray: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("text", "keep"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, [getattr(self, name)])
        if self.prune and self.keep_orphans:
            raise UsageError("--prune deletes what --keep-orphans keeps; give only one of them.")
        for limit in (self.max_unscored, self.max_drift):
            if limit is not None and not 0 <= limit <= 1:
                raise UsageError(f"--max-unscored and --max-drift go from 0 to 1, not to {limit}.")

    def inputs_of(self, source: Place) -> list[Place]:
        """List the files whose content reaches the output of `source`."""
        return [source, place_of(self.join)] if self.join else [source]

    def fingerprint(self) -> str:
        """Hash all that shapes an output besides its input and the model."""
        shaping = {
            item.name: getattr(self, item.name) for item in fields(Decision) + fields(ReadOptions)
        }
        shaping |= {
            "thresholds": {label_key(label): float(p) for label, p in self.thresholds.items()},
            "min_confidence": float(self.min_confidence),
            "text": list(self.text),
            "keep": self.keep and list(self.keep),
            "join": self.join and place_of(self.join).signature(),
        }
        if self.join and not shaping["join"]:
            raise ScoreError(f"There is no file {self.join}; check --join.")
        return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:16]

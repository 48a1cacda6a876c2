"""The options of `score run` and `scorer.run`, apart from those that choose the models."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

from scorer.compute.parallel import check_threads
from scorer.errors import ScoreError, UsageError
from scorer.jobs.conditions import Condition
from scorer.jobs.shard import Shard
from scorer.model.decision import Decision
from scorer.model.labels import label_key
from scorer.storage.inputs import GLOB
from scorer.storage.listing import partition_of
from scorer.storage.places import Place, place_of
from scorer.tables.dataset import list_sources
from scorer.tables.reader import ReadOptions

# These options are always in the fingerprint. Any other is in it only if it is not at its default,
# so that a release can add an option without making the stored receipts stale.
ALWAYS_FINGERPRINTED = {
    "probabilities",
    "prefix",
    "on",
    "encoding",
    "header",
    "delimiter",
    "quotes",
}


@dataclass(frozen=True, kw_only=True)
class Options:
    decision: Decision = field(default_factory=Decision)
    reading: ReadOptions = field(default_factory=ReadOptions)
    text: Sequence[str] = ()
    keep: Sequence[str] | None = None
    where: Sequence[str] = ()
    rejects: str | os.PathLike[str] | None = None
    shard: Shard | None = None
    format: str | None = None  # The extension of the outputs in a folder or a pipe.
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

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Build the options from flat keywords, as `scorer.run` takes them."""
        decision = Decision(**_take_fields(Decision, keywords))
        reading = ReadOptions(**_take_fields(ReadOptions, keywords))
        return cls(decision=decision, reading=reading, **keywords)

    @classmethod
    def split(cls, keywords: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Return the options among a call's keywords, and the keywords that are left."""
        left = dict(keywords)
        own: dict[str, Any] = {}
        for kind in (Decision, ReadOptions, cls):
            own |= _take_fields(kind, left)
        return cls.of(**own), left

    def __post_init__(self) -> None:
        for name in ("text", "keep"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, [getattr(self, name)])
        object.__setattr__(self, "where", _distinct_conditions(self.where))
        if self.rejects and not self.where:
            raise UsageError("--rejects takes the rows that fail a condition; add --where.")
        if self.shard is not None:
            object.__setattr__(self, "shard", Shard.of(self.shard))
        if self.shard and (self.prune or self.keep_orphans):
            flag = "--prune" if self.prune else "--keep-orphans"
            raise UsageError(
                f"A shard sees only its own files; give {flag} to the last run, without --shard."
            )
        if self.prune and self.keep_orphans:
            raise UsageError("--prune deletes what --keep-orphans keeps; give only one of them.")
        named = {
            "--format": self.format,
            "--join": self.reading.join,
            "--bad-rows": self.bad_rows,
            "--rejects": self.rejects,
            "--ray": self.ray,
        }
        for flag, value in named.items():
            if value == "":  # This is what a script's unset variable gives.
                raise UsageError(f"{flag} is empty; give it a value, or leave it out.")
        check_threads(self.threads)
        for limit in (self.max_unscored, self.max_drift):
            if limit is not None and not 0 <= limit <= 1:
                raise UsageError(f"--max-unscored and --max-drift go from 0 to 1, not to {limit}.")

    def inputs_of(self, source: Place) -> list[Place]:
        """List the files whose content reaches the output of `source`."""
        return [source, *self.joined_files]

    @cached_property
    def joined_files(self) -> list[Place]:
        join = self.reading.join
        if join and not (GLOB.search(os.fspath(join)) or _exists(place_of(join))):
            raise ScoreError(f"There is no file {join}; check --join.")
        return [source.place for source in list_sources(join)] if join else []

    def fingerprint(self) -> str:
        """Hash every option that affects an output's content."""
        decision = self.decision
        hashed = {}
        for part in (decision, self.reading):
            for item in fields(part):
                value = getattr(part, item.name)
                if item.name in ALWAYS_FINGERPRINTED or value != item.default:
                    hashed[item.name] = value
        hashed |= {
            "thresholds": {label_key(label): float(p) for label, p in decision.thresholds.items()},
            "min_confidence": float(decision.min_confidence),
            "text": list(self.text),
            "keep": self.keep and list(self.keep),
            "join": self._joined_signature(),
        }
        if self.where:
            hashed["where"] = list(self.where)
        return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()[:16]

    def _joined_signature(self) -> object:
        files = self.joined_files
        if not files:
            return None
        if files == [place_of(self.reading.join or "")]:
            return files[0].signature()
        # The partition keys of a folder's files are columns, so a renamed folder is a change.
        return [[file.name, partition_of(file.address), file.signature()] for file in files]


def _distinct_conditions(where: object) -> list[str]:
    """Check the form of one condition, or of a list of them."""
    if where is None:
        return []
    texts = where if isinstance(where, list | tuple) else [where]
    return list(dict.fromkeys(Condition.parse(text).text for text in texts))


def _take_fields(kind: type, keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the keywords that name fields of a dataclass."""
    return {item.name: keywords.pop(item.name) for item in fields(kind) if item.name in keywords}


def _exists(place: Place) -> bool:
    return place.is_folder() or place.signature() is not None

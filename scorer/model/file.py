"""Find a model file, and read its manifest without loading its graph."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from scorer.compute.varints import read_varint
from scorer.errors import ScoreError, UsageError, listing
from scorer.model.manifest import FORMAT_VERSION, Manifest

Name = str | os.PathLike[str]
BUILT_IN = "sentiment"
BELOW = 0.9
MANIFEST_KEY, CHECKSUM_KEY = "score.manifest", "score.sha256"
GRAPH_FIELD, METADATA_FIELD = 7, 14  # of ONNX's ModelProto
INITIALIZER_FIELD, NAME_FIELD, RAW_DATA_FIELD = 5, 8, 9  # of its GraphProto and TensorProto


@dataclass(frozen=True)
class ModelFile:
    name: str
    content: bytes = field(repr=False)
    manifest: Manifest = field(repr=False)
    sha256: str
    escalation: "Escalation | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_model, (self.name, self.content, self.escalation)

    @property
    def identity(self) -> str:
        """A hash of all that decides the results."""
        if not self.escalation:
            return self.sha256
        second, below = self.escalation
        facts = [self.sha256, second.identity, below, self.answerers]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    @property
    def answerers(self) -> list[str]:
        """What the output calls the two models of a cascade."""
        names = [self.name, self.escalation.file.name] if self.escalation else []
        short = [Path(name).name for name in names]
        return short if len(set(short)) == len(names) else names

    def escalating(self, second: "ModelFile | None", below: float | None) -> "ModelFile":
        """Return a cascade, if there is a second model."""
        if second is None and below is None:
            return self
        if (second := second or (self.escalation and self.escalation.file)) is None:
            raise UsageError("--below needs a model to send the rows to; add --escalate.")
        if not 0 <= (below := BELOW if below is None else float(below)) <= 1:
            raise UsageError(f"--below takes a probability from 0 to 1, not {below}.")
        mine, theirs = self.manifest, second.manifest
        if sorted(mine.labels.keys) != sorted(theirs.labels.keys):
            raise ScoreError(
                f"{self.name} has the labels {listing(mine.labels.names)} and {second.name} has "
                f"{listing(theirs.labels.names)}; train both on the same labels, or rename an "
                "imported model's with `score export --labels`."
            )
        if len(mine.columns) not in theirs.widths:
            raise ScoreError(
                f"Only one of {self.name} and {second.name} reads pairs; use two of one kind."
            )
        return replace(self, escalation=Escalation(second, below))


class Escalation(NamedTuple):
    """The model that gets the rows whose confidence is below a threshold."""

    file: ModelFile
    below: float


def open_model(name: Name | None = None) -> ModelFile:
    """Read the named model, else $SCORE_MODEL, else the built-in one."""
    if name is None:
        name = os.environ.get("SCORE_MODEL", BUILT_IN)
    if name == "":
        raise ScoreError("The model's name is empty; check -m and SCORE_MODEL.")
    path = (
        Path(__file__).parents[1] / "models" / f"{BUILT_IN}.onnx"
        if name == BUILT_IN
        else Path(name)
    )
    if not path.is_file():
        raise ScoreError(f"There is no model file {name}; give an .onnx file or '{BUILT_IN}'.")
    return parse_model(str(name), path.read_bytes())


def parse_model(name: str, content: bytes, escalation: Escalation | None = None) -> ModelFile:
    graph, metadata = memoryview(b""), {}
    try:
        for number, value in _fields(memoryview(content)):
            if number == GRAPH_FIELD:
                graph = value
            elif number == METADATA_FIELD:
                entry = dict(_fields(value))
                metadata[str(entry[1], "utf-8")] = bytes(entry.get(2, b""))
        if graph and MANIFEST_KEY not in metadata:
            raise ScoreError(
                f"{name} has no score manifest, so it is damaged or was made by another tool; "
                "use a file from `score train` or `score export`."
            )
        stored = json.loads(metadata[MANIFEST_KEY])
        check_version(name, stored)
        digest = checksum(graph, metadata[MANIFEST_KEY])
        if digest.encode() != metadata[CHECKSUM_KEY]:
            raise ValueError("wrong checksum")
        return ModelFile(name, content, Manifest.from_json(stored), digest, escalation)
    except (ValueError, LookupError, TypeError) as error:
        raise ScoreError(
            f"{name} is damaged or is not a model file; copy it again, or make it again with "
            "`score export`."
        ) from error


def stored_weights(file: ModelFile, name: str) -> memoryview:
    graph = dict(_fields(memoryview(file.content)))[GRAPH_FIELD]
    tensors = (dict(_fields(part)) for field, part in _fields(graph) if field == INITIALIZER_FIELD)
    return next(tensor[RAW_DATA_FIELD] for tensor in tensors if tensor[NAME_FIELD] == name.encode())


def check_version(name: str, stored: dict[str, Any]) -> None:
    if stored["format_version"] > FORMAT_VERSION:
        raise ScoreError(
            f"{name} has format version {stored['format_version']}, which is newer than this "
            f"release reads ({FORMAT_VERSION}); upgrade score."
        )


def checksum(graph: bytes | memoryview, manifest: bytes) -> str:
    digest = hashlib.sha256(graph)
    digest.update(manifest)
    return digest.hexdigest()


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield a protobuf message's nested fields. The `onnx` package would cost 0.2 s at start."""
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at)
        size, at = read_varint(message, at)
        if tag & 7 == 2 and at + size <= len(message):
            yield tag >> 3, message[at : at + size]
            at += size
        elif tag & 7:
            raise ValueError("not an ONNX model")

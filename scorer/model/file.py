"""Find a model file, and read its manifest without loading its graph."""

import hashlib
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from scorer.errors import ScoreError, UsageError, first_sentence, listing, require
from scorer.model.graph import TENSOR_DATA, check_graph, initializers, read_fields
from scorer.model.manifest import FORMAT_VERSION, Manifest

Name = str | os.PathLike[str]
BUILT_IN = "sentiment"
BELOW = 0.9
MANIFEST_KEY, CHECKSUM_KEY = "score.manifest", "score.sha256"
GRAPH_FIELD, METADATA_FIELD = 7, 14  # These are fields of ONNX's ModelProto.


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
        if second is None:
            if not self.escalation:
                raise UsageError("--below needs a model to send the rows to; add --escalate.")
            second = self.escalation.file
        below = BELOW if below is None else float(below)
        if not 0 <= below <= 1:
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
    try:
        model = read_fields(memoryview(content))
        [graph] = model[GRAPH_FIELD]
        metadata = {}
        for entry in map(read_fields, model[METADATA_FIELD]):
            key, values = str(entry[1][0], "utf-8"), entry[2]
            metadata[key] = b"".join(values)
        if MANIFEST_KEY not in metadata:
            raise ScoreError(
                f"{name} has no score manifest, so it is damaged or was made by another tool; "
                "use a file from `score train` or `score export`."
            )
        stored = json.loads(metadata[MANIFEST_KEY])
        check_version(name, stored)
        digest = checksum(graph, metadata[MANIFEST_KEY])
        if digest.encode() != metadata[CHECKSUM_KEY]:
            raise ValueError("wrong checksum")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ScoreError(
            f"{name} is damaged or is not a model file; copy it again, or make it again with "
            "`score export`."
        ) from error
    try:
        manifest = Manifest.from_json(stored)
        require(manifest.probes, "the manifest has no probes")
        check_graph(read_fields(graph), manifest)
    except (ValueError, LookupError, TypeError) as error:
        raise invalid_model(name, first_sentence(error)) from error
    return ModelFile(name, content, manifest, digest, escalation)


def invalid_model(name: str, cause: str) -> ScoreError:
    return ScoreError(
        f"{name} is not a valid model file ({cause}); make it again with `score export`."
    )


def stored_weights(file: ModelFile, name: str) -> memoryview:
    [graph] = read_fields(memoryview(file.content))[GRAPH_FIELD]
    weights: memoryview = initializers(read_fields(graph))[name][TENSOR_DATA][0]
    return weights


def check_version(name: str, stored: Any) -> None:
    """Refuse a newer format. A version that is no number is left to `Manifest.from_json`."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ScoreError(
            f"{name} has format version {version}, which is newer than this "
            f"release reads ({FORMAT_VERSION}); upgrade score."
        )


def checksum(graph: bytes | memoryview, manifest: bytes) -> str:
    digest = hashlib.sha256(graph)
    digest.update(manifest)
    return digest.hexdigest()

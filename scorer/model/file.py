"""Find a model file, and read its manifest without loading its graph."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scorer.errors import ScoreError, first_sentence, require
from scorer.model.graph import TENSOR_DATA, check_graph, initializers, read_fields
from scorer.model.manifest import FORMAT_VERSION, Manifest

Name = str | os.PathLike[str]
BUILT_IN = "sentiment"
MANIFEST_KEY, CHECKSUM_KEY = "score.manifest", "score.sha256"
GRAPH_FIELD, METADATA_FIELD = 7, 14  # These are fields of ONNX's ModelProto.


@dataclass(frozen=True)
class ModelFile:
    name: str
    content: bytes = field(repr=False)
    manifest: Manifest = field(repr=False)
    sha256: str

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_model, (self.name, self.content)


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


def parse_model(name: str, content: bytes) -> ModelFile:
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
    return ModelFile(name, content, manifest, digest)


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

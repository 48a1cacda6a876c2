"""Find a model file, and read its manifest without loading its graph."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scorer.errors import ScoreError
from scorer.manifest import FORMAT_VERSION, Manifest
from scorer.varints import read_varint

BUILT_IN = "sentiment"
MANIFEST_KEY, CHECKSUM_KEY = "score.manifest", "score.sha256"
GRAPH_FIELD, METADATA_FIELD = 7, 14  # of ONNX's ModelProto
INITIALIZER_FIELD, NAME_FIELD, RAW_DATA_FIELD = 5, 8, 9  # of its GraphProto and TensorProto


@dataclass(frozen=True)
class ModelFile:
    name: str
    content: bytes = field(repr=False)
    manifest: Manifest = field(repr=False)
    sha256: str


def open_model(name: str | os.PathLike[str] | None = None) -> ModelFile:
    """Read the named model, else $SCORE_MODEL, else the built-in one."""
    if name is None:
        name = os.environ.get("SCORE_MODEL", BUILT_IN)
    if name == "":
        raise ScoreError("The model's name is empty; check -m and SCORE_MODEL.")
    path = Path(__file__).parent / "models" / f"{BUILT_IN}.onnx" if name == BUILT_IN else Path(name)
    if not path.is_file():
        raise ScoreError(f"There is no model file {name}; give an .onnx file or '{BUILT_IN}'.")
    return parse_model(str(name), path.read_bytes())


def parse_model(name: str, content: bytes) -> ModelFile:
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
        return ModelFile(name, content, Manifest.from_json(stored), digest)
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

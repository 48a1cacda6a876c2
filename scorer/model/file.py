"""Find a model file, and read its manifest without loading its graph."""

import hashlib
import json
import mmap
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from scorer.errors import ScoreError, first_sentence, require
from scorer.model.graph import check_graph, has_large_table, initializers
from scorer.model.manifest import FORMAT_VERSION, Manifest
from scorer.model.protobuf import (
    CACHE_LINE,
    MODEL_GRAPH,
    MODEL_METADATA,
    TENSOR_DATA,
    Content,
    graph_of,
    read_fields,
)

Name = str | os.PathLike[str]
BUILT_IN = "sentiment"
MANIFEST_KEY, CHECKSUM_KEY = "score.manifest", "score.sha256"
MODEL_SUFFIXES = (".onnx", ".pt", ".pth", ".bin", ".safetensors", ".ftz", ".pkl", ".joblib", ".h5")
FASTTEXT_MAGIC = b"\xba\x16\x4f\x2f"
FOREIGN_FORMATS = {
    b"\x89HDF": "a Keras model",
    b"GGUF": "a GGUF model",
    **{bytes([0x80, protocol]): "a Python pickle" for protocol in (2, 3, 4, 5)},
}


@dataclass(frozen=True)
class ModelFile:
    name: str
    content: Content = field(repr=False)
    manifest: Manifest = field(repr=False)
    sha256: str

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_model, (self.name, bytes(self.content))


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
        raise _no_model_file(os.fspath(name))
    return parse_model(str(name), _read_content(path))


def _read_content(path: Path) -> Content:
    """Read a file with a large table into a NumPy array, which asks the system for huge pages.

    Looking up the table's rows at random then takes a fifth less time.
    """
    with path.open("rb") as file:
        if not _holds_large_table(file):
            return file.read()
        size = os.fstat(file.fileno()).st_size
        memory = np.empty(size + CACHE_LINE, np.uint8)
        aligned_start = -memory.ctypes.data % CACHE_LINE
        content = memory[aligned_start : aligned_start + size].data
        return content[: file.readinto(content)]


def _holds_large_table(file: BinaryIO) -> bool:
    try:
        return has_large_table(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    except (OSError, ValueError, LookupError, TypeError):  # Parsing it will say what is wrong.
        return False


def could_be_hub_id(name: str) -> bool:
    """Whether a name has the form of an id on the Hugging Face hub, and not of a model's file."""
    has_form = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) is not None
    return has_form and Path(name).suffix.lower() not in MODEL_SUFFIXES


def _no_model_file(name: str) -> ScoreError:
    path = Path(name)
    convert = f"`score export {name} -o model.onnx`"
    if (path / "config.json").is_file():
        return ScoreError(f"{name} is a Hugging Face folder; make a model file with {convert}.")
    if path.is_dir():
        return ScoreError(f"{name} is a folder; give an .onnx file or '{BUILT_IN}'.")
    remedy = f"give an .onnx file or '{BUILT_IN}'"
    if could_be_hub_id(name):
        remedy += f", or if that is a Hugging Face id, make the file with {convert}"
    return ScoreError(f"There is no model file {name}; {remedy}.")


def foreign_format(start: bytes) -> str | None:
    """Recognize another tool's model by its first bytes, and return the name of its format."""
    if start[8:10] == b'{"':  # A JSON header follows its length.
        return "a safetensors file"
    return next((kind for mark, kind in FOREIGN_FORMATS.items() if start.startswith(mark)), None)


def _wrong_format_error(name: str, start: bytes) -> ScoreError:
    if start.startswith(FASTTEXT_MAGIC):
        return ScoreError(
            f"{name} is a fastText model; make a model file with "
            f"`score export {name} -o model.onnx`."
        )
    if kind := foreign_format(start):
        return ScoreError(
            f"{name} is {kind}, not a score model file; make one with `score train`, or with "
            "`score export` from a Hugging Face id or folder."
        )
    if start.startswith(b"PK") and name.endswith(".pt"):
        return ScoreError(
            f"{name} is a checkpoint, not a model file; give the .onnx file beside it, or make "
            "one with `score export`."
        )
    return ScoreError(
        f"{name} is damaged or is not a model file; copy it again, or make it again with "
        "`score export`."
    )


def parse_model(name: str, content: Content) -> ModelFile:
    """Check a file's checksum, its manifest, and that its graph matches the manifest."""
    try:
        model = read_fields(memoryview(content))
        [graph] = model[MODEL_GRAPH]
        metadata = {}
        for entry in map(read_fields, model[MODEL_METADATA]):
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
        raise _wrong_format_error(name, bytes(content[:16])) from error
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
    """Return the raw bytes of one of the graph's initializers."""
    weights: memoryview = initializers(read_fields(graph_of(file.content)))[name][TENSOR_DATA][0]
    return weights


def check_version(name: str, stored: Any) -> None:
    """Refuse a newer format. A version that is not a number is left to `Manifest.from_json`."""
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

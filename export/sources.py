"""`score export`: make a model file from a checkpoint, a Hugging Face or a fastText classifier."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from scorer.errors import ScoreError, UsageError
from scorer.export import fasttext_reference
from scorer.export.destination import Destination
from scorer.export.fasttext_file import is_fasttext_model, read_fasttext
from scorer.model.file import ModelFile
from scorer.model.manifest import Manifest
from scorer.model.sample import read_sample
from scorer.storage.permissions import read_permissions
from scorer.tables.reader import ReadOptions
from scorer.train.options import FileOptions, PathLike, Precision
from scorer.train.runtime import using_pytorch


@dataclass(frozen=True, kw_only=True)
class ExportOptions(FileOptions, Precision):
    sample: PathLike | None = None
    text: Sequence[str] = ()
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sample and self.reading != ReadOptions():
            raise UsageError("The reading options describe a --sample; add one, or leave them out.")


def export_model(source: PathLike, output: PathLike, **keywords: Any) -> Manifest:
    """Turn a checkpoint, or a Hugging Face or fastText classifier, into one checked ONNX file.

    The keywords are the fields of `ExportOptions` and of `ReadOptions`. `labels` may also be a
    dict from old names to new ones.
    """
    if isinstance(keywords.get("labels"), Mapping):
        keywords["labels"] = [f"{old}={new}" for old, new in keywords["labels"].items()]
    options = ExportOptions.from_keywords(keywords)
    name, path = os.fspath(source), Path(source)
    if path.resolve() == Path(output).resolve():
        raise UsageError("The model would replace its source; change -o.")
    if name.startswith((".", "/")) and not path.exists():
        raise ScoreError(f"There is no file or folder {name}; check the name.")
    is_file = path.is_file() or (path.suffix == ".pt" and not path.is_dir())
    is_checkpoint = is_file and not is_fasttext_model(path)
    permissions = read_permissions([path] if is_file else [])
    destination = Destination(Path(output), options.overwrite, permissions)
    destination.check(with_checkpoint=path.resolve() == destination.pending)

    if is_checkpoint:
        file = _from_checkpoint(path, os.fspath(output), options)
    elif is_file:
        file = _from_fasttext(path, os.fspath(output), options)
    else:
        file = _from_hugging_face(name, os.fspath(output), options)
    destination.publish(file.content, path if is_checkpoint else None)
    return file.manifest


def _from_checkpoint(path: Path, output: str, options: ExportOptions) -> ModelFile:
    if options.labels:
        raise UsageError("A checkpoint keeps its training labels; leave out --labels.")
    with using_pytorch():
        from scorer.export.tracing import export_checkpoint
        from scorer.train.checkpoint import load_checkpoint

        checkpoint = load_checkpoint(path)
        manifest = checkpoint.manifest
        if not options.sample and list(options.text) not in ([], manifest.columns):
            raise UsageError(
                "A checkpoint keeps its training columns; --text is only for a --sample."
            )
        return export_checkpoint(checkpoint, output, _sample(options, manifest), options)


def _from_fasttext(path: Path, output: str, options: ExportOptions) -> ModelFile:
    if len(options.text) > 1:
        raise UsageError("A fastText model reads one text; give --text once.")
    if options.precision != "fp32":
        raise UsageError("A fastText model keeps its own precision; leave out --precision.")
    from scorer.export.build import checked_model
    from scorer.export.fasttext import convert

    with path.open("rb") as file:
        model = read_fasttext(file, str(path))
        content, manifest = convert(model, str(path), options.text, options.labels)
        reference = partial(fasttext_reference.probabilities, model)
        sample = _sample(options, manifest)
        return checked_model(content, manifest, reference, output, sample, threads=1).file


def _from_hugging_face(name: str, output: str, options: ExportOptions) -> ModelFile:
    if len(options.text) > 2:
        raise UsageError("Give --text once, or twice for pairs.")
    with using_pytorch():
        from scorer.export.imported import import_classifier
        from scorer.export.tracing import export_checkpoint

        checkpoint, original = import_classifier(name, options.text, options.labels)
        sample = _sample(options, checkpoint.manifest)
        return export_checkpoint(checkpoint, output, sample, options, original)


def _sample(options: ExportOptions, manifest: Manifest) -> list[pa.Array] | None:
    if not options.sample:
        return None
    return read_sample(options.sample, options.reading, options.text, manifest)

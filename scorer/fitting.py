"""The public functions that train: `fit`, `train` and `audit`. The commands are shells over them.

Each checks its options, and only then imports PyTorch and the modules that need it.
"""

import logging
import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from scorer.errors import ScoreError, UsageError
from scorer.export.destination import Destination, FittedModel
from scorer.export.sources import ExportOptions, ExportSource
from scorer.labelled.frames import as_data, check_reading, file_names
from scorer.model.file import ModelFile
from scorer.model.manifest import Manifest
from scorer.storage.places import Local, lies_in, place_of
from scorer.tables.dataset import NameList, Names, guarding_files, sources_in_silence
from scorer.tables.extensions import parse_name
from scorer.tables.folder import is_label_folder
from scorer.train.options import AuditOptions, PathLike, TrainOptions
from scorer.train.runtime import using_pytorch

log = logging.getLogger(__name__)

UNSAVED = "fitted"  # This is the name of a model that has no file.


def fit(data: Any, output: PathLike | None = None, **keywords: Any) -> FittedModel:
    """Train a model on a table or on files, and return it ready to score.

    Nothing is written unless `output` is given, which gets the model and a checkpoint beside it.
    The keywords are the fields of `TrainOptions` and of `ReadOptions`.
    """
    options = TrainOptions.from_keywords(keywords)
    file, inputs = _train_and_export(data, output, options)
    device = "cpu" if file.manifest.cpu_only else options.device
    return FittedModel(file, inputs, device, options.threads)


def train(data: Names, output: PathLike, **keywords: Any) -> Manifest:
    """Do what `fit` does, without loading the model afterwards."""
    file, _ = _train_and_export(data, output, TrainOptions.from_keywords(keywords))
    return file.manifest


def _train_and_export(
    data: Any, output: PathLike | None, options: TrainOptions
) -> tuple[ModelFile, list[Path]]:
    """Return the model, and the input files whose permissions limit those of any copy of it."""
    data = as_data(data)
    data_sets = data, options.validation, options.unlabelled
    check_reading(options.reading, *data_sets)
    inputs = guarding_files(file_names(*data_sets, options.reading.join))
    # A student passes on what its teacher knows.
    inputs += [path for path in options.teacher_files if path.is_file()]
    destination = _check_destination(output, options, inputs)

    with using_pytorch(options.threads):
        from scorer.export.tracing import export_checkpoint
        from scorer.train.checkpoint import save_checkpoint
        from scorer.train.training import train_checkpoint

        checkpoint, sample = train_checkpoint(data, options)
        if destination is None:
            return export_checkpoint(checkpoint, UNSAVED, sample, options), inputs
        saved = destination.new_checkpoint()
        save_checkpoint(checkpoint, saved, inputs)
        try:
            file = export_checkpoint(checkpoint, os.fspath(destination.model), sample, options)
            destination.publish(file.content, saved)
        except BaseException:
            log.warning("The training is kept in %s, which `score export` can finish.", saved)
            raise
    return file, inputs


def _check_destination(
    output: PathLike | None, options: TrainOptions, inputs: list[Path]
) -> Destination | None:
    if output is None:
        if options.overwrite:
            raise UsageError("--overwrite has no file to replace; give -o, or pass it to `save`.")
        return None
    if options.teacher and Path(options.teacher).resolve() == Path(output).resolve():
        raise UsageError("The student would replace its teacher; change -o.")
    destination = Destination(Path(output), options.overwrite, inputs)
    destination.check(with_checkpoint=True)
    return destination


def audit(data: Any, output: PathLike | None = None, **keywords: Any) -> pa.Table:
    """Return the rows with a suggested label, the likeliest mistake first. Also write any `output`.

    `data` is a table or the names of files. The keywords are the fields of `AuditOptions` and of
    `ReadOptions`.
    """
    options = AuditOptions.from_keywords(keywords)
    data = as_data(data)
    check_reading(options.reading, data)
    if output is not None:
        _check_audit_output(output, file_names(data, options.reading.join), options.overwrite)
    elif options.overwrite:
        raise UsageError("--overwrite has no file to replace; give -o, or leave it out.")

    with using_pytorch(options.threads):
        from scorer.train.audit.suspects import rank_suspects

        return rank_suspects(data, None if output is None else Path(output), options)


def _check_audit_output(name: PathLike, inputs: NameList, overwrite: bool) -> None:
    if "://" in str(name):
        raise UsageError(f"An audit is written to a local file; change -o from {name}.")
    output = Path(name)
    parse_name(output.name)  # This refuses an unknown format.
    for given in inputs:
        if place_of(given).is_folder() and lies_in(Local(output), place_of(given)):
            raise UsageError(f"{output} would become part of {given}; put -o outside that folder.")
    if not output.is_file():
        return
    tables = [given for given in inputs if not is_label_folder(given)]
    locations = [source.place for source in sources_in_silence(tables)] if tables else []
    if any(isinstance(found, Local) and output.samefile(found.path) for found in locations):
        raise ScoreError(f"The output would replace the input {output}; change -o.")
    if not overwrite:  # Even an earlier audit may hold someone's corrections by now.
        raise ScoreError(f"{output} exists; pass --overwrite to replace it, or change -o.")


def export(source: PathLike, output: PathLike, **keywords: Any) -> Manifest:  # TEMPORARY
    options = ExportOptions.from_keywords(keywords)
    if Path(source).resolve() == Path(output).resolve():
        raise UsageError("The model would replace the checkpoint; change -o.")
    origin = ExportSource(os.fspath(source), options)
    origin.check()
    saved = origin.checkpoint_file
    destination = Destination(Path(output), options.overwrite, [saved] if saved else [])
    destination.check(with_checkpoint=Path(source).resolve() == destination.pending)
    with using_pytorch():
        from scorer.export.tracing import export_checkpoint

        checkpoint, sample, original = origin.load()
        file = export_checkpoint(checkpoint, os.fspath(output), sample, options, original)
    destination.publish(file.content, saved)
    return file.manifest

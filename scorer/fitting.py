"""The functions that train: `scorer.fit`, `scorer.audit`, and `train` for `score train`.

Each checks its options, and only then imports PyTorch and the modules that need it. The commands
are thin shells over them.
"""

import logging
import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from scorer.errors import ScoreError, UsageError
from scorer.export.destination import Destination, FittedModel
from scorer.labelled.frames import as_data, check_reading, file_names
from scorer.model.file import ModelFile
from scorer.model.manifest import Manifest
from scorer.storage.permissions import Limit, read_permissions
from scorer.storage.places import Local, lies_in, place_of
from scorer.tables.dataset import NameList, Names, guarding_files, list_sources
from scorer.tables.extensions import parse_name
from scorer.tables.folder import is_label_folder
from scorer.train.data.vectors import vector_file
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
    file, permissions = _train_and_export(data, output, options)
    device = "cpu" if file.manifest.cpu_only else options.device
    return FittedModel(file, permissions, device, options.threads)


def train(data: Names, output: PathLike, **keywords: Any) -> Manifest:
    """Do what `fit` does, without loading the model afterwards."""
    file, _ = _train_and_export(data, output, TrainOptions.from_keywords(keywords))
    return file.manifest


def _train_and_export(
    data: Any, output: PathLike | None, options: TrainOptions
) -> tuple[ModelFile, list[Limit]]:
    """Return the model, and its inputs' permissions, which limit who may read a saved copy."""
    data = as_data(data)
    data_sets = data, options.validation, options.unlabelled
    check_reading(options.reading, *data_sets)
    inputs = guarding_files(file_names(*data_sets, options.reading.join))
    # A model also reveals what its teacher knows, and the words in its files of vectors.
    vector_files = map(vector_file, options.vectors)
    permissions = read_permissions([*inputs, *options.teacher_files, *vector_files])
    destination = _check_destination(output, options, permissions)

    with using_pytorch(options.threads):
        from scorer.export.tracing import export_checkpoint
        from scorer.train.checkpoint import save_checkpoint
        from scorer.train.training import train_checkpoint

        checkpoint, sample = train_checkpoint(data, options)
        if destination is None:
            return export_checkpoint(checkpoint, UNSAVED, sample, options), permissions
        saved = destination.new_checkpoint()
        save_checkpoint(checkpoint, saved, permissions)
        try:
            file = export_checkpoint(checkpoint, os.fspath(destination.model), sample, options)
            destination.publish(file.content, saved)
        except BaseException:
            log.warning("The training is kept in %s, which `score export` can finish.", saved)
            raise
    return file, permissions


def _check_destination(
    output: PathLike | None, options: TrainOptions, permissions: list[Limit]
) -> Destination | None:
    if output is None:
        if options.overwrite:
            raise UsageError("--overwrite has no file to replace; give -o, or pass it to `save`.")
        return None
    if options.teacher and Path(options.teacher).resolve() == Path(output).resolve():
        raise UsageError("The student would replace its teacher; change -o.")
    destination = Destination(Path(output), options.overwrite, permissions)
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
    locations = [source.place for source in list_sources(tables)] if tables else []
    if any(isinstance(found, Local) and output.samefile(found.path) for found in locations):
        raise ScoreError(f"The output would replace the input {output}; change -o.")
    if not overwrite:  # Even an earlier audit may hold someone's corrections by now.
        raise ScoreError(f"{output} exists; pass --overwrite to replace it, or change -o.")

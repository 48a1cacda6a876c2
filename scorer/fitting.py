"""Make a model file: train one from labelled rows, or export a checkpoint or a pretrained model.

`score train` and `score export` are thin shells over the functions here. PyTorch is imported
only once the options have been checked.
"""

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from scorer.compute.parallel import usable_cores
from scorer.errors import UsageError
from scorer.export.destination import Destination
from scorer.export.fitted import FittedModel
from scorer.export.sources import ExportOptions, ExportSource
from scorer.labelled.frames import check_reading, file_names
from scorer.model.file import parse_model
from scorer.model.manifest import Manifest
from scorer.tables.dataset import Names, guarding_files
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.data.preparation import Preparation
from scorer.train.importing import import_quickly
from scorer.train.options import PathLike, TrainOptions
from scorer.train.recipes.recipe import make_recipe

if TYPE_CHECKING:
    from scorer.train.checkpoint import Checkpoint

log = logging.getLogger(__name__)

UNSAVED = "fitted"  # This is the name of a model that has no file.
EXPORTER = "scorer.export.build"  # Importing this imports PyTorch and its ONNX exporter.


class _Trained(NamedTuple):
    name: str
    content: bytes
    manifest: Manifest
    inputs: list[Path]  # The permissions of these files guard whatever is made from them.


def fit(data: Any, output: PathLike | None = None, **keywords: Any) -> FittedModel:
    """Train a model on a table or on files, and return it ready to score.

    Nothing is written unless `output` is given, which gets the model and a checkpoint beside it.
    The keywords are the fields of `TrainOptions` and of `ReadOptions`.
    """
    options = TrainOptions.from_keywords(keywords)
    trained = _train(data, output, options)
    file = parse_model(trained.name, trained.content)
    device = "cpu" if file.manifest.cpu_only else options.device
    return FittedModel(file, trained.inputs, device, options.threads)


def train(data: Names, output: PathLike, **keywords: Any) -> Manifest:
    """Do what `fit` does, without loading the model afterwards."""
    return _train(data, output, TrainOptions.from_keywords(keywords)).manifest


def export(source: PathLike, output: PathLike, **keywords: Any) -> Manifest:
    """Turn a checkpoint or a Hugging Face classifier into one checked ONNX file.

    The keywords are the fields of `ExportOptions` and of `ReadOptions`.
    """
    options = ExportOptions.from_keywords(keywords)
    if Path(source).resolve() == Path(output).resolve():
        raise UsageError("The model would replace the checkpoint; change -o.")
    origin = ExportSource(os.fspath(source), options)
    origin.check()
    saved = origin.checkpoint_file
    destination = Destination(Path(output), options.overwrite, [saved] if saved else [])
    destination.check(with_checkpoint=Path(source).resolve() == destination.pending)

    import_quickly(EXPORTER)
    from scorer.export.build import build_model
    from scorer.train.training import limited_threads

    with limited_threads(None):
        checkpoint, sample, original = origin.load()
        content, manifest = build_model(checkpoint, os.fspath(output), sample, options, original)
    destination.publish(content, saved)
    return manifest


def _train(data: Any, output: PathLike | None, options: TrainOptions) -> _Trained:
    sources, teaching = options.training_sources(data), options.teaching
    data_sets = sources.data, sources.validation, teaching.unlabelled
    check_reading(options.reading, *data_sets)
    teaching.check(sources)
    inputs = guarding_files(file_names(*data_sets, options.reading.join))
    inputs += teaching.guarding_files()
    destination = _destination(output, options, inputs)
    checkpoint, sample = _checkpoint(sources, options)

    from scorer.export.build import build_model
    from scorer.train.checkpoint import save_checkpoint
    from scorer.train.training import limited_threads

    name = UNSAVED if output is None else os.fspath(output)
    saved = destination.new_checkpoint() if destination else None
    if saved:
        save_checkpoint(checkpoint, saved, inputs)
    try:
        with limited_threads(options.threads):
            content, manifest = build_model(checkpoint, name, sample, options)
        if destination:
            destination.publish(content, saved)
    except BaseException:
        if saved:
            log.warning("The training is kept in %s, which `score export` can finish.", saved)
        raise
    return _Trained(name, content, manifest, inputs)


def _destination(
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


def _checkpoint(sources: Sources, options: TrainOptions) -> "tuple[Checkpoint, list[pa.Array]]":
    """Return the trained model, and some texts on which to check its export."""
    if options.teaching.is_wanted:
        import_quickly(EXPORTER)
        from scorer.train.teaching.student import Student

        student = Student(options.teaching, sources, options.all_settings, options.own_settings)
        checkpoint, data = student.train(options.device, options.threads)
        return checkpoint, data.check_texts()
    preparation = _prepare(sources, options)

    from scorer.train import training

    with training.limited_threads(options.threads):
        checkpoint = training.train(preparation, training.choose_device(options.device))
    return checkpoint, preparation.data.check_texts()


def _prepare(sources: Sources, options: TrainOptions) -> Preparation:
    """Importing PyTorch and its exporter takes as long as encoding the rows, so do both at once."""
    recipe = make_recipe(options.all_settings)
    data = load_dataset(sources, recipe)
    data.task.check_settings(options.own_settings)
    if recipe.family.base:  # A pretrained base needs PyTorch before any row is encoded.
        import_quickly(EXPORTER)
    preparation = Preparation(data, options.all_settings, sources.vectors)
    if (options.threads or usable_cores()) > 1 and EXPORTER not in sys.modules:
        with preparation.working_ahead():
            import_quickly(EXPORTER)
    else:
        import_quickly(EXPORTER)
    return preparation

"""Make a model file: train one from labelled rows, or export a checkpoint or a pretrained model.

`score train` and `score export` are thin shells over the functions here. PyTorch is imported
only once the options have been checked.
"""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import pyarrow as pa

from scorer.compute.parallel import usable_cores
from scorer.errors import ScoreError, UsageError, listing
from scorer.evaluation.frames import as_data, check_reading, file_names
from scorer.export.destination import Destination
from scorer.export.fitted import FittedModel
from scorer.model.file import parse_model
from scorer.model.manifest import Manifest
from scorer.model.sample import read_sample
from scorer.model.sessions import check_device_name
from scorer.tables.dataset import Names, guarding_files
from scorer.tables.reader import ReadOptions
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.data.preparation import Preparation
from scorer.train.recipes.recipe import load_settings, make_recipe, shipped_recipes
from scorer.train.tasks import TASKS
from scorer.train.teaching.plan import Teaching

if TYPE_CHECKING:
    from scorer.train.checkpoint import Checkpoint

log = logging.getLogger(__name__)

PathLike: TypeAlias = str | os.PathLike[str]
PRECISIONS = ("fp32", "fp16", "int8")
UNSAVED = "fitted"  # This is the name of a model that has no file.


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The options of `score train`. docs/training.md describes them."""

    text: Sequence[str] = ()
    label: Sequence[str] = ()
    label_separator: str | None = None
    task: str | None = None
    recipe: PathLike | None = None
    settings: Sequence[str] | Mapping[str, Any] = ()
    validation: Any = None  # Like the data, it is a table or the names of files.
    unlabelled: Any = None  # So is this.
    classes: PathLike | None = None
    teacher: PathLike | None = None
    teacher_rows: int | None = None
    group: str | None = None
    weight: str | None = None
    vectors: Sequence[PathLike] = ()
    precision: str = "fp32"
    min_agreement: float = 0.98
    device: str = "auto"
    threads: int | None = None
    overwrite: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The options of `score export`. docs/transformers.md describes them."""

    sample: PathLike | None = None
    text: Sequence[str] = ()
    labels: Sequence[str] = ()
    precision: str = "fp32"
    min_agreement: float = 0.98
    overwrite: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)


class _Trained(NamedTuple):
    name: str
    content: bytes
    manifest: Manifest
    inputs: list[Path]  # The permissions of these files guard whatever is made from them.


def fit(data: Any, output: PathLike | None = None, **options: Any) -> FittedModel:
    """Train a model on a table or on files, and return it ready to score.

    Nothing is written unless `output` is given, which gets the model and a checkpoint beside it.
    The keywords are the fields of `TrainOptions` and of `ReadOptions`.
    """
    chosen = TrainOptions(**_gathered(options))
    trained = _train(data, output, chosen)
    file = parse_model(trained.name, trained.content)
    device = "cpu" if file.manifest.cpu_only else chosen.device
    return FittedModel(file, trained.inputs, device, chosen.threads)


def train(data: Names, output: PathLike, **options: Any) -> Manifest:
    """Do what `fit` does, without loading the model afterwards."""
    return _train(data, output, TrainOptions(**_gathered(options))).manifest


def _train(data: Any, output: PathLike | None, chosen: TrainOptions) -> _Trained:
    data = as_data(data)
    validation = None if chosen.validation is None else as_data(chosen.validation)
    teaching = _teaching(chosen)
    check_reading(chosen.reading, data, validation, teaching.unlabelled)
    if validation and chosen.group:
        raise UsageError("--group shapes a split, and --validation replaces it; give only one.")
    check_device_name(chosen.device)
    _check_precision(chosen)
    if chosen.threads is not None and chosen.threads < 1:
        raise UsageError(f"--threads must be 1 or more, not {chosen.threads}.")
    settings, own_settings = _settings(chosen)
    recipe = make_recipe(teaching.divided(settings)[0])
    recipe.family.check_precision(recipe.model, chosen.precision)
    if chosen.vectors and not recipe.family.word_vectors:
        raise UsageError(
            f"A {recipe.model} model has no use for --vectors; choose another --recipe."
        )
    sources = Sources(
        data=data,
        text=chosen.text,
        label=chosen.label,
        label_separator=chosen.label_separator,
        vectors=[os.fspath(name) for name in chosen.vectors],
        validation=validation,
        group=chosen.group,
        weight=chosen.weight,
        reading=chosen.reading,
    )
    teaching.check(sources)
    if output and teaching.teacher and Path(teaching.teacher).resolve() == Path(output).resolve():
        raise UsageError("The student would replace its teacher; change -o.")
    inputs = guarding_files(file_names(data, validation, teaching.unlabelled, chosen.reading.join))
    inputs += teaching.guarding_files()
    destination = None if output is None else Destination(Path(output), chosen.overwrite, inputs)
    if destination:
        destination.check(with_checkpoint=True)
    elif chosen.overwrite:
        raise UsageError("--overwrite has no file to replace; give -o, or pass it to `save`.")
    checkpoint, sample = _checkpoint(sources, teaching, settings, own_settings, chosen)

    from scorer.export.build import build_model
    from scorer.export.precision import Precision
    from scorer.train import training
    from scorer.train.checkpoint import save_checkpoint

    name = UNSAVED if output is None else os.fspath(output)
    saved = destination.new_checkpoint() if destination else None
    if saved:
        save_checkpoint(checkpoint, saved, inputs)
    target = Precision(precision=chosen.precision, min_agreement=chosen.min_agreement)
    try:
        with training.limited_threads(chosen.threads):
            content, manifest = build_model(checkpoint, name, sample, target)
        if destination:
            destination.publish(content, saved)
    except BaseException:
        if saved:
            log.warning("The training is kept in %s, which `score export` can finish.", saved)
        raise
    return _Trained(name, content, manifest, inputs)


def export(source: PathLike, output: PathLike, **options: Any) -> Manifest:
    """Turn a checkpoint or a Hugging Face classifier into one checked ONNX file.

    The keywords are the fields of `ExportOptions` and of `ReadOptions`.
    """
    chosen = ExportOptions(**_gathered(options))
    name, path, output = os.fspath(source), Path(source), Path(output)
    is_checkpoint = path.is_file() or (path.suffix == ".pt" and not path.is_dir())
    if path.resolve() == output.resolve():
        raise UsageError("The model would replace the checkpoint; change -o.")
    if name.startswith((".", "/")) and not path.exists():
        raise ScoreError(f"There is no checkpoint or folder {name}; check the name.")
    _check_precision(chosen)
    if len(chosen.text) > 2 and not is_checkpoint:
        raise UsageError("Give --text once, or twice for pairs.")
    if is_checkpoint and chosen.labels:
        raise UsageError("A checkpoint keeps its training labels; leave out --labels.")
    if not chosen.sample and chosen.reading != ReadOptions():
        raise UsageError("The reading options describe a --sample; add one, or leave them out.")
    destination = Destination(output, chosen.overwrite, [path] if is_checkpoint else [])
    destination.check(with_checkpoint=path.resolve() == destination.pending)

    from scorer.export.build import build_model
    from scorer.export.precision import Precision
    from scorer.train.checkpoint import load_checkpoint

    if is_checkpoint:
        checkpoint, original = load_checkpoint(path), None
    else:
        from scorer.export.imported import import_classifier

        checkpoint, original = import_classifier(name, chosen.text, chosen.labels)
    if chosen.text and not chosen.sample and list(chosen.text) != checkpoint.manifest.columns:
        raise UsageError("A checkpoint keeps its training columns; --text is only for a --sample.")
    sample = None
    if chosen.sample:
        sample = read_sample(chosen.sample, chosen.reading, chosen.text, checkpoint.manifest)
    target = Precision(precision=chosen.precision, min_agreement=chosen.min_agreement)
    content, manifest = build_model(checkpoint, str(output), sample, target, original)
    destination.publish(content, path if is_checkpoint else None)
    return manifest


def _settings(options: TrainOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return all the settings, and those that are the user's own and not a shipped recipe's."""
    name = os.fspath(options.recipe or "default")
    settings = load_settings(name, options.settings)
    own = load_settings("default" if name in shipped_recipes() else name, options.settings)
    if options.task is not None:
        if options.task not in TASKS:
            raise UsageError(f"--task takes {listing(TASKS)}, not {options.task!r}.")
        if settings.get("task", "auto") not in ("auto", options.task):
            raise UsageError("--task and the setting `task` disagree; give only one of them.")
        settings["task"] = options.task
    return settings, own


def _teaching(options: TrainOptions) -> Teaching:
    return Teaching(
        unlabelled=None if options.unlabelled is None else as_data(options.unlabelled),
        classes=None if options.classes is None else os.fspath(options.classes),
        teacher=None if options.teacher is None else os.fspath(options.teacher),
        teacher_rows=options.teacher_rows,
    )


def _checkpoint(
    sources: Sources,
    teaching: Teaching,
    settings: Mapping[str, Any],
    own_settings: Mapping[str, Any],
    options: TrainOptions,
) -> "tuple[Checkpoint, list[pa.Array]]":
    """Return the trained model, and some texts on which to check its export."""
    if teaching.is_wanted:
        from scorer.train.teaching.student import Student

        student = Student(teaching, sources, settings, own_settings)
        checkpoint, data = student.train(options.device, options.threads)
        return checkpoint, data.check_texts()
    preparation = _prepare(sources, settings, options.threads or usable_cores())
    preparation.data.task.check_settings(own_settings)

    from scorer.train import training

    with training.limited_threads(options.threads):
        checkpoint = training.train(preparation, training.choose_device(options.device))
    return checkpoint, preparation.data.check_texts()


def _check_precision(options: TrainOptions | ExportOptions) -> None:
    if options.precision not in PRECISIONS:
        raise UsageError(f"--precision takes {listing(PRECISIONS)}, not {options.precision!r}.")
    if not 0 <= options.min_agreement <= 1:
        raise UsageError(f"--min-agreement takes a share from 0 to 1, not {options.min_agreement}.")


def _prepare(sources: Sources, settings: Mapping[str, Any], threads: int) -> Preparation:
    """Importing PyTorch and its exporter takes as long as encoding the rows, so do both at once."""
    recipe = make_recipe(settings)
    preparation = Preparation(load_dataset(sources, recipe), settings, sources.vectors)
    if threads > 1 and "scorer.export.build" not in sys.modules and not recipe.family.base:
        preparation.rehearse()
        with ThreadPoolExecutor(1) as background:
            imported = Event()
            working = background.submit(preparation.work_ahead, imported)
            try:
                import_module("scorer.export.build")
            finally:
                imported.set()
            working.result()
    return preparation


def _gathered(options: Mapping[str, Any]) -> dict[str, Any]:
    """Put the reading options in their own dataclass, and take one name as a list of one."""
    gathered = {name: value for name, value in options.items() if value is not None}
    names = [item.name for item in fields(ReadOptions) if item.name in gathered]
    reading = ReadOptions(**{name: gathered.pop(name) for name in names})
    for name in ("text", "label", "vectors", "settings"):
        if isinstance(gathered.get(name), str | os.PathLike):
            gathered[name] = [gathered[name]]
    return {"reading": reading} | gathered

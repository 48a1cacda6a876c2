"""Rank labelled rows by how far their labels are from out-of-fold predictions."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import msgspec
import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError, UsageError
from scorer.labelled.frames import Frame, as_data, check_reading, file_names
from scorer.model.decision import USUAL_DECISION
from scorer.model.schema import TaskSettings
from scorer.model.scores import Scores
from scorer.model.tasks import TASKS
from scorer.storage.appending import Appender
from scorer.storage.places import Local, lies_in, place_of
from scorer.storage.publish import published
from scorer.tables.dataset import NameList, guarding_files, sources_in_silence
from scorer.tables.extensions import parse_name
from scorer.tables.folder import is_label_folder
from scorer.tables.formats import open_writer
from scorer.tables.writer import OutputSchema, Writer
from scorer.train.audit.whole_rows import (
    read_whole_rows,
    refuse_repeated_names,
    reorderable,
    with_joined,
)
from scorer.train.data.dataset import Dataset, load_dataset
from scorer.train.importing import import_quickly
from scorer.train.options import LearningOptions, PathLike
from scorer.train.recipes.idle import Circumstances, warn_of_idle_settings
from scorer.train.recipes.recipe import make_recipe

RESULT_NAMES = {"prediction": "suggested_label", "confidence": "suggested_probability"}


@dataclass(frozen=True, kw_only=True)
class AuditOptions(LearningOptions):
    """The options of `score audit`. docs/inspecting.md describes them."""

    prefix: str = ""


def audit(data: Any, output: PathLike | None = None, **keywords: Any) -> pa.Table:
    """Return the rows with a suggested label, the likeliest mistake first. Also write any `output`.

    `data` is a table or the names of files. The keywords are the fields of `AuditOptions` and of
    `ReadOptions`.
    """
    options = AuditOptions.from_keywords(keywords)
    data, reading = as_data(data), options.reading
    check_reading(reading, data)
    settings = options.settings_of("default")
    recipe = make_recipe(settings)
    warn_of_idle_settings(settings, recipe, Circumstances(columns=len(options.text)))
    inputs = file_names(data, reading.join)
    if output is not None and "://" in str(output):
        raise UsageError(f"An audit is written to a local file; change -o from {output}.")
    if output is not None:
        _check_output(Path(output), inputs, options.overwrite)
    elif options.overwrite:
        raise UsageError("--overwrite has no file to replace; give -o, or leave it out.")

    dataset = load_dataset(options.sources_of(data), recipe)
    dataset.task.check_settings(settings)
    name = parse_name("table.parquet" if output is None else Path(output).name)
    rows = _whole_rows(data, options, for_json=name.format == "jsonl")
    if len(rows.table) != len(dataset.everything) + sum(dataset.left_out.values()):
        raise ScoreError(f"{data} changed while it was read; run this again.")

    # The output is opened first, so that whatever is wrong with it shows before the training.
    layout = OutputSchema(rows, None, _result_schema(dataset, options.prefix), name, {})
    layout.check_clash(rows.names)
    with nullcontext() if output is None else _writing(Path(output), inputs, layout) as writer:
        order, results = _judged(dataset, settings, len(rows.table), options.threads)
        ranked = reorderable(rows.table).take(to_arrow(order)).replace_schema_metadata()
        added = pa.Table.from_arrays(results, schema=layout.results).take(to_arrow(order))
        if writer:
            _write(writer, ranked, added)
    columns = [*ranked.columns, *added.columns]
    return pa.Table.from_arrays(columns, [*ranked.column_names, *added.column_names])


def _whole_rows(data: NameList | Frame, options: AuditOptions, for_json: bool) -> Frame:
    named, reading = [*options.text, *options.label], options.reading
    rows = data if isinstance(data, Frame) else read_whole_rows(data, reading, named, for_json)
    refuse_repeated_names(rows.names, rows)
    return with_joined(rows, reading, named) if reading.join else rows


def _check_output(output: Path, inputs: NameList, overwrite: bool) -> None:
    parse_name(output.name)
    for name in inputs:
        if place_of(name).is_folder() and lies_in(Local(output), place_of(name)):
            raise UsageError(f"{output} would become part of {name}; put -o outside that folder.")
    if not output.is_file():
        return
    tables = [name for name in inputs if not is_label_folder(name)]
    places = [source.place for source in sources_in_silence(tables)] if tables else []
    if any(isinstance(place, Local) and output.samefile(place.path) for place in places):
        raise ScoreError(f"The output would replace the input {output}; change -o.")
    if not overwrite:  # Even an earlier audit may hold someone's corrections by now.
        raise ScoreError(f"{output} exists; pass --overwrite to replace it, or change -o.")


def _result_schema(dataset: Dataset, prefix: str) -> pa.Schema:
    types = TASKS[dataset.task.name](dataset.labels).types(USUAL_DECISION)
    fields = [(prefix + RESULT_NAMES[name], kind) for name, kind in types.items()]
    return pa.schema([*fields, (f"{prefix}suspicion", pa.float32())])


def _judged(
    dataset: Dataset, settings: Mapping[str, Any], rows: int, threads: int | None
) -> tuple[Array, list[pa.Array]]:
    """Return the rows' order and the result columns. A row without text or a label comes last."""
    import_quickly("torch._dynamo")  # The optimizers would import this later.
    from scorer.train.audit.folds import out_of_fold_outputs
    from scorer.train.training import limited_threads

    task, targets = dataset.task, dataset.everything.targets
    with limited_threads(threads):
        outputs = out_of_fold_outputs(dataset, settings)
    if targets.ndim == 1:
        distances = 1 - outputs[np.arange(len(targets)), targets]
    else:
        distances = abs(outputs - targets).max(1)

    is_judged = np.zeros(rows, bool)
    is_judged[dataset.positions] = True
    suspicion = np.full(rows, -1, np.float32)
    suspicion[dataset.positions] = distances
    all_outputs = np.zeros((rows, outputs.shape[1]), np.float32)
    all_outputs[dataset.positions] = outputs

    stored = task.task_settings(outputs, targets, np.ones(len(targets), np.int64))
    scoring = TASKS[task.name](dataset.labels, msgspec.convert(stored, TaskSettings))
    zeros = np.zeros(rows, bool)
    scores = Scores(
        probabilities=all_outputs,
        blank=~is_judged,
        answered=is_judged,
        **dict.fromkeys(["cut", "words", "unknown", "escalated", "unreadable"], zeros),
    )
    suggestions = scoring.columns(scoring.decide(scores, USUAL_DECISION), coded=False)
    return np.argsort(-suspicion, kind="stable"), [*suggestions, to_arrow(suspicion, is_judged)]


@contextmanager
def _writing(output: Path, inputs: NameList, layout: OutputSchema) -> Iterator[Writer]:
    with published(output, guarding_files(inputs)) as file:
        # With one thread, an appender writes at once, and has nothing to finish or to close.
        appender = cast(BinaryIO, Appender(file, 1, operator.call))
        writer = open_writer(appender if layout.output.format == "parquet" else file, layout)
        try:
            yield writer
            writer.finish()
        except BaseException:
            writer.abandon()
            raise


def _write(writer: Writer, rows: pa.Table, results: pa.Table) -> None:
    done = 0
    for chunk in Frame(rows).chunks(writer.needs):
        batch = chunk()
        writer.write(writer.encode(batch, results.slice(done, len(batch.table))))
        done += len(batch.table)

"""Rank labelled rows by how far their labels are from out-of-fold predictions."""

import logging
import math
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import torch

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError
from scorer.labelled.copies import copy_hashes
from scorer.labelled.frames import Frame, file_names
from scorer.labelled.splitting import Split, deal_folds
from scorer.model.decision import USUAL_DECISION
from scorer.model.schema import TaskSettings
from scorer.model.scores import Scores
from scorer.model.tasks import TASKS
from scorer.storage.appending import Appender
from scorer.storage.permissions import Limit, read_permissions
from scorer.storage.publish import published
from scorer.tables.cells import escape_formulas
from scorer.tables.dataset import NameList, guarding_files
from scorer.tables.extensions import parse_name
from scorer.tables.formats import open_writer
from scorer.tables.writer import OutputSchema, Writer
from scorer.text.inputs import Inputs
from scorer.train.audit.whole_rows import (
    read_whole_rows,
    refuse_repeated_names,
    reorderable,
    with_joined,
    with_objects_as_text,
)
from scorer.train.data.dataset import Dataset, load_dataset
from scorer.train.data.preparation import TrainingPlan, plan_training, prepare_splits
from scorer.train.networks.classifier import Classifier
from scorer.train.options import AuditOptions
from scorer.train.recipes.recipe import Recipe, make_recipe
from scorer.train.search import compare_candidates
from scorer.train.training import sources_of
from scorer.train.trials import fit_ensemble

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
# Rows are judged in blocks of this many scores or bytes of text. The first block calibrates.
BLOCK_SCORES, BLOCK_BYTES = 2**23, 2**25
RESULT_NAMES = {"prediction": "suggested_label", "confidence": "suggested_probability"}


def rank_suspects(data: NameList | Frame, output: Path | None, options: AuditOptions) -> pa.Table:
    """Return the rows with a suggested label, the likeliest mistake first, and write `output`."""
    permissions = read_permissions(guarding_files(file_names(data, options.reading.join)))
    settings = options.model_settings
    dataset = load_dataset(sources_of(data, options), make_recipe(settings), settings)
    dataset.task.check_settings(settings)
    name = parse_name("table.parquet" if output is None else output.name)
    rows = _whole_rows(data, options, for_json=name.format == "jsonl")
    if len(rows.table) != len(dataset.everything) + sum(dataset.left_out.values()):
        raise ScoreError(f"{data} changed while it was read; run this again.")

    result_schema = _result_schema(dataset, options.prefix)
    layout = OutputSchema(rows, None, result_schema, name, {})
    layout.check_clash(rows.names)
    # People open an audit in a spreadsheet, which would run a CSV cell such as =1+1 as a formula.
    is_csv = name.format == "csv"
    if is_csv:
        header = Frame(escape_formulas(rows.table.slice(0, 0)), str(rows), rows.copyable)
        layout = OutputSchema(
            header, None, escape_formulas(result_schema.empty_table()).schema, name, {}
        )

    # The output is opened first, so that whatever is wrong with it shows before the training.
    with nullcontext() if output is None else _writing(output, permissions, layout) as writer:
        outputs = _out_of_fold_outputs(dataset, settings)
        order, results = _suggestions(dataset, outputs, len(rows.table))
        ranked = rows.table.take(to_arrow(order)).replace_schema_metadata()
        added = pa.Table.from_arrays(results, schema=result_schema).take(to_arrow(order))
        if writer and is_csv:
            _write(writer, escape_formulas(ranked), escape_formulas(added))
        elif writer:
            _write(writer, ranked, added)
    columns = [*ranked.columns, *added.columns]
    return pa.Table.from_arrays(columns, [*ranked.column_names, *added.column_names])


def _whole_rows(data: NameList | Frame, options: AuditOptions, for_json: bool) -> Frame:
    named, reading = [*options.text, *options.label], options.reading
    if isinstance(data, Frame):
        rows = with_objects_as_text(data)
    else:
        rows = read_whole_rows(data, reading, named, for_json)
    refuse_repeated_names(rows.names, rows)
    if reading.join:
        rows = with_joined(rows, reading, named)
    return Frame(reorderable(rows.table), str(rows), rows.copyable)


def _result_schema(dataset: Dataset, prefix: str) -> pa.Schema:
    types = TASKS[dataset.task.name](dataset.labels).types(USUAL_DECISION)
    fields = [(prefix + RESULT_NAMES[name], kind) for name, kind in types.items()]
    return pa.schema([*fields, (f"{prefix}suspicion", pa.float32())])


def _out_of_fold_outputs(
    dataset: Dataset, settings: Mapping[str, Any]
) -> Iterator[tuple[Array, Array]]:
    """Yield the row numbers and calibrated outputs of all the rows, in random blocks."""
    rows, task = dataset.everything, dataset.task
    blocks = _out_of_fold_scores(dataset, settings)
    # The first block calibrates. If all the rows fit in one, it takes in every fold.
    first = list(islice(blocks, None if len(rows) <= _block_rows(dataset) else 1))
    block = np.concatenate([block for block, _ in first])
    scores = torch.cat([scores for _, scores in first])[block.argsort()]
    block.sort()
    del first
    calibration, _ = task.calibrate(scores, rows.targets[block], rows.weights[block])
    yield block, task.activate(calibration.applied(scores)).numpy()
    for block, scores in blocks:
        yield block, task.activate(calibration.applied(scores)).numpy()


def _out_of_fold_scores(
    dataset: Dataset, settings: Mapping[str, Any]
) -> Iterator[tuple[Array, torch.Tensor]]:
    """Score each fold in random blocks, with a model that has not seen it, one model at a time.

    Copies of a text are in one fold, or a model would learn a wrong label from one copy and confirm
    it on another.
    """
    rows, task = dataset.everything, dataset.task
    plan = plan_training(dataset, settings)
    recipe, epochs = _choose_recipe(plan)
    folds = deal_folds(task.strata(rows.targets), copy_hashes(rows.texts), recipe.seed)
    count = folds.max() + 1
    if count < 2:
        raise ScoreError("Every row has the same words, so none can judge another; check --text.")
    shuffled = np.random.default_rng(recipe.seed).permutation(len(rows))

    for fold in range(count):
        log.info("Fold %d of %d.", fold + 1, count)
        own = shuffled[folds[shuffled] == fold]
        blocks = list(map(np.sort, np.array_split(own, math.ceil(len(own) / _block_rows(dataset)))))
        split = Split(rows.take(np.flatnonzero(folds != fold)), rows.take(blocks[0]))
        [prepared] = prepare_splits(plan, recipe, [split])
        if epochs:  # The held-out rows have nothing left to choose.
            prepared = prepared._replace(validation=None)
        members = fit_ensemble(prepared, dataset, CPU, epochs, logging.DEBUG).members
        for block in blocks:
            inputs = Inputs(prepared.tokenizer, rows.take(block).texts)
            yield block, Classifier(members, type(task)).scores(inputs)
        del members, prepared  # Make room for the next fold's.


def _block_rows(dataset: Dataset) -> int:
    rows = dataset.everything
    return max(1, min(BLOCK_SCORES // len(dataset.labels), BLOCK_BYTES * len(rows) // rows.nbytes))


def _choose_recipe(plan: TrainingPlan) -> tuple[Recipe, list[int]]:
    """Choose as `score train` does. Return the recipe, and any epochs that the search settled."""
    if len(plan.candidates) == 1:
        return plan.candidates[0].recipe, []
    trial, _ = compare_candidates(plan, CPU)
    return trial.recipe, trial.epochs


def _suggestions(
    dataset: Dataset, blocks: Iterator[tuple[Array, Array]], rows: int
) -> tuple[Array, list[pa.Array]]:
    """Return the rows' order and the result columns. A row without text or a label comes last."""
    task, scoring, parts = dataset.task, None, []
    suspicion = np.full(rows, -1, np.float32)
    places, done = np.zeros(rows, np.int64), 0  # Where each row's suggestion is among the parts.
    for block, outputs in blocks:
        targets, positions = dataset.everything.targets[block], dataset.positions[block]
        if targets.ndim == 1:
            suspicion[positions] = 1 - outputs[np.arange(len(targets)), targets]
        else:
            suspicion[positions] = abs(outputs - task.soft(targets)).max(1)
        if scoring is None:
            stored = task.task_settings(outputs, targets, np.ones(len(targets), np.int64))
            scoring = TASKS[task.name](dataset.labels, msgspec.convert(stored, TaskSettings))
        flags = ["blank", "cut", "words", "unknown", "escalated", "unreadable"]
        zeros = np.zeros(len(block), bool)
        scores = Scores(probabilities=outputs, answered=~zeros, **dict.fromkeys(flags, zeros))
        parts.append(scoring.columns(scoring.decide(scores, USUAL_DECISION), coded=False))
        places[positions] = done + np.arange(len(block))
        done += len(block)

    is_judged = np.zeros(rows, bool)
    is_judged[dataset.positions] = True
    columns = [pa.concat_arrays(column) for column in zip(*parts, strict=True)]
    suggestions = [column.take(to_arrow(places, is_judged)) for column in columns]
    return np.argsort(-suspicion, kind="stable"), [*suggestions, to_arrow(suspicion, is_judged)]


@contextmanager
def _writing(output: Path, permissions: list[Limit], layout: OutputSchema) -> Iterator[Writer]:
    with published(output, permissions) as file:
        # With one thread, an appender writes at once, and has nothing to finish or to close.
        writer = open_writer(Appender(file, 1, operator.call), layout)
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

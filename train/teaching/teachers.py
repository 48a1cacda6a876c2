"""Have a teacher label plain text for a student, which is pseudo-labelling or distillation.

The teacher is a model file, the encoder recipe trained on a few labels, or a sentence encoder
with only the names of the classes. Its outputs serve as soft targets. If those would fill the
memory, the student learns from its decisions instead, as from true labels.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from scorer.compute.arrays import Array, from_strings
from scorer.compute.progress import row_progress
from scorer.errors import ScoreError, UsageError, listing
from scorer.labelled.fingerprint import training_overlap
from scorer.labelled.frames import Data
from scorer.labelled.splitting import Rows, Split
from scorer.model.loaded import Model, load
from scorer.text.columns import joined
from scorer.text.inputs import Inputs
from scorer.train.data.dataset import Dataset, taught_dataset
from scorer.train.data.preparation import (
    Base,
    PreparedSplit,
    plan_training,
    prepare_all_rows,
    prepare_splits,
)
from scorer.train.data.word_sources import embed_texts
from scorer.train.networks.classifier import Classifier
from scorer.train.options import TrainOptions
from scorer.train.recipes.recipe import Recipe, make_recipe
from scorer.train.search import search
from scorer.train.tasks.single import SingleLabelTraining
from scorer.train.tasks.table import TRAINING_TASKS
from scorer.train.tasks.task import TrainingTask, is_soft
from scorer.train.teaching.class_names import class_probabilities, read_class_names
from scorer.train.teaching.neighbours import NeighbourGraph
from scorer.train.teaching.unlabelled import draw_unlabelled
from scorer.train.trials import fit_ensemble

log = logging.getLogger(__name__)

MIN_ROWS = 20  # With no labels, a student needs rows both to learn from and to be compared on.
MIN_ROWS_TO_RECOGNIZE = 50  # A fingerprint may fail to recognize fewer of its training rows.
MOST_SOFT_SCORES = 2**25  # Soft targets have a number for each row and label, up to this many.
BLOCK_SCORES = 2**23  # Past that, a model labels the rows in blocks of this many scores.


class PseudoLabels(NamedTuple):
    """Texts with a teacher's targets."""

    texts: list[pa.Array]
    targets: Array
    record: dict[str, Any]  # What the student's manifest says of its teacher.
    # A teacher that learns from the labels has other targets for each split, from a fit that
    # has not seen the split's validation rows.
    split_targets: list[Array] | None = None
    encoder: Base | None = None  # The sentence encoder, if one teaches.


def teach_beside_labels(data: Dataset, options: TrainOptions, device: torch.device) -> PseudoLabels:
    """Label the --unlabelled text, for a student that also learns from the labelled `data`."""
    model = load(options.teacher, options.device, options.threads) if options.teacher else None
    if model:
        _check_columns(model, data.columns)
        _check_labels(model, data.task)
    recipe = make_recipe(options.model_settings)
    texts = draw_unlabelled(
        options.unlabelled,
        options.reading,
        data.columns,
        options.most_teacher_rows,
        recipe.seed,
        labelled=[data.everything.texts, *(split.validation.texts for split in data.splits)],
        markup=recipe.markup,
    )
    remedy = "add plain text of those classes"
    if not model:
        pseudo_labels = by_encoder(data, texts, options.teacher_settings, device)
        _warn_of_unused_classes(data.task, pseudo_labels.targets, remedy)
        return pseudo_labels
    texts, outputs, record = _outputs_of_model(model, texts)
    # The teacher's own task has its thresholds, which say what labels it gives.
    _warn_of_unused_classes(data.task.of_model(model.manifest, outputs), outputs, remedy)
    targets = data.task.targets_of_model(model.manifest, outputs)
    return PseudoLabels(texts, targets, record | _seen_rows(model, data, recipe.markup))


def teach_without_labels(
    data: Data, options: TrainOptions, device: torch.device
) -> tuple[Dataset, PseudoLabels]:
    """Label `data`, which is plain text, with the --teacher or the --classes."""
    recipe = make_recipe(options.model_settings)
    if options.teacher:
        dataset, pseudo_labels = _by_model_alone(data, options, recipe)
        remedy = "add text of those classes, or the student will not learn them"
    else:
        dataset, pseudo_labels = _by_class_names(data, options, recipe, device)
        remedy = "describe them after a tab"
    _warn_of_unused_classes(dataset.task, pseudo_labels.targets, remedy)
    log.info("No row has a true label, so the figures only tell agreement with the teacher.")
    return dataset, pseudo_labels


def with_pseudo_labels(data: Dataset, pseudo_labels: PseudoLabels) -> Dataset:
    """Add the teacher's rows to every training side. The validation rows stay as they are."""
    task, weight = data.task, data.everything.weights.mean()
    count = len(data.everything) + len(pseudo_labels.targets)
    stays_soft = is_soft(pseudo_labels.targets) and count * len(task.labels) <= MOST_SOFT_SCORES

    def extended(rows: Rows, targets: Array) -> Rows:
        pairs = zip(rows.plain_texts(), pseudo_labels.texts, strict=True)
        texts = [pa.concat_arrays([own.cast(taught.type), taught]) for own, taught in pairs]
        if stays_soft:
            parts = [task.soft(rows.targets), task.sharpened(targets)]
        else:
            parts = [rows.targets, task.hardened(targets)]
        return Rows.of(
            texts,
            task.concatenated(parts),
            np.concatenate([rows.weights, np.full(len(targets), weight, np.float32)]),
        )

    split_targets = pseudo_labels.split_targets or [pseudo_labels.targets] * len(data.splits)
    splits = [
        Split(extended(split.training, targets), split.validation)
        for split, targets in zip(data.splits, split_targets, strict=True)
    ]
    everything = extended(data.everything, pseudo_labels.targets)
    return replace(data, everything=everything, splits=splits)


def _warn_of_unused_classes(task: TrainingTask, targets: Array, remedy: str) -> None:
    class_rows = task.statistics(targets)["class_rows"]
    if unused := [
        name for name, rows in zip(task.labels.names, class_rows, strict=True) if not rows
    ]:
        log.warning("The teacher never gives the classes %s; %s.", listing(unused), remedy)


def _check_task(recipe: Recipe, task: str, option: str) -> None:
    if recipe.task not in ("auto", task):
        raise UsageError(f"With this {option} the task is {task}; leave out --task.")


def _as_dataset(
    pseudo_labels: PseudoLabels, columns: list[str], label: str, task: TrainingTask, recipe: Recipe
) -> Dataset:
    count = len(pseudo_labels.targets)
    if count < MIN_ROWS:
        raise ScoreError(
            f"The teacher labelled {count} different texts, and a student needs {MIN_ROWS}; "
            "give more rows, or raise --teacher-rows."
        )
    rows = Rows.of(pseudo_labels.texts, pseudo_labels.targets, np.ones(count, np.float32))
    return taught_dataset(columns, label, task, rows, recipe)


# A model file as the teacher


def _by_model_alone(
    data: Data, options: TrainOptions, recipe: Recipe
) -> tuple[Dataset, PseudoLabels]:
    assert options.teacher
    model = load(options.teacher, options.device, options.threads)
    manifest = model.manifest
    _check_task(recipe, manifest.task, "--teacher")
    task_type = TRAINING_TASKS[manifest.task]
    task_type.check_settings(options.own_settings)
    columns = list(options.text or manifest.columns)
    _check_columns(model, columns)

    texts = draw_unlabelled(
        data, options.reading, columns, options.most_teacher_rows, recipe.seed, markup=recipe.markup
    )
    texts, outputs, record = _outputs_of_model(model, texts)
    task = task_type.of_model(manifest, outputs)
    pseudo_labels = PseudoLabels(texts, task.targets_of_model(manifest, outputs), record)
    return _as_dataset(pseudo_labels, columns, manifest.label_column, task, recipe), pseudo_labels


def _check_columns(model: Model, columns: Sequence[str]) -> None:
    if len(columns) not in model.manifest.widths:
        raise UsageError(
            f"The teacher reads {len(model.manifest.columns)} text column(s), but --text names "
            f"{len(columns)}; give it once for each."
        )


def _check_labels(model: Model, task: TrainingTask) -> None:
    """Refuse, before any text is labelled, a teacher that has another task or other labels."""
    manifest = model.manifest
    if task.name != manifest.task:
        raise ScoreError(
            f"The teacher's task is {manifest.task}, and that of the labels is {task.name}; "
            "check --label and --task, or choose another --teacher."
        )
    no_outputs = np.zeros((0, len(manifest.labels)), np.float32)
    task.targets_of_model(manifest, no_outputs)


def _outputs_of_model(
    model: Model, texts: list[pa.Array]
) -> tuple[list[pa.Array], Array, dict[str, Any]]:
    """Return the texts that the model can read, its outputs for them, and a record of it."""
    manifest, rows = model.manifest, len(texts[0])
    stays_soft = rows * len(manifest.labels) <= MOST_SOFT_SCORES
    block_rows = rows if stays_soft else BLOCK_SCORES // len(manifest.labels)
    flags, parts = [], []
    with row_progress("Labelling", rows) as advance:
        for start in range(0, rows, block_rows):
            block = [column.slice(start, block_rows) for column in texts]
            scores = model.scores(block, model.threads, advance)
            flags.append(scores.answered)
            if scores.answered.any():
                outputs = scores.probabilities[scores.answered]
                task = TRAINING_TASKS[manifest.task].of_model(manifest, outputs)
                parts.append(outputs if stays_soft else task.hardened(outputs))
    is_answered = np.concatenate(flags)
    if not parts:
        raise ScoreError(f"{model.file.name} can read none of the texts; choose another --teacher.")
    if unanswered := int((~is_answered).sum()):
        log.warning("Rows left out because the teacher cannot read them: %s.", f"{unanswered:,}")
    answered = [column.filter(is_answered) for column in texts]
    record = {"teacher": f"the model with SHA-256 {model.file.sha256}"}
    return answered, task.concatenated(parts), record


def _seen_rows(model: Model, data: Dataset, markup: str) -> dict[str, float]:
    """Estimate the share of the validation rows that the teacher was trained on, if it has any.

    Their labels reach the student through the teacher, which inflates its validation figures. The
    fingerprint cannot tell which rows those are, so they cannot be left out.
    """
    has_own_validation_file = len(data.everything) == len(data.splits[0].training)
    # The validation rows of a split are a random sample, so all the rows give a better estimate.
    rows = data.splits[0].validation if has_own_validation_file else data.everything
    share = training_overlap(model.file, rows.plain_texts())
    if share:
        return {"teacher_seen_share": round(share, 2)}
    # A teacher that kept its texts' markup cannot recognize them once that has been stripped.
    is_disguised = markup == "strip" and model.manifest.tokenizer.markup == "keep"
    if share is None or is_disguised or len(rows) < MIN_ROWS_TO_RECOGNIZE:
        log.warning(
            "It is not known whether the teacher was trained on the validation rows; if it was, "
            "the validation figures are too high."
        )
    return {}


# A sentence encoder as the teacher


def by_encoder(
    data: Dataset, texts: list[pa.Array], settings: Mapping[str, Any], device: torch.device
) -> PseudoLabels:
    """Train the encoder recipe on the labels, once for each split and once on them all."""
    log.info("First the teacher, a sentence encoder with n-grams.")
    plan = plan_training(data, settings)
    teacher = search(plan, device)
    assert plan.base

    # The validation rows follow the plain texts, so that they can tell if label spreading helps.
    parts = [texts, *(split.validation.plain_texts() for split in data.splits)]
    all_texts = [
        pa.concat_arrays([part.cast(pa.large_binary()) for part in column])
        for column in zip(*parts, strict=True)
    ]
    embeddings = np.hstack([embed_texts(plan.base, column, device) for column in all_texts])
    graph = NeighbourGraph(embeddings, len(data.labels))

    def outputs_after_fit(split: PreparedSplit) -> Array:
        members = fit_ensemble(split, data, device, teacher.epochs, logging.DEBUG).members
        classifier = Classifier(members, type(data.task), *teacher.calibration)
        outputs: Array = classifier.probabilities(Inputs(split.tokenizer, all_texts)).numpy()
        return outputs

    by_split = list(map(outputs_after_fit, prepare_splits(plan, teacher.recipe, data.splits)))
    final = by_split[0]
    if len(data.everything) > len(data.splits[0].training):  # Not so with --validation.
        final = outputs_after_fit(prepare_all_rows(plan, teacher.recipe))

    plain_rows = len(texts[0])
    spread = list(map(graph.spread, by_split))
    figure = _validation_headline(data, by_split, plain_rows)
    figure_if_spread = _validation_headline(data, spread, plain_rows)
    if figure_if_spread >= figure:
        log.info("The teacher's labels are spread among similar texts, which validates no worse.")
        by_split, final, figure = spread, graph.spread(final), figure_if_spread
    return PseudoLabels(
        texts=texts,
        targets=final[:plain_rows],
        record={"teacher": teacher.recipe.base, f"teacher_{data.task.headline}": figure},
        split_targets=[outputs[:plain_rows] for outputs in by_split],
        encoder=plan.base,
    )


def _validation_headline(data: Dataset, by_split: Sequence[Array], plain_rows: int) -> float:
    """Judge each split's outputs on its own validation rows, which follow the plain rows."""
    held_out = [split.validation for split in data.splits]
    own_outputs, start = [], plain_rows
    for outputs, rows in zip(by_split, held_out, strict=True):
        own_outputs.append(outputs[start : start + len(rows)])
        start += len(rows)
    return data.task.headline_value(
        np.concatenate(own_outputs),
        np.concatenate([rows.targets for rows in held_out]),
        np.concatenate([rows.weights for rows in held_out]),
    )


def _by_class_names(
    data: Data, options: TrainOptions, recipe: Recipe, device: torch.device
) -> tuple[Dataset, PseudoLabels]:
    assert options.classes
    _check_task(recipe, SingleLabelTraining.name, "--classes")
    SingleLabelTraining.check_settings(options.own_settings)
    columns = list(options.text)
    labels, descriptions = read_class_names(options.classes)
    texts = draw_unlabelled(
        data, options.reading, columns, options.most_teacher_rows, recipe.seed, markup=recipe.markup
    )

    # This module needs `transformers`, which is an optional extra.
    from scorer.train.networks.sentence_base import load_sentence_encoder

    encoder, encoder_recipe = load_sentence_encoder(1, make_recipe(options.teacher_settings))
    # A class describes a whole row, so the row's columns are embedded as one text.
    shortest_first = sorted(texts, key=lambda column: column.nbytes)
    targets = class_probabilities(
        embed_texts(encoder, joined(shortest_first), device),
        embed_texts(encoder, from_strings(descriptions), device),
    )
    record = {"teacher": f"class names, by {encoder_recipe.base}"}
    pseudo_labels = PseudoLabels(texts, targets, record, encoder=encoder)
    return _as_dataset(
        pseudo_labels, columns, "label", SingleLabelTraining(labels), recipe
    ), pseudo_labels

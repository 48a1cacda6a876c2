"""Train a student on a teacher's targets, together with any true labels."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError
from scorer.labelled.frames import Data
from scorer.model.loaded import Model, load
from scorer.train import training
from scorer.train.checkpoint import Checkpoint
from scorer.train.data.dataset import (
    MIN_VALIDATION_ROWS,
    Dataset,
    Sources,
    load_dataset,
    taught_dataset,
)
from scorer.train.data.preparation import Preparation
from scorer.train.data.rows import Rows, Split
from scorer.train.recipes.recipe import make_recipe
from scorer.train.tasks.single import SingleLabel
from scorer.train.tasks.task import TrainingTask
from scorer.train.teaching import teachers
from scorer.train.teaching.class_names import read_class_names
from scorer.train.teaching.plan import Teaching
from scorer.train.teaching.teachers import Lesson
from scorer.train.teaching.unlabelled import draw_unlabelled

log = logging.getLogger(__name__)

MIN_ROWS = 20  # With no labels, a student needs rows both to learn from and to be compared on.


class Student:
    """One training run with a teacher. `own` are the user's own settings, which the task checks."""

    def __init__(
        self,
        teaching: Teaching,
        sources: Sources,
        settings: Mapping[str, Any],
        own: Mapping[str, Any],
    ) -> None:
        self.teaching, self.sources, self.own = teaching, sources, own
        self.settings, self.teacher_settings = teaching.divided(settings)
        self.recipe = make_recipe(self.settings)

    def train(self, device_name: str, threads: int | None) -> tuple[Checkpoint, Dataset]:
        """Return the model, and the rows that it was validated on."""
        device, teacher = training.choose_device(device_name), self.teaching.teacher
        model = load(teacher, device_name, threads) if teacher else None
        with training.limited_threads(threads):
            return self._train(model, device)

    def _train(self, model: Model | None, device: torch.device) -> tuple[Checkpoint, Dataset]:
        if self.teaching.unlabelled is not None:
            data = load_dataset(self.sources, self.recipe)
            return self._with_labels(data, model, device), data
        data, lesson = self._from_model(model) if model else self._from_class_names(device)
        log.info("No row has a true label, so the figures only tell agreement with the teacher.")
        preparation = self._prepared(data, lesson, device)
        validated = training.validate(preparation, device)
        rows = data.splits[0].training if validated.fitted else data.everything
        record = lesson.record | {"model_labelled_rows": len(rows)}
        return training.finish(preparation, validated, device, record), data

    def _with_labels(self, data: Dataset, model: Model | None, device: torch.device) -> Checkpoint:
        """Keep the student only if it does better on the true labels than they do alone."""
        assert self.teaching.unlabelled is not None
        data.task.check_settings(self.own)
        if model:
            teachers.check_model(model, data.task, len(data.columns))
        labelled = [data.everything.texts, *(split.validation.texts for split in data.splits)]
        texts = self._drawn(self.teaching.unlabelled, data.columns, labelled)
        if model:
            lesson = teachers.by_model(model, texts)
            targets = data.task.targets_of_model(model.manifest, lesson.targets)
            lesson = lesson._replace(targets=targets)
        else:
            lesson = teachers.by_encoder(data, texts, self.teacher_settings, device)

        log.info("Now the labelled rows alone, to compare with.")
        alone = Preparation(data, self.settings, self.sources.vectors)
        untaught = training.validate(alone, device)
        log.info("Now the student, with %s model-labelled rows.", f"{len(lesson.targets):,}")
        together = self._prepared(_with_lesson(data, lesson), lesson, device, **self._pinned(data))
        taught = training.validate(together, device)

        headline = data.task.headline
        record = lesson.record | {
            f"untaught_{headline}": untaught.figures[headline],
            f"taught_{headline}": taught.figures[headline],
        }
        told = (
            f"Validation {headline.replace('_', ' ')} is {taught.figures[headline]:.4f} with the "
            f"teacher and {untaught.figures[headline]:.4f} without, and the loss is "
            f"{taught.loss:.4f} and {untaught.loss:.4f}"
        )
        if taught.loss < untaught.loss:
            log.info("%s, so the student is kept.", told)
            record["model_labelled_rows"] = len(lesson.targets)
            return training.finish(together, taught, device, record)
        log.warning("%s, so the model learns from the labelled rows alone.", told)
        return training.finish(alone, untaught, device, record | {"model_labelled_rows": 0})

    def _from_model(self, model: Model) -> tuple[Dataset, Lesson]:
        manifest = model.manifest
        self._check_task(manifest.task, "--teacher")
        task_type = replace(self.recipe, task=manifest.task).task_type
        task_type.check_settings(self.own)
        columns = list(self.sources.text or manifest.columns)
        teachers.check_model(model, None, len(columns))
        lesson = teachers.by_model(model, self._drawn(self.sources.data, columns))
        task = task_type.of_model(manifest, lesson.targets)
        lesson = lesson._replace(targets=task.targets_of_model(manifest, lesson.targets))
        return self._of_lesson(lesson, columns, manifest.label_column, task), lesson

    def _from_class_names(self, device: torch.device) -> tuple[Dataset, Lesson]:
        assert self.teaching.classes
        self._check_task(SingleLabel.name, "--classes")
        SingleLabel.check_settings(self.own)
        if not self.sources.text:
            raise UsageError("Name the text column with --text.")
        classes, columns = read_class_names(self.teaching.classes), list(self.sources.text)
        texts = self._drawn(self.sources.data, columns)
        lesson = teachers.by_class_names(classes, texts, self.teacher_settings, device)
        return self._of_lesson(lesson, columns, "label", SingleLabel(classes.labels)), lesson

    def _check_task(self, task: str, option: str) -> None:
        if self.recipe.task not in ("auto", task):
            raise UsageError(f"With this {option} the task is {task}; leave out --task.")

    def _of_lesson(
        self, lesson: Lesson, columns: list[str], label: str, task: TrainingTask
    ) -> Dataset:
        count = len(lesson.targets)
        if count < MIN_ROWS:
            raise ScoreError(
                f"The teacher labelled {count} different texts, and a student needs {MIN_ROWS}; "
                "give more rows, or raise --teacher-rows."
            )
        rows = Rows.of(lesson.texts, lesson.targets, np.ones(count, np.float32))
        return taught_dataset(columns, label, task, rows, self.recipe)

    def _drawn(
        self, data: Data, columns: list[str], labelled: Sequence[Sequence[pa.Array]] = ()
    ) -> list[pa.Array]:
        most, seed = self.teaching.most_rows, self.recipe.seed
        return draw_unlabelled(data, self.sources.reading, columns, most, seed, labelled)

    def _pinned(self, data: Dataset) -> dict[str, Any]:
        """Word pieces help a student, but a few validation rows often fail to show that."""
        rows = sum(len(split.validation) for split in data.splits)
        is_noisy = self.recipe.family.candidates and rows < MIN_VALIDATION_ROWS
        return {"max_piece": self.recipe.max_piece} if is_noisy else {}

    def _prepared(
        self, data: Dataset, lesson: Lesson, device: torch.device, **pinned: Any
    ) -> Preparation:
        """A linear student also learns from an encoder which words are alike."""
        lexicon = None
        if lesson.base and self.recipe.model == "linear":
            lexicon = teachers.lexicon_of(lesson.base, data.everything, device)
        return Preparation(data, pinned | self.settings, self.sources.vectors, lexicon)


def _with_lesson(data: Dataset, lesson: Lesson) -> Dataset:
    """Add the teacher's rows to every training side. The validation rows stay as they are."""
    weight = data.everything.weights.mean()

    def extended(rows: Rows, targets: Array) -> Rows:
        pairs = zip(rows.plain_texts(), lesson.texts, strict=True)
        texts = [pa.concat_arrays([own.cast(taught.type), taught]) for own, taught in pairs]
        return Rows.of(
            texts,
            np.concatenate([data.task.soft(rows.targets), data.task.sharpened(targets)]),
            np.concatenate([rows.weights, np.full(len(targets), weight, np.float32)]),
        )

    split_targets = lesson.split_targets or [lesson.targets] * len(data.splits)
    splits = [
        Split(extended(split.training, targets), split.validation)
        for split, targets in zip(data.splits, split_targets, strict=True)
    ]
    return replace(data, everything=extended(data.everything, lesson.targets), splits=splits)

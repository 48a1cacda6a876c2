"""From prepared rows to a calibrated checkpoint."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import torch

from scorer.errors import ScoreError
from scorer.labelled.fingerprint import fingerprint
from scorer.model.manifest import Manifest
from scorer.model.sessions import check_device_name
from scorer.train.calibration import Calibration
from scorer.train.checkpoint import Checkpoint
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Preparation
from scorer.train.loop import best_epoch
from scorer.train.networks.classifier import Classifier
from scorer.train.recipes.recipe import Recipe, applicable
from scorer.train.search import Fit, Trial, fit_members, run_trial, search

log = logging.getLogger(__name__)

_TURN = RLock()


class Validated(NamedTuple):
    """A recipe that was chosen and calibrated on the validation rows."""

    recipe: Recipe
    epochs: list[int]
    calibration: Calibration
    loss: float
    figures: dict[str, Any]
    task_settings: dict[str, Any]
    statistics: dict[str, Any]
    fitted: Fit | None  # A fit that a refit will replace is not kept, as its ids take much memory.


def train(preparation: Preparation, device: torch.device) -> Checkpoint:
    return finish(preparation, validate(preparation, device), device)


def validate(preparation: Preparation, device: torch.device) -> Validated:
    data, task = preparation.data, preparation.data.task
    _announce(data, device)
    trial, choice = _chosen(preparation, device)
    calibration, losses = task.calibrate(trial.scores, trial.targets, trial.weights)
    outputs = task.activate(calibration.applied(trial.scores)).numpy()
    repeats = np.ones(len(outputs), np.int64)
    if data.is_rebalanced:  # The weights restore the mix of strata, so the figures follow them.
        repeats = np.rint(4 * trial.weights).astype(np.int64).clip(1)
    figures = task.figures(outputs, trial.targets, repeats)
    if not data.has_true_labels:
        figures = _as_agreement(figures, data)
    recipe = trial.first.stage.recipe
    return Validated(
        recipe=recipe,
        epochs=trial.epochs,
        calibration=calibration,
        loss=float(np.average(losses, weights=trial.weights)),
        figures={
            "rows": len(outputs),
            **figures,
            "folds": len(data.splits),
            "weighted": data.is_rebalanced,
        },
        task_settings=task.task_settings(outputs, trial.targets, repeats),
        statistics={
            "unknown_word_rate": trial.unknown_word_rate,
            "best_epoch": best_epoch(trial.first.histories[0]),
            "history": trial.first.histories[0],
            **data.left_out,
            **choice,
        },
        fitted=None if _refits(recipe, data) else trial.first,
    )


def finish(
    preparation: Preparation,
    validated: Validated,
    device: torch.device,
    teaching: Mapping[str, Any] | None = None,
) -> Checkpoint:
    """With `refit`, fit on all the rows. `teaching` is what the manifest says of a teacher."""
    data, task = preparation.data, preparation.data.task
    fitted = validated.fitted
    if fitted is None:
        log.info("Training again on all %s rows.", f"{len(data.everything):,}")
        stage = preparation.final_stage(validated.recipe)
        fitted = fit_members(stage, data, device, validated.epochs)

    stage, members, _ = fitted
    own_texts = [column[: len(data.positions)] for column in data.everything.texts]
    manifest = Manifest(
        task=task.name,
        task_settings=validated.task_settings,
        labels=data.labels,
        columns=data.columns,
        label_column=data.label_column,
        tokenizer=stage.tokenizer,
        batch_ids=members[0].batch_ids,
        prefers_gpu=members[0].prefers_gpu,
        architecture=dict(stage.base.architecture) if stage.base else {},
        recipe=applicable(validated.recipe),
        training={
            "rows": len(stage.examples.targets),
            **(teaching or {}),
            **task.statistics(stage.examples.targets),
            "mean_words": float(stage.examples.inputs.words.mean()),
            **validated.statistics,
            "fingerprint": fingerprint(own_texts, stage.tokenizer),
        },
        validation=validated.figures,
    )
    classifier = Classifier(members, type(task), *validated.calibration)
    classifier.finalize()
    return Checkpoint(manifest, classifier.cpu())


def _as_agreement(figures: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """A teacher's targets are not the truth, so only the headline is kept, under another name."""
    own, intervals = data.task.headline, figures["intervals"]
    renamed = {data.headline: intervals[own]} if own in intervals else {}
    return {data.headline: figures[own], "intervals": renamed}


def _refits(recipe: Recipe, data: Dataset) -> bool:
    return recipe.refit and len(data.everything) > len(data.splits[0].training)


def _announce(data: Dataset, device: torch.device) -> None:
    held = f"{sum(len(split.validation) for split in data.splits):,}"
    if len(data.splits) > 1:
        rows, plan = data.everything, f"cross-validating on {held} in {len(data.splits)} folds"
    else:
        rows, plan = data.splits[0].training, f"and {held} for validation"
    log.info(
        "Training on %s: %s rows %s, %s.", device, f"{len(rows):,}", data.task.description, plan
    )


def _chosen(preparation: Preparation, device: torch.device) -> tuple[Trial, dict[str, Any]]:
    """Return the trial of the recipe to use, and the record of any search for it."""
    data, candidates = preparation.data, preparation.candidates
    if len(candidates) == 1:
        stages = preparation.trial_stages(candidates[0])
        preparation.end_search()
        level = logging.DEBUG if len(stages) > 1 else logging.INFO
        return run_trial(stages, data, device, log_level=level), {}
    chosen, trial, losses = search(preparation, device)
    preparation.end_search()
    recipe = trial.first.stage.recipe
    if preparation.searches_a_sample or not _refits(recipe, data):
        del trial
        trial = run_trial(preparation.whole_stages(recipe), data, device)
    return trial, {"chosen": chosen, "candidates": losses}


@contextmanager
def limited_threads(threads: int | None) -> Iterator[None]:
    """Let PyTorch use so many threads, and afterwards leave it as the caller's program had it.

    Its number of threads, its random numbers and its exporter belong to the whole process, so
    models that are made in several threads take turns.
    """
    uses_cuda = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    gpus = range(torch.cuda.device_count() if uses_cuda else 0)
    with _TURN, torch.random.fork_rng(gpus):
        before = torch.get_num_threads()
        torch.set_num_threads(threads or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def choose_device(name: str) -> torch.device:
    check_device_name(name)
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ScoreError(
            f"Cannot train on {name}, because PyTorch sees {torch.cuda.device_count()} GPUs; "
            "install its CUDA build, or use --device cpu."
        )
    return device

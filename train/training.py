"""From prepared rows to a calibrated checkpoint."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from scorer.errors import ScoreError
from scorer.evaluation.fingerprint import fingerprint
from scorer.model.manifest import Manifest
from scorer.model.sessions import check_device_name
from scorer.train.checkpoint import Checkpoint
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Preparation
from scorer.train.loop import best_epoch
from scorer.train.networks.classifier import Classifier
from scorer.train.recipes.recipe import Recipe, applicable
from scorer.train.search import Trial, fit_members, run_trial, search

log = logging.getLogger(__name__)


def train(preparation: Preparation, device: torch.device) -> Checkpoint:
    """Choose a recipe and calibrate it on the validation rows. With `refit`, then fit on all."""
    data, task = preparation.data, preparation.data.task
    _announce(data, device)
    trial, choice = _validated(preparation, device)
    calibration, _ = task.calibrate(trial.scores, trial.targets, trial.weights)
    outputs = task.activate(calibration.applied(trial.scores)).numpy()
    repeats = np.ones(len(outputs), np.int64)
    if data.is_rebalanced:  # The weights restore the mix of strata, so the figures follow them.
        repeats = np.rint(4 * trial.weights).astype(np.int64).clip(1)
    task_settings = task.task_settings(outputs, trial.targets, repeats)
    validation = {
        "rows": len(outputs),
        **task.figures(outputs, trial.targets, repeats),
        "folds": len(data.splits),
        "weighted": data.is_rebalanced,
    }
    statistics = {
        "unknown_word_rate": trial.unknown_word_rate,
        "best_epoch": best_epoch(trial.first.histories[0]),
        "history": trial.first.histories[0],
    }
    fitted, recipe, epochs = trial.first, trial.first.stage.recipe, trial.epochs
    if _refits(recipe, data):
        log.info("Training again on all %s rows.", f"{len(data.everything):,}")
        del trial, fitted  # Their ids take as much memory as the next stage's will.
        fitted = fit_members(preparation.final_stage(recipe), data, device, epochs)

    stage, members, _ = fitted
    manifest = Manifest(
        task=task.name,
        task_settings=task_settings,
        labels=data.labels,
        columns=data.columns,
        label_column=data.label_column,
        tokenizer=stage.tokenizer,
        batch_ids=members[0].batch_ids,
        prefers_gpu=members[0].prefers_gpu,
        architecture=dict(stage.base.architecture) if stage.base else {},
        recipe=applicable(recipe),
        training={
            "rows": len(stage.examples.targets),
            **task.statistics(stage.examples.targets),
            "mean_words": float(stage.examples.inputs.words.mean()),
            **statistics,
            **data.left_out,
            **choice,
            "fingerprint": fingerprint(data.everything.texts, stage.tokenizer),
        },
        validation=validation,
    )
    return Checkpoint(manifest, Classifier(members, type(task), *calibration).cpu())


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


def _validated(preparation: Preparation, device: torch.device) -> tuple[Trial, dict[str, Any]]:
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
    """Let PyTorch use so many threads, and then as many as the caller's program had set."""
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

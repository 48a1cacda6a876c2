"""Predict each row with a model that has not seen it."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from scorer.compute.arrays import Array
from scorer.errors import ScoreError
from scorer.labelled.fingerprint import row_hashes
from scorer.text.characters import current_characters
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Preparation
from scorer.train.data.rows import Split
from scorer.train.data.splitting import deal_folds
from scorer.train.recipes.recipe import Recipe
from scorer.train.search import run_trial, search

log = logging.getLogger(__name__)

CPU = torch.device("cpu")


def out_of_fold_outputs(data: Dataset, settings: Mapping[str, Any]) -> Array:
    """Return calibrated outputs for `data.everything`, by cross-validation.

    Equal texts are in one fold, so that a copy of a wrong label cannot vouch for it.
    """
    rows, task = data.everything, data.task
    recipe, epochs = _chosen_recipe(Preparation(data, settings))
    hashes = row_hashes(rows.texts, current_characters())
    folds = deal_folds(task.strata(rows.targets), hashes, recipe.seed)
    count = folds.max() + 1
    if count < 2:
        raise ScoreError("Every row has the same words, so none can judge another; check --text.")
    scores = torch.empty(len(rows), len(data.labels))
    for fold in range(count):
        log.info("Fold %d of %d.", fold + 1, count)
        held = np.flatnonzero(folds == fold)
        split = Split(rows.take(np.flatnonzero(folds != fold)), rows.take(held))
        stages = Preparation(replace(data, splits=[split]), settings).whole_stages(recipe)
        scores[held] = run_trial(stages, data, CPU, epochs, logging.DEBUG).scores
    calibration, _ = task.calibrate(scores, rows.targets, rows.weights)
    return task.activate(calibration.applied(scores)).numpy()


def _chosen_recipe(preparation: Preparation) -> tuple[Recipe, list[int]]:
    """Choose as `score train` does. Return the recipe, and any epochs that the search settled."""
    if len(preparation.candidates) == 1:
        return preparation.candidates[0].recipe, []
    _, trial, _ = search(preparation, CPU)
    return trial.first.stage.recipe, trial.epochs

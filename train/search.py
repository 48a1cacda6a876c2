"""Choose the fastest recipe that is as good as any on the validation rows, and calibrate it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from scorer.compute.arrays import Array
from scorer.evaluation.figures import FIGURES
from scorer.labelled.splitting import Split
from scorer.text.tokenizer import Tokenizer
from scorer.train.calibration import Calibration
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import (
    PreparedSplit,
    TrainingPlan,
    prepare_all_rows,
    prepare_splits,
)
from scorer.train.data.vocabulary import Corpora
from scorer.train.loop import best_epoch
from scorer.train.recipes.candidates import MANY_UNKNOWN, ONE_PASS_ROWS, Candidate
from scorer.train.recipes.recipe import Recipe
from scorer.train.trials import Ensemble, Trial, fit_ensemble, run_trial

log = logging.getLogger(__name__)

# Candidates are compared on a sample of at most this size, on each side of the split.
SEARCH_ROWS, SEARCH_BYTES = 50_000, 2**25
KEPT_LABELS = 1000  # With more labels, the candidates' weights are too large to keep side by side.
# Before a refit by SDCA, the winner is validated after training on a sample of at most this size.
TRIAL_ROWS, TRIAL_BYTES = 1_000_000, 2**28
# The chosen candidate's loss may exceed the lowest by at most this share. With few rows the
# standard error is large, but that is no reason to accept a model that looks far worse.
MOST_NOISE = 0.01
# A faster candidate or a stronger penalty may lower the main figure, such as accuracy, this much.
MOST_HEADLINE_DROP = 0.005
# A costly candidate is tried only if its parent's loss is within this share of the lowest.
PROMISING = 0.15
# If the bytes of text times the number of labels is below this, every candidate is tried.
SMALL_PROBLEM = 2**24
# In the comparison, a row weighs (1 / rows of its class) ** RARITY_POWER, which serves macro F1.
RARITY_POWER = 0.25
MOST_L2_STEPS = 4
# `l2` is set against the sum of the rows' losses, so it fades as rows are added, and millions of
# rows that repeat each other overfit. Past this many rows, a tuned `l2` grows with their number.
FULL_L2_ROWS = 250_000
PIECE_FACTOR = 2.5  # Misspelt text may want its character n-grams to weigh so much more.


class Chosen(NamedTuple):
    """A recipe that was chosen and calibrated on the validation rows."""

    plan: TrainingPlan
    recipe: Recipe
    epochs: list[int]
    calibration: Calibration
    loss: float
    figures: dict[str, Any]  # These become the manifest's `validation`.
    task_settings: dict[str, Any]
    statistics: dict[str, Any]  # These go into the manifest's `training`.
    ensemble: Ensemble | None  # None if a refit will replace it, since its ids take much memory.
    refit: Callable[[torch.device], Ensemble]

    @property
    def written_headline(self) -> str:
        """The main figure, for a message. A correlation with equal labels has no value."""
        value = self.figures[self.plan.data.headline]
        return "undefined" if value is None else f"{value:.4f}"


def search(plan: TrainingPlan, device: torch.device) -> Chosen:
    return calibrated(plan, *best_trial(plan, device))


def best_trial(plan: TrainingPlan, device: torch.device) -> tuple[Trial, dict[str, Any]]:
    """Choose among a plan's candidates, and validate the winner on all the validation rows.

    Also return the manifest's record of the comparison.
    """
    data = plan.data
    _announce(data, device)
    if len(plan.candidates) == 1:
        splits = _validation_splits(plan, plan.candidates[0].recipe)
        level = logging.DEBUG if len(splits) > 1 else logging.INFO
        return run_trial(splits, data, device, log_level=level), {}

    trial, comparison = compare_candidates(plan, device)
    recipe = trial.recipe
    is_l2_tuned = any(candidate.l2_factors for candidate in plan.candidates)
    if is_l2_tuned and recipe.optimizer == "sdca":
        recipe = replace(recipe, l2=recipe.l2 * max(1, len(data.everything) / FULL_L2_ROWS))
    # The comparison may cut epochs short, so its networks never become the final model. They are
    # not even kept if it had only a sample of the rows, or very many labels.
    if not (trial.first.members and _refits(recipe, data)):
        del trial  # Free its memory first.
        trial = run_trial(_validation_splits(plan, recipe), data, device)
    return trial, comparison


def _has_all_rows(split: PreparedSplit, data: Dataset) -> bool:
    training, validation = data.splits[0]
    is_validation_whole = not split.validation or len(split.validation.targets) == len(validation)
    return is_validation_whole and len(split.examples.targets) == len(training)


def _validation_splits(plan: TrainingPlan, recipe: Recipe) -> list[PreparedSplit]:
    """Prepare the splits. If SDCA will refit on all the rows, train on a large sample for now."""
    splits = plan.data.splits
    if recipe.optimizer == "sdca" and _refits(recipe, plan.data):
        splits = [Split(rows.sample(TRIAL_ROWS, TRIAL_BYTES), held) for rows, held in splits]
    return prepare_splits(plan, recipe, splits)


def _announce(data: Dataset, device: torch.device) -> None:
    held_out = f"{sum(len(split.validation) for split in data.splits):,}"
    if len(data.splits) > 1:
        rows, method = (
            data.everything,
            f"cross-validating on {held_out} in {len(data.splits)} folds",
        )
    else:
        rows, method = data.splits[0].training, f"and {held_out} for validation"
    log.info(
        "Training on %s: %s rows %s, %s.", device, f"{len(rows):,}", data.task.description, method
    )


def _refits(recipe: Recipe, data: Dataset) -> bool:
    return recipe.refit and len(data.everything) > len(data.splits[0].training)


def refit(
    plan: TrainingPlan,
    recipe: Recipe,
    epochs: Sequence[int],
    tokenizer: Tokenizer | None,
    device: torch.device,
) -> Ensemble:
    """Train on the training and the validation rows together, with a new vocabulary by default."""
    return fit_ensemble(prepare_all_rows(plan, recipe, tokenizer), plan.data, device, epochs)


def _reusable_tokenizer(trial: Trial, data: Dataset) -> Tokenizer | None:
    """Return the trial's tokenizer, if the refit should not count a new vocabulary.

    With many rows, counting takes longer than SDCA does, and changes little.
    """
    is_large = trial.recipe.optimizer == "sdca" and len(data.everything) > ONE_PASS_ROWS
    return trial.first.split.tokenizer if is_large else None


def calibrated(plan: TrainingPlan, trial: Trial, comparison: dict[str, Any]) -> Chosen:
    data, task = plan.data, plan.data.task
    calibration, losses = task.calibrate(trial.scores, trial.targets, trial.weights)
    outputs = task.activate(calibration.applied(trial.scores)).numpy()
    repeats = np.ones(len(outputs), np.int64)
    if data.is_rebalanced:  # The weights restore the mix of strata, so the figures follow them.
        repeats = np.rint(4 * trial.weights).astype(np.int64).clip(1)
    figures = task.figures(outputs, trial.targets, repeats)
    if not data.has_true_labels:
        figures = _as_agreement(figures, data)
    return Chosen(
        plan=plan,
        recipe=trial.recipe,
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
            **comparison,
        },
        ensemble=None if _refits(trial.recipe, data) else trial.first,
        refit=partial(refit, plan, trial.recipe, trial.epochs, _reusable_tokenizer(trial, data)),
    )


def _as_agreement(figures: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """Keep only the main figure, as `teacher_agreement`, since a teacher's labels may be wrong."""
    own, intervals = data.task.headline, figures["intervals"]
    renamed = {data.headline: intervals[own]} if own in intervals else {}
    constant = figures["constant"]
    if constant["figure"] == own:
        constant = constant | {"figure": data.headline}
    return {data.headline: figures[own], "intervals": renamed, "constant": constant}


# Comparing candidates


class RatedTrial(NamedTuple):
    trial: Trial
    losses: Array  # Each row's weighted loss, after calibration.
    headline: float
    l2_ratio: float  # The recipe's `l2`, divided by the one that the candidate started with.

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


def compare_candidates(plan: TrainingPlan, device: torch.device) -> tuple[Trial, dict[str, Any]]:
    """Return the chosen candidate's trial, and the manifest's record of the comparison."""
    data = plan.data
    samples = [
        Split(*(side.sample(SEARCH_ROWS, SEARCH_BYTES) for side in split)) for split in data.splits
    ]
    corpora = [Corpora(sample.training, len(data.labels)) for sample in samples]
    names = [candidate.name for candidate in plan.candidates]
    tried: dict[str, RatedTrial] = {}
    # The candidates that are always tried come before those that depend on them.
    for candidate in sorted(plan.candidates, key=lambda candidate: candidate.parent is not None):
        if candidate.parent in names and not _is_promising(candidate, tried, data):
            continue
        splits = prepare_splits(plan, candidate.recipe, samples, corpora)
        rated = _tuned(candidate, splits, tried, data, device)
        tried[candidate.name] = rated
        log.info(
            "Tried %s: weighted validation loss %.4f, %s%s %.4f",
            candidate.name,
            rated.loss,
            "weighted " if np.ptp(rated.trial.weights) else "",
            FIGURES[data.headline].phrase,
            rated.headline,
        )
    losses = {name: tried[name].losses for name in names if name in tried}
    floor = min(tried.values(), key=lambda rated: rated.loss).headline - MOST_HEADLINE_DROP
    accurate = {name: losses[name] for name in losses if tried[name].headline >= floor}
    chosen = fastest_within_noise(accurate)
    log.info("Chose %s, the fastest that is within noise of the best.", chosen)
    mean_losses = {name: float(of_rows.mean()) for name, of_rows in losses.items()}
    return tried[chosen].trial, {"chosen": chosen, "candidates": mean_losses}


def _is_promising(candidate: Candidate, tried: dict[str, RatedTrial], data: Dataset) -> bool:
    assert candidate.parent
    parent = tried[candidate.parent]
    if parent.trial.unknown_word_rate < candidate.min_unknown:
        return False
    if data.everything.nbytes * len(data.labels) < SMALL_PROBLEM:
        return True
    return parent.loss <= (1 + PROMISING) * min(rated.loss for rated in tried.values())


def _tuned(
    candidate: Candidate,
    splits: Sequence[PreparedSplit],
    tried: dict[str, RatedTrial],
    data: Dataset,
    device: torch.device,
) -> RatedTrial:
    """Try a candidate, and search for its `l2` and its `piece_weight`.

    A costly candidate scales its `l2` as a simpler one did, and is tuned only if it is the best.
    """
    attempt = partial(_try_recipe, candidate, splits, data, device)
    recipe = splits[0].recipe
    simpler = candidate.l2_from or candidate.parent
    if simpler not in tried:
        return _with_best_l2(attempt, attempt(recipe), candidate.l2_factors)

    best = attempt(replace(recipe, l2=recipe.l2 * tried[simpler].l2_ratio))
    if best.loss > min(rated.loss for rated in tried.values()):
        return best
    if candidate.tunes_piece_weight and best.trial.unknown_word_rate >= MANY_UNKNOWN:
        heavier = replace(best.trial.recipe, piece_weight=PIECE_FACTOR * recipe.piece_weight)
        found = attempt(heavier)
        if not _is_within_noise(best.losses, found.losses):
            best = found
    return best


def _try_recipe(
    candidate: Candidate,
    splits: Sequence[PreparedSplit],
    data: Dataset,
    device: torch.device,
    recipe: Recipe,
) -> RatedTrial:
    """Train and rate a variant of a candidate's recipe, which must have the same vocabulary."""
    task = data.task
    splits = [split._replace(recipe=recipe) for split in splits]
    is_kept = _has_all_rows(splits[0], data) and len(data.labels) <= KEPT_LABELS
    if candidate.trial_epochs:
        epochs = [candidate.trial_epochs] * recipe.ensemble
        trial = run_trial(splits, data, device, epochs, logging.DEBUG, has_history=is_kept)
        trial = trial._replace(epochs=[recipe.epochs] * recipe.ensemble)
    else:
        trial = run_trial(splits, data, device, log_level=logging.DEBUG)
    if not is_kept:  # It will be trained again, and its weights can be large.
        trial = trial._replace(first=trial.first._replace(members=[]))
    rarity = task.class_weights(trial.targets, data.class_rows, RARITY_POWER)
    weights = trial.weights * rarity
    weights = (weights / weights.mean()).astype(np.float32)
    calibration, losses = task.calibrate(trial.scores, trial.targets, weights)
    outputs = task.activate(calibration.applied(trial.scores)).numpy()
    headline = task.headline_value(outputs, trial.targets, trial.weights)
    l2_ratio = recipe.l2 / candidate.recipe.l2 if candidate.l2_factors else 1.0
    return RatedTrial(trial, losses * weights, headline, l2_ratio)


def _with_best_l2(
    attempt: Callable[[Recipe], RatedTrial], first: RatedTrial, factors: Sequence[float]
) -> RatedTrial:
    """Multiply `l2` by a factor for as long as that helps. If it never does, try the next one."""
    best = first
    for factor in factors:
        for _ in range(MOST_L2_STEPS):
            recipe = best.trial.recipe
            found = attempt(replace(recipe, l2=recipe.l2 * factor))
            # Once the labels have proved noisy, a tie goes to the stronger penalty, as is usual
            # with the one-standard-error rule. Otherwise the current penalty wins a tie.
            if factor > 1 and best is not first:
                is_better = _is_within_noise(found.losses, best.losses)
            else:
                is_better = not _is_within_noise(best.losses, found.losses)
            if not is_better or found.headline < first.headline - MOST_HEADLINE_DROP:
                break
            best = found
        if best is not first:
            break
    return best


def fastest_within_noise(losses: dict[str, Array]) -> str:
    """Apply the one-standard-error rule to paired row losses, listed from the fastest model on."""
    best = min(losses.values(), key=np.mean)
    return next(name for name in losses if _is_within_noise(losses[name], best))


def _is_within_noise(losses: Array, best: Array) -> bool:
    excess = losses - best
    standard_error = excess.std() / np.sqrt(len(excess))
    return bool(excess.mean() <= min(standard_error, MOST_NOISE * best.mean()))

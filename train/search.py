"""Fit recipes on the validation splits, and choose the fastest that is as good as any."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Preparation, Stage
from scorer.train.loop import History, best_epoch, fit
from scorer.train.networks.classifier import Classifier, build_network
from scorer.train.networks.network import Network
from scorer.train.recipes.candidates import Candidate

log = logging.getLogger(__name__)

# The chosen candidate's loss may exceed the lowest by at most this share. With few rows the
# standard error is large, but that is no reason to accept a model that looks far worse.
MOST_NOISE = 0.01
# A costly candidate is tried only if its parent's loss is within this share of the lowest.
PROMISING = 0.15
# If the bytes of text times the number of labels is below this, trials are too quick to skip.
SMALL_PROBLEM = 2**24
RARITY_POWER = 0.25
L2_FACTOR, MOST_L2_STEPS = 3, 4


class Fit(NamedTuple):
    """A recipe's networks, trained on one stage."""

    stage: Stage
    members: list[Network]
    histories: list[History]


class Trial(NamedTuple):
    """How a recipe did on the validation rows of every split together."""

    first: Fit  # The fit on the first split.
    epochs: list[int]  # How many each member should get in the final fit.
    scores: Tensor
    targets: Array
    weights: Array
    unknown_word_rate: float


class Attempt(NamedTuple):
    trial: Trial
    losses: Array  # Each row's weighted loss, after calibration.
    headline: float


def fit_members(
    stage: Stage,
    data: Dataset,
    device: torch.device,
    epochs: Sequence[int] = (),
    log_level: int = logging.INFO,
) -> Fit:
    """Train each member of the ensemble, for its number of `epochs` if those are given."""
    recipe = stage.recipe
    architecture = stage.base.architecture if stage.base else {}
    members, histories = [], []
    for member, most in enumerate(epochs or [recipe.epochs] * recipe.ensemble):
        if recipe.ensemble > 1:
            log.log(log_level, "Member %d of %d.", member + 1, recipe.ensemble)
        settings = replace(recipe, seed=recipe.seed + member, epochs=most)
        torch.manual_seed(settings.seed)
        network = build_network(stage.tokenizer, len(data.labels), settings, architecture)
        network.start_from(stage)
        network.to(device)
        histories.append(fit(network, stage.examples, stage.validation, data, settings, log_level))
        members.append(network)
    return Fit(stage, members, histories)


def run_trial(
    stages: Sequence[Stage],
    data: Dataset,
    device: torch.device,
    epochs: Sequence[int] = (),
    log_level: int = logging.INFO,
) -> Trial:
    fits = [fit_members(stage, data, device, epochs, log_level) for stage in stages]
    held = [stage.validation for stage in stages if stage.validation]
    scores = [
        Classifier(fitted.members, type(data.task)).scores(rows.inputs)
        for fitted, rows in zip(fits, held, strict=True)
    ]
    best_epochs = [list(map(best_epoch, fitted.histories)) for fitted in fits]
    unknown = sum(rows.inputs.unknown.sum() for rows in held)
    words = sum(rows.inputs.words.sum() for rows in held)
    return Trial(
        first=fits[0],
        epochs=np.ceil(np.median(best_epochs, axis=0)).astype(int).tolist(),
        scores=torch.cat(scores),
        targets=np.concatenate([rows.targets for rows in held]),
        weights=np.concatenate([rows.weights for rows in held]),
        unknown_word_rate=float(unknown / max(1, words)),
    )


def search(preparation: Preparation, device: torch.device) -> tuple[str, Trial, dict[str, float]]:
    """Return the chosen candidate's name and trial, and the loss of each one that was tried."""
    data = preparation.data
    trials: dict[str, Trial] = {}
    losses: dict[str, Array] = {}
    names = {candidate.name for candidate in preparation.candidates}
    for candidate in preparation.order_of_trial:
        if candidate.parent in names and not _is_promising(candidate, trials, losses, data):
            continue
        stages = preparation.trial_stages(candidate)
        attempt = partial(_attempt, candidate, stages, data, device)
        if not preparation.tunes_l2:
            trial, row_losses, headline = attempt(candidate.recipe.l2)
        elif candidate.parent in trials:
            trial, row_losses, headline = attempt(trials[candidate.parent].first.stage.recipe.l2)
        else:
            trial, row_losses, headline = _with_best_l2(attempt, candidate.recipe.l2)
        trials[candidate.name], losses[candidate.name] = trial, row_losses
        log.info(
            "Tried %s: weighted validation loss %.4f, %s%s %.4f",
            candidate.name,
            losses[candidate.name].mean(),
            "weighted " if np.ptp(trial.weights) else "",
            data.headline.replace("_", " "),
            headline,
        )
    fastest_first = [c.name for c in preparation.candidates if c.name in losses]
    chosen = fastest_within_noise({name: losses[name] for name in fastest_first})
    log.info("Chose %s, the fastest that is within noise of the best.", chosen)
    return chosen, trials[chosen], {name: float(losses[name].mean()) for name in fastest_first}


def _attempt(
    candidate: Candidate, stages: Sequence[Stage], data: Dataset, device: torch.device, l2: float
) -> Attempt:
    task, recipe = data.task, candidate.recipe
    stages = [stage._replace(recipe=replace(stage.recipe, l2=l2)) for stage in stages]
    if candidate.trial_epochs:
        epochs = [candidate.trial_epochs] * recipe.ensemble
        trial = run_trial(stages, data, device, epochs, logging.DEBUG)
        trial = trial._replace(epochs=[recipe.epochs] * recipe.ensemble)
    else:
        trial = run_trial(stages, data, device, log_level=logging.DEBUG)
    # Rare classes weigh more than their rows, so that the choice serves macro F1 as well.
    weights = trial.weights * task.class_weights(
        trial.targets, data.everything.targets, RARITY_POWER
    )
    weights = (weights / weights.mean()).astype(np.float32)
    calibration, losses = task.calibrate(trial.scores, trial.targets, weights)
    outputs = task.activate(calibration.applied(trial.scores)).numpy()
    headline = task.headline_value(outputs, trial.targets, trial.weights)
    return Attempt(trial, losses * weights, headline)


def _with_best_l2(attempt: Callable[[float], Attempt], l2: float) -> Attempt:
    """Raise the penalty for as long as the loss falls, or else lower it."""
    first = best = attempt(l2)
    for factor in (L2_FACTOR, 1 / L2_FACTOR):
        for step in range(1, MOST_L2_STEPS + 1):
            found = attempt(l2 * factor**step)
            if found.losses.mean() >= best.losses.mean():
                break
            best = found
        if best is not first:
            break
    return best


def fastest_within_noise(losses: dict[str, Array]) -> str:
    """Apply the one-standard-error rule to paired row losses, listed from the fastest model on."""
    best = min(losses.values(), key=np.mean)

    def is_as_good(name: str) -> bool:
        excess = losses[name] - best
        standard_error = excess.std() / np.sqrt(len(excess))
        return bool(excess.mean() <= min(standard_error, MOST_NOISE * best.mean()))

    return next(filter(is_as_good, losses))


def _is_promising(
    candidate: Candidate, trials: dict[str, Trial], losses: dict[str, Array], data: Dataset
) -> bool:
    assert candidate.parent
    if trials[candidate.parent].unknown_word_rate < candidate.min_unknown:
        return False
    if data.everything.nbytes * len(data.labels) < SMALL_PROBLEM:
        return True
    lowest = min(rows.mean() for rows in losses.values())
    return bool(losses[candidate.parent].mean() <= (1 + PROMISING) * lowest)

"""Train one recipe on prepared splits, and score their validation rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scorer.compute.arrays import Array
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import PreparedSplit
from scorer.train.loop import History, best_epoch, fit
from scorer.train.networks.classifier import Classifier, build_network
from scorer.train.networks.network import Network
from scorer.train.recipes.recipe import Recipe

log = logging.getLogger(__name__)


class Ensemble(NamedTuple):
    """A recipe's networks, trained on one split. Most recipes have a single member."""

    split: PreparedSplit
    members: list[Network]
    histories: list[History]


class Trial(NamedTuple):
    """How a recipe did on the validation rows of every split together."""

    first: Ensemble  # The one that was trained on the first split.
    epochs: list[int]  # How many each member should get in the final fit.
    scores: Tensor
    targets: Array
    weights: Array
    unknown_word_rate: float

    @property
    def recipe(self) -> Recipe:
        return self.first.split.recipe


def run_trial(
    splits: Sequence[PreparedSplit],
    data: Dataset,
    device: torch.device,
    epochs: Sequence[int] = (),
    log_level: int = logging.INFO,
    has_history: bool = True,
) -> Trial:
    """Train on each split, and score its validation rows: with `has_history`, after every epoch."""
    fitted = splits if has_history else [split._replace(validation=None) for split in splits]
    ensembles = [fit_ensemble(split, data, device, epochs, log_level) for split in fitted]
    held_out = [split.validation for split in splits if split.validation]
    scores = [
        Classifier(ensemble.members, type(data.task)).scores(rows.inputs)
        for ensemble, rows in zip(ensembles, held_out, strict=True)
    ]
    unknown = sum(rows.inputs.unknown.sum() for rows in held_out)
    words = sum(rows.inputs.words.sum() for rows in held_out)
    return Trial(
        first=ensembles[0],
        epochs=median_epochs(ensembles),
        scores=torch.cat(scores),
        targets=np.concatenate([rows.targets for rows in held_out]),
        weights=np.concatenate([rows.weights for rows in held_out]),
        unknown_word_rate=float(unknown / max(1, words)),
    )


def median_epochs(ensembles: Sequence[Ensemble]) -> list[int]:
    """Return each member's median best epoch over the splits, rounded up."""
    best_epochs = [list(map(best_epoch, ensemble.histories)) for ensemble in ensembles]
    return [int(median) for median in np.ceil(np.median(best_epochs, axis=0))]


def fit_ensemble(
    split: PreparedSplit,
    data: Dataset,
    device: torch.device,
    epochs: Sequence[int] = (),
    log_level: int = logging.INFO,
) -> Ensemble:
    """Train each member of the ensemble, for its number of `epochs` if those are given."""
    recipe = split.recipe
    architecture = split.base.architecture if split.base else {}
    members, histories = [], []
    for member, most_epochs in enumerate(epochs or [recipe.epochs] * recipe.ensemble):
        if recipe.ensemble > 1:
            log.log(log_level, "Member %d of %d.", member + 1, recipe.ensemble)
        settings = replace(recipe, seed=recipe.seed + member, epochs=most_epochs)
        torch.manual_seed(settings.seed)
        network = build_network(split.tokenizer, len(data.labels), settings, architecture)
        network.start_from(split)
        network.to(device)
        histories.append(fit(network, split.examples, split.validation, data, settings, log_level))
        members.append(network)
    return Ensemble(split, members, histories)

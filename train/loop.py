"""The one training loop."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from scorer.train.calibration import calibrate
from scorer.train.network import Examples, Network
from scorer.train.recipe import Recipe
from torch import Tensor

from scorer.arrays import Array
from scorer.errors import ScoreError
from scorer.progress import progress_bar

log = logging.getLogger(__name__)

LBFGS_STEPS = 20  # in one epoch
MIN_GAIN = 0.002  # the share by which the validation loss must fall for an epoch to count
SORTED_BATCHES = 50  # rows are sorted by length within runs of this many batches


def squared_hinge(scores: Tensor, classes: Tensor) -> Tensor:
    """Each class against the rest. Two classes are one question, so it counts once."""
    signs = 2 * torch.nn.functional.one_hot(classes, scores.shape[1]) - 1
    losses = (1 - signs * scores).relu().square()
    return losses.mean(1) if scores.shape[1] == 2 else losses.sum(1)


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared_hinge": squared_hinge,
    "cross_entropy": partial(torch.nn.functional.cross_entropy, reduction="none"),
}
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "lbfgs": partial(
        torch.optim.LBFGS, max_iter=LBFGS_STEPS, history_size=5, line_search_fn="strong_wolfe"
    ),
    "adam": partial(torch.optim.Adam, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.9),
}


def fit(
    network: Network,
    training: Examples,
    validation: Examples | None,
    class_weights: Array,
    recipe: Recipe,
) -> list[dict[str, float]]:
    """Train, and return each epoch's figures. With validation rows, keep the best epoch."""
    optimizer = OPTIMIZERS[recipe.optimizer](network.parameters(), lr=recipe.learning_rate)
    classes = torch.from_numpy(training.classes).to(network.device)
    weights = (
        torch.from_numpy(class_weights[training.classes] * training.weights)
        .float()
        .to(network.device)
    )
    random = np.random.default_rng(recipe.seed)
    whole = network.prepare(training)
    if recipe.batch_size:
        whole = None

    def objective(rows: Array, batch: Sequence[Any]) -> float:
        optimizer.zero_grad()
        loss = (LOSSES[recipe.loss](network(*batch), classes[rows]) * weights[rows]).mean()
        loss = loss + recipe.l2 / (2 * len(classes)) * network.penalty()
        loss.backward()  # type: ignore[no-untyped-call]
        return loss.item()

    history: list[dict[str, float]] = []
    best = None
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        batches, losses = _shuffled(training.inputs.lengths, recipe.batch_size, random), []
        with progress_bar(f"Epoch {epoch}") as show:
            for rows in batches:
                batch = whole or network.batch(training.inputs, rows)
                losses.append(optimizer.step(partial(objective, rows, batch)))
                show(len(losses) / len(batches), f"loss {losses[-1]:.4f}")
        figures = {"training_loss": float(np.mean(losses))}
        if not math.isfinite(figures["training_loss"]):
            raise ScoreError("Training diverged; lower it with --set learning_rate=VALUE.")
        history.append(figures)
        if validation:
            figures |= _validate(network, validation)
            log.info("Epoch %d: %s", epoch, _in_words(figures.items()))
            if best_epoch(history) == epoch:
                best = copy.deepcopy(network.state_dict())
            elif epoch - best_epoch(history) >= recipe.patience:
                break
    if best:
        network.load_state_dict(best)
    return history


def best_epoch(history: list[dict[str, float]]) -> int:
    best, lowest = 0, math.inf
    for epoch, figures in enumerate(history, 1):
        if figures["validation_loss"] < lowest * (1 - MIN_GAIN):
            best, lowest = epoch, figures["validation_loss"]
    return best


def _shuffled(lengths: Array, size: int, random: np.random.Generator) -> list[Array]:
    """Deal rows into batches of similar lengths, which need little padding."""
    if not size:
        return [np.arange(len(lengths))]
    rows, batches = random.permutation(len(lengths)), []
    for run in np.array_split(rows, math.ceil(len(rows) / (size * SORTED_BATCHES))):
        batches += np.array_split(run[np.argsort(lengths[run])], math.ceil(len(run) / size))
    return [batches[at] for at in random.permutation(len(batches))]


def _validate(network: Network, validation: Examples) -> dict[str, float]:
    """Measure the loss after calibration, which does not punish a model for growing confident."""
    scores, classes = network.scores(validation.inputs), torch.from_numpy(validation.classes)
    return {
        "validation_loss": calibrate(scores, classes)[1],
        "validation_accuracy": float((scores.argmax(1) == classes).float().mean()),
    }


def _in_words(figures: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in figures)

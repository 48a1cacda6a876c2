"""The training loop of every kind of model: epochs, validation and early stopping."""

import copy
import logging
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from scorer.compute.arrays import Array
from scorer.compute.progress import Show, progress_bar
from scorer.errors import ScoreError
from scorer.text.inputs import Inputs
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Examples
from scorer.train.dual import DualAscent
from scorer.train.networks.network import Network
from scorer.train.recipes.recipe import Recipe

log = logging.getLogger(__name__)

LBFGS_STEPS = 20  # This many steps of L-BFGS count as one epoch.
# An epoch is an improvement if the validation loss falls by both this share and this amount.
MIN_RELATIVE_GAIN = 0.002
MIN_ABSOLUTE_GAIN = 2e-4
QUIET_SECONDS = 30  # After this long without a line, an epoch is logged whatever `log_level` is.
MIN_STEPS = 400  # Early stopping waits for this many steps.
MAX_GRADIENT_NORM = 1.0
WARM_UP = 0.1  # The learning rate rises over this share of a linear schedule.
SORTED_BATCHES = 50  # Rows are sorted by length within runs of this many batches.

History = list[dict[str, float]]


def _optimizer(parameters: list[nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    rate, epsilon = recipe.learning_rate, recipe.epsilon
    if recipe.optimizer == "adam":
        return torch.optim.Adam(parameters, rate, eps=epsilon, fused=True)
    if recipe.optimizer == "rmsprop":
        return torch.optim.RMSprop(parameters, rate, alpha=0.9, eps=epsilon)
    return torch.optim.LBFGS(
        parameters, rate, LBFGS_STEPS, history_size=5, line_search_fn="strong_wolfe"
    )


def fit(
    network: Network,
    training: Examples,
    validation: Examples | None,
    data: Dataset,
    recipe: Recipe,
    log_level: int = logging.INFO,
) -> History:
    """Train, and return each epoch's figures. With validation rows, keep the best epoch."""
    method = DualAscent if recipe.optimizer == "sdca" else _GradientSteps
    steps = method(network, training, data, recipe)
    result, random = steps.result, np.random.default_rng(recipe.seed)
    if validation:  # Each epoch is judged with the class weights that training uses.
        class_weights = data.class_weights(validation.targets, recipe)
        weights = class_weights.astype(np.float32) * validation.weights
        validation = validation._replace(weights=weights / weights.mean())
    is_weighted = bool(validation and np.ptp(validation.weights) > 1e-3)
    history: History = []
    last_line = time.monotonic()
    for epoch in range(1, recipe.epochs + 1):
        with progress_bar(f"Epoch {epoch}") as show:
            figures = {"training_loss": steps.run_epoch(random, show)}
        may_stop, is_last = steps.is_past_slow_start(), epoch == recipe.epochs
        if is_last:
            del steps  # The optimizer's tables can be large, and validation needs room too.
        if validation:
            figures |= _validate(result, validation, data)
        if not all(map(math.isfinite, figures.values())):
            raise ScoreError("Training diverged; lower the rate with --set learning_rate=VALUE.")
        level = log_level
        if time.monotonic() - last_line >= QUIET_SECONDS:
            level, last_line = logging.INFO, time.monotonic()
        log.log(level, "Epoch %d: %s", epoch, _describe_epoch(figures, is_weighted))
        history.append(figures)
        if best_epoch(history) == epoch:
            best = result.state_dict()
            if validation and not is_last:
                best = copy.deepcopy(best)
        elif epoch - best_epoch(history) >= recipe.patience and may_stop:
            break
    network.load_state_dict(best)
    return history


class _GradientSteps:
    """The optimizer's steps. `result` is the network, or a moving average of its weights."""

    def __init__(self, network: Network, training: Examples, data: Dataset, recipe: Recipe) -> None:
        self.network, self.inputs, self.recipe = network, training.inputs, recipe
        self.full_batch = network.prepare(training)  # None until it has been built.
        self.parameters = [values for values in network.parameters() if values.requires_grad]
        self.optimizer = _optimizer(self.parameters, recipe)
        self.loss = data.task.loss(recipe.loss, training.targets, recipe.class_weights)
        self.targets = torch.from_numpy(training.targets).to(network.device)
        weights = data.class_weights(training.targets, recipe) * training.weights
        self.weights = torch.from_numpy(weights).float().to(network.device)
        network.warm_up(self.inputs, lambda scores: self.loss(scores, self.targets) @ self.weights)
        self.result = copy.deepcopy(network) if recipe.averaging else network
        self.frozen = {name for name, p in network.named_parameters() if not p.requires_grad}
        self.taken = self.rows_seen = 0

    def run_epoch(self, random: np.random.Generator, show: Show) -> float:
        """Return the mean loss of the batches."""
        batches = _shuffled_batches(self.inputs, self.recipe.batch_size, random)
        losses = []
        for rows in batches:
            losses.append(self._take(rows))
            show(len(losses) / len(batches), f"loss {losses[-1]:.4f}")
        return float(np.mean(losses))

    def _take(self, rows: Array) -> float:
        self.network.train()
        if self.recipe.batch_size:
            batch = self.network.batch(self.inputs, rows)
        else:
            if not self.full_batch:
                self.full_batch = self.network.batch(self.inputs, rows)
            batch = self.full_batch
        if self.recipe.schedule == "linear":
            done = (self.rows_seen + len(rows) / 2) / (self.recipe.epochs * len(self.targets))
            share = min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            self.optimizer.param_groups[0]["lr"] = self.recipe.learning_rate * share
        loss: float = self.optimizer.step(partial(self._objective, rows, batch))
        self.taken += 1
        self.rows_seen += len(rows)
        if self.recipe.averaging:
            self._update_average(len(rows))
        return loss

    def _update_average(self, batch_size: int) -> None:
        """Move the exponential moving average of the weights toward the latest ones."""
        span = self.recipe.averaging * len(self.targets) / batch_size
        # The rate starts high, so that the initial weights soon drop out of the average.
        rate = min(1, max(1 / span, 3 / self.taken))
        averages, weights = self.result.state_dict(), self.network.state_dict()
        for name, average in averages.items():
            if average.is_floating_point() and name not in self.frozen:
                average.lerp_(weights[name], rate)

    def is_past_slow_start(self) -> bool:
        """A network can take a few hundred steps before it starts to learn."""
        return self.recipe.optimizer == "lbfgs" or self.taken >= MIN_STEPS

    def _objective(self, rows: Array, batch: Sequence[Any]) -> float:
        self.optimizer.zero_grad()
        # FGM adversarial training takes a second pass, in which `Embedding` perturbs its output.
        for _ in range(2 if self.recipe.adversarial else 1):
            losses = self.loss(self.network(*batch), self.targets[rows])
            loss = (losses * self.weights[rows]).mean()
            if self.recipe.l2:
                loss = loss + self.recipe.l2 / (2 * len(self.targets)) * self.network.penalty()
            loss.backward()  # type: ignore[no-untyped-call]
        if self.recipe.optimizer != "lbfgs":  # Its line search needs the true gradient.
            torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        return loss.item()


def best_epoch(history: History) -> int:
    if "validation_loss" not in history[0]:
        return len(history)
    best, lowest = 0, math.inf
    for epoch, figures in enumerate(history, 1):
        to_beat = min(lowest * (1 - MIN_RELATIVE_GAIN), lowest - MIN_ABSOLUTE_GAIN)
        if figures["validation_loss"] < to_beat:
            best, lowest = epoch, figures["validation_loss"]
    return best


def _shuffled_batches(inputs: Inputs, size: int, random: np.random.Generator) -> list[Array]:
    """Deal rows into batches of similar lengths, which need little padding."""
    if not size:
        return [np.arange(len(inputs))]
    rows = random.permutation(len(inputs))
    batches = []
    for run in np.array_split(rows, math.ceil(len(rows) / (size * SORTED_BATCHES))):
        batches += np.array_split(inputs.by_length(run), math.ceil(len(run) / size))
    return [batches[at] for at in random.permutation(len(batches))]


def _validate(network: Network, validation: Examples, data: Dataset) -> dict[str, float]:
    """Measure the loss after calibration, which does not punish a model for growing confident."""
    task, scores = data.task, network.scores(validation.inputs)
    targets, weights = validation.targets, validation.weights
    calibration, losses = task.calibrate(scores, targets, weights)
    outputs = task.activate(calibration.applied(scores)).numpy()
    return {
        "validation_loss": float(np.average(losses, weights=weights)),
        f"validation_{data.headline}": task.headline_value(outputs, targets, weights),
    }


def _describe_epoch(figures: dict[str, float], is_weighted: bool) -> str:
    text = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in figures.items())
    return text.replace("validation", "weighted validation") if is_weighted else text

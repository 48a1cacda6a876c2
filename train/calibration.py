"""Fit a slope and an intercept to a model's scores, so that its outputs match validation rows.

Each method returns the calibration with the lowest loss, and each row's loss under it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from scorer.compute.arrays import Array

# The log of the inverse temperature has a normal prior around 0 with this standard deviation. That
# keeps a small or error-free validation set from making the model certain.
PRIOR_SPREAD = 1.5
BISECTIONS = 16
NEWTON_STEPS, HALVINGS, CONVERGED = 30, 12, 1e-3
# These are the standard deviations of normal priors. Platt scaling is first fitted to all labels
# together. A label's own slope and intercept then stay near those, unless it has many rows.
POOLED_SPREAD = 4.0
OWN_SLOPE_SPREAD, OWN_INTERCEPT_SPREAD = 0.12, 0.35  # The first is a share of the pooled slope.
POOLED_PAIRS = 2**17
LINE_SLOPE_SPREAD, LINE_INTERCEPT_SPREAD = 0.3, 0.05
MIN_SLOPE = 0.05  # Noise in a few rows must not turn a model's ranking upside down.


class Calibration(NamedTuple):
    inverse_temperature: float | Tensor = 1.0  # A tensor has one for each score.
    intercept: Tensor | None = None

    def applied(self, scores: Tensor) -> Tensor:
        scaled = scores * self.inverse_temperature
        return scaled if self.intercept is None else scaled + self.intercept


# It takes the validation rows' scores, targets and weights.
Calibrate = Callable[[Tensor, Array, Array], tuple[Calibration, Array]]


def temperature_scaling(
    scores: Tensor, targets: Array, row_weights: Array
) -> tuple[Calibration, Array]:
    """One factor on all the scores makes the probabilities match the accuracy."""
    weights, truth = torch.from_numpy(row_weights), torch.from_numpy(targets)
    if truth.dim() == 1:
        margins = scores - scores.gather(1, truth[:, None])
    else:
        margins = scores - (scores * truth).sum(1, keepdim=True)
    low, high = -5.0, 5.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        scaled = margins * math.exp(middle)
        slope = float((scaled.softmax(1) * scaled).sum(1) @ weights) + middle / PRIOR_SPREAD**2
        if slope > 0:
            high = middle
        else:
            low = middle
    return Calibration(math.exp(middle)), torch.logsumexp(scaled, 1).numpy()


def platt_scaling(scores: Tensor, targets: Array, row_weights: Array) -> tuple[Calibration, Array]:
    """A logistic regression on each label's score gives that label's probability."""
    weights, truth = torch.from_numpy(row_weights)[:, None], torch.from_numpy(targets).float()
    pooled = _logistic_fit(
        *_pooled(scores, truth, weights),
        prior=torch.zeros(1, 2),
        spreads=torch.full((2,), POOLED_SPREAD),
    )
    slope = max(float(pooled[0, 0]), MIN_SLOPE)
    spreads = torch.tensor([OWN_SLOPE_SPREAD * slope, OWN_INTERCEPT_SPREAD])
    own = _logistic_fit(scores, truth, weights, pooled.expand(scores.shape[1], 2), spreads)
    calibration = Calibration(own[:, 0].clamp(min=MIN_SLOPE), own[:, 1].clone())
    losses = binary_cross_entropy_with_logits(calibration.applied(scores), truth, reduction="none")
    return calibration, losses.sum(1).numpy()


def _pooled(scores: Tensor, truth: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Flatten [rows, labels] into one column, so that a single line is fitted to all the labels.

    With many labels, nearly all pairs are false and have a low score. A sample stands for those.
    """
    scores, truth, weights = (part.flatten() for part in (scores, truth, weights.expand_as(scores)))
    share = POOLED_PAIRS / len(scores)
    if share < 1:
        is_drawn = torch.rand(len(scores), generator=torch.Generator().manual_seed(0)) < share
        is_informative = (truth > 0) | (scores > scores[is_drawn].quantile(1 - share))
        kept = (is_drawn | is_informative).nonzero().flatten()
        weights = torch.where(is_informative[kept], weights[kept], weights[kept] / share)
        scores, truth = scores[kept], truth[kept]
    return scores[:, None], truth[:, None], weights[:, None]


def _logistic_fit(
    scores: Tensor, truth: Tensor, weights: Tensor, prior: Tensor, spreads: Tensor
) -> Tensor:
    """Return the likeliest slope and intercept for each column, by Newton's method."""
    precision = spreads**-2

    def logits(line: Tensor) -> Tensor:
        return torch.addcmul(line[:, 1], scores, line[:, 0])

    def objective(line: Tensor) -> Tensor:
        losses = binary_cross_entropy_with_logits(logits(line), truth, weights, reduction="none")
        return losses.sum(0, dtype=torch.float64) + ((line - prior).square() @ precision) / 2

    line, lowest = prior, objective(prior)
    for _ in range(NEWTON_STEPS):
        probabilities = logits(line).sigmoid()
        errors = weights * (probabilities - truth)
        gradient = torch.stack([(errors * scores).sum(0), errors.sum(0)], 1)
        gradient += (line - prior) * precision
        curvature = weights * probabilities * (1 - probabilities)
        weighted = curvature * scores
        moments = [part.sum(0).double() for part in (weighted * scores, weighted, curvature)]
        hessian = torch.stack([moments[0], moments[1], moments[1], moments[2]], 1).view(-1, 2, 2)
        step = torch.linalg.solve(hessian + precision.diag(), gradient.double()).float()
        for _ in range(HALVINGS):  # A whole step can overshoot.
            reached = objective(line - step)
            is_worse = reached > lowest + CONVERGED
            if not is_worse.any():
                break
            step[is_worse] /= 2
        line, gain, lowest = line - step, (lowest - reached).max(), reached
        if gain < CONVERGED:
            break
    return line


def least_squares(scores: Tensor, targets: Array, row_weights: Array) -> tuple[Calibration, Array]:
    """A line through the scores undoes any shrinkage. With few rows it stays near the identity."""
    weights, truth = torch.from_numpy(row_weights).double(), torch.from_numpy(targets)
    residuals = (truth - scores)[:, 0].double()
    design = torch.cat([scores, torch.ones_like(scores)], 1).double()
    variance = residuals.square() @ weights / weights.sum() + 1e-12
    precision = torch.tensor([LINE_SLOPE_SPREAD, LINE_INTERCEPT_SPREAD]).double() ** -2
    weighted = design.T * weights
    change = torch.linalg.solve(
        weighted @ design + variance * precision.diag(), weighted @ residuals
    )
    calibration = Calibration(max(1 + float(change[0]), MIN_SLOPE), change[1:].float())
    return calibration, (calibration.applied(scores) - truth).square()[:, 0].numpy()

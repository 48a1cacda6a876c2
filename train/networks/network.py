"""What the training loop and the exporter need of a model."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scorer.compute.arrays import Array
from scorer.compute.progress import row_progress
from scorer.text.inputs import Inputs
from scorer.train.data.preparation import Examples, PreparedSplit


class Network(nn.Module):
    """Gives a score for each class. By default it trains on the inputs that its graph takes."""

    batch_ids: int  # `Manifest` describes this and `prefers_gpu`.
    prefers_gpu: bool

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def start_from(self, split: PreparedSplit) -> None:
        """Take pretrained word vectors or weights, if there are any."""

    def prepare(self, training: Examples) -> Sequence[Any] | None:
        """Take statistics from the training rows.

        If that builds the batch of all those rows, return it, so that it is not built again.
        """
        return None

    def warm_up(self, inputs: Inputs, total_loss: Callable[[Tensor], Tensor]) -> None:
        """Fit any part that should be fitted first. `total_loss` takes the scores of all rows."""

    def batch(self, inputs: Inputs, rows: Array) -> Sequence[Any]:
        """Return the arguments of `forward` for some rows."""
        return [torch.from_numpy(array).to(self.device) for array in inputs.feed(rows).values()]

    def penalty(self) -> Tensor:
        """Return the sum of squared weights, which the `l2` setting penalizes."""
        return torch.stack([p.square().sum() for p in self.parameters() if p.dim() > 1]).sum()

    def finalize(self) -> None:
        """Take the form that a checkpoint stores, without what only training needs."""

    def exportable(self) -> nn.Module:
        """Return a module with the same scores that takes the graph's inputs."""
        return self

    def scores(self, inputs: Inputs) -> Tensor:
        """Score every row, without training on it."""
        self.eval()
        batches = list(self.inference_batches(inputs))
        parts = []
        with torch.no_grad(), row_progress("Scoring", len(inputs)) as advance:
            for rows in batches:
                parts.append(self(*self.batch(inputs, rows)))
                advance(len(inputs) / len(batches))
        found: Tensor = torch.cat(parts).cpu()
        return found[np.argsort(np.concatenate(batches))]

    def inference_batches(self, inputs: Inputs) -> Iterable[Array]:
        return inputs.batches(np.arange(len(inputs)), 8 * self.batch_ids)

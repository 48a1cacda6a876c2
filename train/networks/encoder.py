"""One linear model over a frozen encoder's embeddings and the default model's n-grams."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scorer.compute.arrays import Array
from scorer.text.inputs import Inputs, embedded_input_count
from scorer.text.tokenizer import Tokenizer
from scorer.train.data.preparation import Examples, PreparedSplit
from scorer.train.networks.linear_columns import build_linear
from scorer.train.networks.network import Network
from scorer.train.networks.sentences import Embedder, SentenceEncoder, embedding_width
from scorer.train.networks.transformer import PretrainedNetwork
from scorer.train.recipes.recipe import Recipe
from scorer.train.tasks.table import TRAINING_TASKS

TINY = 1e-6


class EncoderAndNgrams(Network):
    """Adds a linear head on sentence embeddings to the scores of an n-gram model.

    The head's features come in blocks. There is one for each column's embedding, and one for the
    elementwise product of the first column's embedding with that of each other column.

    The head's weights are preconditioned, so that L-BFGS needs few steps: its parameters are
    coordinates along each block's principal components, scaled by the loss's curvature there.
    """

    batch_ids = PretrainedNetwork.batch_ids
    prefers_gpu = True
    embedder: Embedder
    centers: Tensor
    components: Tensor
    preconditioner: Tensor

    def __init__(
        self, tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
    ) -> None:
        super().__init__()
        assert tokenizer.embedded
        self.classes, self.recipe, self.architecture = classes, recipe, architecture
        self.columns = len(tokenizer.embedded.columns)
        self.ngrams = build_linear(tokenizer, classes, recipe, architecture)
        self.task = TRAINING_TASKS[recipe.task]
        self.is_binary = self.task.is_binary(classes)
        blocks, width = 2 * self.columns - 1, embedding_width(architecture)
        outputs = 1 if self.is_binary else classes
        self.coordinates = nn.Parameter(torch.zeros(blocks, width, outputs))
        self.register_buffer("centers", torch.zeros(blocks, width))
        self.register_buffer("components", torch.zeros(blocks, width, width))
        self.register_buffer("preconditioner", torch.ones(blocks, width, 1))

    def start_from(self, split: PreparedSplit) -> None:
        assert split.base
        self.embedder = split.base.embedder

    def finalize(self) -> None:
        """Make the encoder a part of the network, and embed as its exported graph will."""
        if hasattr(self, "embedder"):
            self.encoder = self.embedder.encoder
        else:  # The weights will come from a checkpoint.
            self.encoder = SentenceEncoder(self.architecture, self.recipe.encoder_pooling)
        self.embedder = Embedder(self.encoder, is_exact=True)

    def prepare(self, training: Examples) -> list[Any]:
        inputs, rows = training.inputs, np.arange(len(training.targets))
        ngram_batch = self.ngrams.prepare(training) or self.ngrams.batch(inputs, rows)
        features = self._features(inputs, rows)
        self._set_coordinates(features)
        return [features, *ngram_batch]

    @torch.no_grad()
    def _set_coordinates(self, features: Tensor) -> None:
        """Center and scale each block, so that `encoder_weight` means the same for every base."""
        rows, blocks, _ = features.shape
        self.centers[:] = features.mean(0)
        centered = (features - self.centers).transpose(0, 1)
        variances, directions = torch.linalg.eigh(centered.mT @ centered / rows)
        variances = variances.clamp(min=0)[:, :, None]
        squared_lengths = blocks * variances.sum(1, keepdim=True).clamp(min=TINY)
        scales = self.recipe.encoder_weight / squared_lengths.sqrt()
        self.components[:] = directions * scales
        curvature = rows * variances * scales**2 * self.task.curvature(self.classes)
        self.preconditioner[:] = (rows / (1 + curvature)).sqrt()

    def _features(self, inputs: Inputs, rows: Array) -> Tensor:
        assert inputs.embedded is not None
        return _blocks(self.embedder.embed(inputs.embedded, rows, self.device)).to(self.device)

    def batch(self, inputs: Inputs, rows: Array) -> list[Any]:
        return [self._features(inputs, rows), *self.ngrams.batch(inputs, rows)]

    def scores(self, inputs: Inputs) -> Tensor:
        """Score all the rows at once, since the encoder makes batches of its own."""
        self.eval()
        with torch.no_grad():
            found: Tensor = self(*self.batch(inputs, np.arange(len(inputs))))
        return found.cpu()

    def _head(self) -> tuple[Tensor, Tensor]:
        """Return the weights and the bias that give the scores of the plain features."""
        weights = (self.components @ (self.coordinates * self.preconditioner)).flatten(0, 1)
        if self.is_binary:
            weights = torch.cat([-weights, weights], dim=1)
        return weights, -self.centers.flatten() @ weights

    def forward(self, features: Tensor, *ngram_batch: Any) -> Tensor:
        weights, bias = self._head()
        scores: Tensor = torch.addmm(bias, features.flatten(1), weights) + self.ngrams(*ngram_batch)
        return scores

    def penalty(self) -> Tensor:
        return (self.coordinates * self.preconditioner).square().sum() + self.ngrams.penalty()

    @torch.no_grad()
    def exportable(self) -> nn.Module:
        return _ExportedEncoderAndNgrams(
            self.ngrams.exportable(), self.encoder, self.columns, *self._head()
        )


def _blocks(embeddings: Sequence[Tensor]) -> Tensor:
    """Return the head's features, in the shape [rows, blocks, width]."""
    products = [embeddings[0] * other for other in embeddings[1:]]
    return torch.stack([*embeddings, *products], dim=1)


class _ExportedEncoderAndNgrams(nn.Module):
    weights: Tensor
    bias: Tensor

    def __init__(
        self, ngrams: nn.Module, encoder: nn.Module, columns: int, weights: Tensor, bias: Tensor
    ) -> None:
        super().__init__()
        self.ngrams, self.encoder, self.columns = ngrams, encoder, columns
        self.register_buffer("weights", weights)
        self.register_buffer("bias", bias)

    def forward(self, *inputs: Tensor) -> Tensor:
        first = len(inputs) - embedded_input_count(self.columns)
        if self.columns == 1:
            embeddings = [self.encoder(*inputs[first:])]
        else:
            embeddings = [
                self.encoder(inputs[at], inputs[at + 1]).index_select(0, inputs[at + 2])
                for at in range(first, len(inputs), 3)
            ]
        head = torch.addmm(self.bias, _blocks(embeddings).flatten(1), self.weights)
        scores: Tensor = head + self.ngrams(*inputs[:first])
        return scores

"""The default model: scores = Σ scale·weight / sqrt(Σ scale²) + bias, over a text's distinct ids.

`scale` is an id's feature value: its inverse document frequency, times, for two
classes, the size of its naive Bayes log ratio. A known word also stands for its pieces.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scorer.compute.arrays import Array
from scorer.text.encoded import Encoded, Encoder
from scorer.text.inputs import Inputs
from scorer.text.ngrams import NgramEncoder, piece_keys
from scorer.train.data.preparation import Examples
from scorer.train.networks.network import Network
from scorer.train.networks.sparse import Bags
from scorer.train.recipes.recipe import Recipe

TYPICAL_PIECES = 12  # The pieces of any word weigh as much together as this many would.
SHORT_TEXT = 20  # Pieces weigh less in texts with more ids, which have enough whole words.
RATIO_FLOOR = 0.2
ACTIVE_ROWS = 0.5  # Over the number of classes, this is roughly the share of rows inside a margin.
TINY = 1e-6  # This keeps the score of a text with no known id at the bias.


def _finish(sums: Tensor, squares: Tensor, bias: Tensor) -> Tensor:
    lengths = (squares.flatten() + TINY).sqrt()
    if len(bias) > 1:
        return torch.addcmul(bias, sums, 1 / lengths[:, None])
    # Two classes have one score. It is a vector, since ONNX Runtime is slow on a one-column matrix.
    scores = sums.flatten() / lengths + bias
    return torch.stack([-scores, scores], dim=1)


class Linear(Network):
    prefers_gpu = False  # Tokenizing takes longer than the graph does.
    scale: Tensor
    preconditioner: Tensor

    def __init__(self, encoder: Encoder, classes: int, recipe: Recipe) -> None:
        super().__init__()
        assert isinstance(encoder, NgramEncoder)
        self.piece_weight = recipe.piece_weight
        self.classes = classes
        outputs = 1 if classes == 2 else classes
        self.batch_ids = max(2**15 if outputs == 1 else 2**18 // outputs, 256)
        # Id 0 is padding, so row 0 is free to hold the bias.
        # A weight is its coordinate, which the optimizer moves, times its preconditioner.
        self.coordinates = nn.Parameter(torch.zeros(encoder.size, outputs))
        self.register_buffer("preconditioner", torch.ones(encoder.size, 1))
        self.register_buffer("scale", torch.zeros(encoder.size, 1))

        words = np.arange(len(encoder.words))
        keys, offsets = piece_keys(encoder.word_tokens, words, encoder.max_piece)
        ids, owners = encoder.index.find(keys), np.repeat(words + 1, np.diff(offsets))
        counts = np.bincount(owners[ids > 0], minlength=len(words) + 1)
        self._word_pieces = Bags(
            torch.from_numpy(ids[ids > 0]), torch.from_numpy(counts), encoder.size
        )
        self._first_piece = encoder.size - len(encoder.pieces)

    def _pieces(self) -> tuple[Bags, Tensor]:
        """Return each word's pieces, and the square of the weight that each has in it."""
        pieces = self._word_pieces = self._word_pieces.to(self.device)
        return pieces, TYPICAL_PIECES / pieces.lengths.clamp(min=1).unsqueeze(1)

    def prepare(self, training: Examples) -> list[Any]:
        inputs, classes, weights = training
        text_weights = np.stack([1 - classes, classes], 1) if self.classes == 2 else np.ones((1, 1))
        return self.learn_scales(
            inputs.encoded[0], (text_weights * weights[:, None]).astype(np.float32)
        )

    @torch.no_grad()
    def learn_scales(self, texts: Encoded, text_weights: Array) -> list[Any]:
        """Set the scales and the preconditioner. With two classes, each has its own weights."""
        bags, _ = self.bags(texts, np.arange(len(text_weights)))
        pieces, shares = self._pieces()
        by_class = torch.from_numpy(text_weights).to(self.device)
        weights, counts = by_class.sum(1, keepdim=True), bags.transposed @ by_class
        counts += pieces.transposed @ counts[: len(shares)]
        inverse_frequency = (weights.sum() + 1) / (counts.sum(1, keepdim=True) + 1)
        self.scale[1:] = inverse_frequency[1:].log().clamp(min=0) + 1
        if self.classes == 2:
            for kind in (slice(1, self._first_piece), slice(self._first_piece, None)):
                rates = (counts[kind] + 1) / (counts[kind] + 1).sum(0)
                self.scale[kind] *= (rates[:, :1] / rates[:, 1:]).log().abs() + RATIO_FLOOR
        shortness = SHORT_TEXT / max(SHORT_TEXT, texts.lengths.mean())
        self.scale[self._first_piece :] *= self.piece_weight * shortness**0.5

        # A diagonal (Jacobi) preconditioner evens out the curvature of the loss, which lets L-BFGS
        # finish in a third of the steps.
        squares = bags @ self._squares()
        reach = bags.transposed @ (weights / (squares + TINY))
        reach += pieces.transposed @ (shares * reach[: len(shares)])
        curvature = self.scale**2 * reach
        curvature[0] = weights.sum()
        hessian_diagonal = 1 + curvature * ACTIVE_ROWS / self.classes
        self.preconditioner[:] = (len(text_weights) / hessian_diagonal).sqrt()
        self.coordinates[0] = (2 / self.classes - 1) / self.preconditioner[0]
        return [bags, squares]

    def batch(self, inputs: Inputs, rows: Array) -> list[Any]:
        return self.bags(inputs.encoded[0], rows)

    def bags(self, texts: Encoded, rows: Array) -> list[Any]:
        """Return the rows' ids, and their sums of squares, which training does not change."""
        ids, lengths = (torch.from_numpy(a).to(self.device) for a in texts.selected(rows))
        bags = Bags(ids, lengths, len(self.coordinates))
        return [bags, bags @ self._squares()]

    def inference_batches(self, inputs: Inputs) -> list[Array]:
        return [np.arange(len(inputs))]  # nothing is padded

    def _with_pieces(self, table: Tensor, power: float) -> Tensor:
        pieces, shares = self._pieces()
        words = torch.arange(len(shares), device=self.device)
        return table.index_add(0, words, shares**power * (pieces @ table))

    def _sums(self) -> Tensor:
        return self._with_pieces(self.coordinates * (self.scale * self.preconditioner), 0.5)

    def _squares(self) -> Tensor:
        return self._with_pieces(self.scale**2, 1)

    def _bias(self) -> Tensor:
        return self.coordinates[0] * self.preconditioner[0]

    def forward(self, bags: Bags, squares: Tensor) -> Tensor:
        return _finish(bags @ self._sums(), squares, self._bias())

    def penalty(self) -> Tensor:
        return (self.coordinates * self.preconditioner).square().sum()

    @torch.no_grad()
    def exportable(self) -> nn.Module:
        return _Folded(self._sums(), self._squares(), self._bias())


class _Folded(nn.Module):
    """The same model on padded ids. Id 0 adds nothing, so the padding needs no mask."""

    def __init__(self, sums: Tensor, squares: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.sums, self.squares, self.bias = (
            nn.Parameter(table) for table in (sums.squeeze(1), squares.squeeze(1), bias)
        )

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return _finish(_total(self.sums, ids), _total(self.squares, ids), self.bias)


def _total(table: Tensor, ids: Tensor) -> Tensor:
    if table.dim() == 2:
        return nn.functional.embedding(ids, table).sum(1)
    # GatherElements is six times as fast as Gather on single numbers. Through `torch.gather` the
    # ids would first be widened to 64 bits.
    flat = ids.reshape(-1)
    values = torch.onnx.ops.symbolic(
        "GatherElements", [table, flat], dtype=table.dtype, shape=flat.shape
    )
    return values.reshape(ids.shape).sum(1)

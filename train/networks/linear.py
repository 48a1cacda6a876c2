"""The linear model of one stream: scores = Σ count·scale·weight / norm + bias.

The sum is over a text's distinct ids. `count` is 1 unless the encoder counts uses. `scale` is an
id's inverse document frequency, times a measure of how well it tells the classes apart. The norm is
sqrt(Σ (count·scale)²), or the plain sqrt(Σ count²). A known word also stands for its character
n-grams, which the tokenizer and the settings call pieces.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from scorer.compute.arrays import Array, offsets_of
from scorer.compute.kernels import kernel
from scorer.model.manifest import batch_ids_for_lookups
from scorer.text.encoded import Encoded, Encoder
from scorer.text.inputs import Inputs
from scorer.text.ngrams import NgramEncoder, character_ngram_keys
from scorer.train.data.preparation import Examples, PreparedSplit
from scorer.train.networks.linear_graph import TINY, LinearGraph, normalized_scores, quantized
from scorer.train.networks.network import Network
from scorer.train.networks.sparse import Bags
from scorer.train.recipes.recipe import Recipe
from scorer.train.tasks.table import TRAINING_TASKS
from scorer.train.tasks.task import SparseRows

# A known word's character n-grams are scaled as if it had this many, whatever its length.
TYPICAL_CHAR_NGRAMS = 12
# Character n-grams weigh less if the mean text has more ids than this, as its words then suffice.
SHORT_TEXT = 20
# Each of these is added to a factor of a term's scale, so that no term is scaled to nothing.
RATIO_FLOOR = 0.2
CONCENTRATION_FLOOR = 0.3
LABEL_SCALE_FLOOR = 0.5


class FeatureMap(NamedTuple):
    """How a text's ids become its features, for an optimizer that works on those directly."""

    scale: Array
    squares: Array  # What one use of each id adds to the squared norm.
    piece_offsets: Array  # Where each id's character n-grams start in `piece_ids`.
    piece_ids: Array
    piece_weights: Array  # For each word, the weight of each of its character n-grams.


class Linear(Network):
    prefers_gpu = False  # Tokenizing takes longer than the graph does.
    scale: Tensor
    preconditioner: Tensor
    label_scales: Tensor | None

    def __init__(self, encoder: Encoder, classes: int, recipe: Recipe, gain: float = 1.0) -> None:
        """`gain` multiplies the features, so a small one keeps this stream's part small."""
        super().__init__()
        assert isinstance(encoder, NgramEncoder)
        self.classes, self.recipe, self.gain = classes, recipe, gain
        self.has_counts = encoder.counting is not None
        self.task = TRAINING_TASKS[recipe.task]
        self.is_binary = self.task.is_binary(classes)
        outputs = 1 if self.is_binary else classes
        self.is_quantized = recipe.int8_weights and outputs > 1
        row_bytes = outputs if self.is_quantized else 4 * outputs
        self.batch_ids = batch_ids_for_lookups(row_bytes)
        # Id 0 is padding, so row 0 is free to hold the bias.
        # A weight is its coordinate, which the optimizer moves, times its preconditioner.
        self.coordinates = nn.Parameter(torch.zeros(encoder.size, outputs))
        self.register_buffer("preconditioner", torch.ones(encoder.size, 1))
        self.register_buffer("scale", torch.zeros(encoder.size, 1))
        label_scales = None
        if self.task.has_label_scales and recipe.concentration:
            label_scales = torch.ones(encoder.size, outputs, dtype=torch.float16)
        self.register_buffer("label_scales", label_scales)
        self.shared: SharedWeights | None = None

        words = np.arange(len(encoder.words))
        keys, offsets = character_ngram_keys(encoder.word_tokens, words, encoder.max_piece)
        ids, owners = encoder.index.find(keys), np.repeat(words + 1, np.diff(offsets))
        counts = np.bincount(owners[ids > 0], minlength=len(words) + 1)
        self._char_ngrams_of_words = Bags(
            torch.from_numpy(ids[ids > 0]), torch.from_numpy(counts), encoder.size
        )
        self._first_char_ngram = encoder.size - len(encoder.pieces)

    def start_from(self, split: PreparedSplit) -> None:
        if split.vectors:
            vectors = torch.from_numpy(split.vectors[0])
            self.shared = SharedWeights(vectors, self.coordinates.shape[1])

    @torch.no_grad()
    def finalize(self) -> None:
        """Add the shared weights to the words' own, which leaves an ordinary linear model."""
        self.coordinates[:] = self._all_coordinates()
        self.shared = None

    def _char_ngrams(self) -> tuple[Bags, Tensor]:
        """Return each word's character n-grams, and the square of the weight of each."""
        char_ngrams = self._char_ngrams_of_words = self._char_ngrams_of_words.to(self.device)
        return char_ngrams, TYPICAL_CHAR_NGRAMS / char_ngrams.lengths.clamp(min=1).unsqueeze(1)

    def prepare(self, training: Examples) -> list[Any]:
        texts = training.inputs.encoded[0]
        batch = self.learn_scales(texts, np.arange(len(training.targets)), training)
        self.start_bias(training)
        return batch

    @torch.no_grad()
    def start_bias(self, training: Examples) -> None:
        scores = torch.from_numpy(self.task.constant_scores(training.targets, self.classes))
        self.coordinates[0] = scores.float().to(self.device) / self.preconditioner[0]

    @torch.no_grad()
    def learn_scales(self, texts: Encoded, text_rows: Array, training: Examples) -> list[Any]:
        """Set the scales and the preconditioner, and return the batch of all the texts.

        `text_rows` gives each row's text. A text counts once, however many rows it is in.
        """
        uses = np.bincount(text_rows)
        groups, shares, count = self.task.memberships(training.targets, self.classes)
        shares = shares * (training.weights / uses[text_rows]).astype(np.float32)[:, None]
        if count > 2 and not self.recipe.concentration:  # The scales need only totals.
            groups, shares, count = SparseRows.of(shares.sum(1, keepdims=True))
        direct = np.zeros((len(self.scale), count), np.float32)
        _count_in_groups(texts.ids, texts.offsets, text_rows, groups, shares, direct)
        sizes = torch.from_numpy(SparseRows(groups, shares, count).column_sums()).float()

        bags = self._bags(texts, np.arange(len(uses)))
        self._set_scales(bags, torch.from_numpy(direct).to(self.device), sizes.to(self.device))
        squares = self._squared_norms(bags)
        if self.recipe.optimizer != "sdca":
            weights = torch.from_numpy(np.bincount(text_rows, shares.sum(1))).float()
            self._set_preconditioner(bags, squares, weights[:, None].to(self.device))
        return [bags, squares]

    def _set_scales(self, bags: Bags, direct: Tensor, sizes: Tensor) -> None:
        """Set each id's scale.

        `direct` counts the texts of each class that have each id, not yet including the character
        n-grams of known words. `sizes` counts all the texts of each class.
        """
        char_ngrams, shares = self._char_ngrams()
        uses = direct.sum(1, keepdim=True)
        frequencies = direct
        if len(char_ngrams.ids):
            frequencies += char_ngrams.transposed @ direct[: len(shares)]
        total = frequencies.sum(1, keepdim=True)
        self.scale[1:] = ((sizes.sum() + 1) / (total[1:] + 1)).log().clamp(min=0) + 1
        if self.recipe.concentration:
            self.scale *= CONCENTRATION_FLOOR + _concentration(frequencies, sizes)
        elif len(sizes) == 2:
            for kind in (slice(1, self._first_char_ngram), slice(self._first_char_ngram, None)):
                self.scale[kind] *= RATIO_FLOOR + _naive_bayes_ratio(frequencies[kind])
        if self.label_scales is not None:
            information = _mutual_information(frequencies, sizes)[:, : self.classes]
            self.label_scales[:] = information.add_(LABEL_SCALE_FLOOR)
        shortness = SHORT_TEXT / max(SHORT_TEXT, len(bags.ids) / len(bags.lengths))
        self.scale[self._first_char_ngram :] *= self.recipe.piece_weight * shortness**0.5
        if self.recipe.norm == "plain":  # A typical text should still have a length of 1.
            mean_square = (uses * self._squares()).sum() / (uses.sum() + TINY)
            self.scale /= (mean_square + TINY).sqrt()

    def _set_preconditioner(self, bags: Bags, squares: Tensor, weights: Tensor) -> None:
        """Set a Jacobi (diagonal) preconditioner, with which L-BFGS needs a third of the steps."""
        char_ngrams, shares = self._char_ngrams()
        feature_mass = bags.transposed.squared @ (weights / (squares + TINY))
        feature_mass += char_ngrams.transposed @ (shares * feature_mass[: len(shares)])
        curvature = (self.gain * self.scale) ** 2 * feature_mass
        curvature[0] = weights.sum()
        hessian_diagonal = 1 + curvature * self.task.curvature(self.classes)
        self.preconditioner[:] = (len(weights) / hessian_diagonal).sqrt()
        if self.shared:
            vectors = self.gain * self.scale * self._for_all_ids(self.shared.vectors)
            features = (bags @ vectors) / (squares + TINY).sqrt()
            self.shared.set_preconditioner(features, weights * self.task.curvature(self.classes))

    def feature_map(self) -> FeatureMap:
        char_ngrams, shares = self._char_ngrams()
        lengths = char_ngrams.lengths.numpy(force=True)
        return FeatureMap(
            scale=(self.gain * self.scale).flatten().numpy(force=True),
            squares=self._norm_squares().flatten().numpy(force=True),
            piece_offsets=offsets_of(np.pad(lengths, (0, len(self.scale) - len(lengths)))),
            piece_ids=char_ngrams.ids.numpy(force=True),
            piece_weights=shares.sqrt().flatten().numpy(force=True),
        )

    def batch(self, inputs: Inputs, rows: Array) -> list[Any]:
        return self.batch_of(inputs.encoded[0], rows)

    def batch_of(self, texts: Encoded, rows: Array) -> list[Any]:
        """Return some texts' ids, and their squared norms, which training does not change."""
        bags = self._bags(texts, rows)
        return [bags, self._squared_norms(bags)]

    def _bags(self, texts: Encoded, rows: Array) -> Bags:
        ids, lengths = map(torch.from_numpy, texts.selected(rows))
        values = None
        if texts.counts is not None:
            values = torch.from_numpy(texts._replace(ids=texts.counts).selected(rows)[0]).float()
        return Bags(ids, lengths, len(self.coordinates), values).to(self.device)

    def _squared_norms(self, bags: Bags) -> Tensor:
        return bags.squared @ self._norm_squares()

    def _norm_squares(self) -> Tensor:
        return torch.ones_like(self.scale) if self.recipe.norm == "plain" else self._squares()

    def inference_batches(self, inputs: Inputs) -> list[Array]:
        return [np.arange(len(inputs))]  # Nothing is padded, so one batch wastes nothing.

    def _with_char_ngrams(self, table: Tensor, power: float) -> Tensor:
        """Add to each word's row the rows of its character n-grams, in place."""
        if self._first_char_ngram == len(table):
            return table
        char_ngrams, shares = self._char_ngrams()
        words = torch.arange(len(shares), device=self.device)
        return table.index_add_(0, words, shares**power * (char_ngrams @ table))

    def _for_all_ids(self, of_words: Tensor) -> Tensor:
        """Add rows of zeros for the word n-grams and the character n-grams."""
        return nn.functional.pad(of_words, (0, 0, 0, len(self.scale) - len(of_words)))

    def _all_coordinates(self) -> Tensor:
        if not self.shared:
            return self.coordinates
        return self.coordinates.addcdiv(self._for_all_ids(self.shared()), self.preconditioner)

    def _table(self) -> Tensor:
        """Return what one use of each id adds to the sums."""
        factors = self.gain * self.scale * self.preconditioner
        if self.label_scales is None:
            table = self._all_coordinates() * factors
        else:  # With thousands of labels, there is no room for a second table.
            table = self.label_scales.float().mul_(factors).mul_(self._all_coordinates())
        return self._with_char_ngrams(table, 0.5)

    def _squares(self) -> Tensor:
        return self._with_char_ngrams(self.scale**2, 1)

    def _bias(self) -> Tensor:
        return self.coordinates[0] * self.preconditioner[0]

    def forward(self, bags: Bags, squares: Tensor) -> Tensor:
        table, step = self._table(), 1.0
        if self.is_quantized and not self.training:  # Validation sees what the file will hold.
            table, step = quantized(table)
        return normalized_scores(bags @ table, step, squares, self._bias(), self.is_binary)

    def penalty(self) -> Tensor:
        own = (self.coordinates * self.preconditioner).square().sum()
        return own + self.shared.penalty() if self.shared else own

    @torch.no_grad()
    def exportable(self) -> LinearGraph:
        table, step = self._table(), 1.0
        if self.is_quantized:
            table, step = quantized(table)
            table = table.to(torch.int8)
        squares = None if self.recipe.norm == "plain" else self._squares()
        return LinearGraph(table, step, squares, self._bias(), self.has_counts, self.is_binary)


class SharedWeights(nn.Module):
    """The part of the words' weights that is a linear function of the words' vectors.

    A word then learns from the rows of similar words, even if no row has the word itself.
    """

    vectors: Tensor
    preconditioner: Tensor

    def __init__(self, vectors: Tensor, outputs: int) -> None:
        super().__init__()
        width = vectors.shape[1]
        self.coordinates = nn.Parameter(torch.zeros(width, outputs))
        self.register_buffer("vectors", vectors, persistent=False)
        self.register_buffer("preconditioner", torch.ones(width, 1))

    def set_preconditioner(self, features: Tensor, curvatures: Tensor) -> None:
        """Rotate the vectors so that the loss's Hessian is about diagonal, and scale each axis.

        `features` has each text's weighted sum of vectors, and `curvatures` its weight there.
        """
        eigenvalues, axes = torch.linalg.eigh(features.T @ (curvatures * features))
        self.vectors = self.vectors @ axes
        self.preconditioner[:, 0] = (len(features) / (1 + eigenvalues.clamp(min=0))).sqrt()

    def forward(self) -> Tensor:
        """Return the weights of the first ids, which are the padding and the words."""
        return self.vectors @ (self.coordinates * self.preconditioner)

    def penalty(self) -> Tensor:
        return (self.coordinates * self.preconditioner).square().sum()


@kernel
def _count_in_groups(
    ids: Array, offsets: Array, text_rows: Array, groups: Array, shares: Array, counts: Array
) -> None:
    """Add each row's shares in its groups to the counts of its text's ids."""
    for row, text in enumerate(text_rows):
        for term in ids[offsets[text] : offsets[text + 1]]:
            for at in range(groups.shape[1]):
                counts[np.uintp(term), np.uintp(groups[row, at])] += shares[row, at]


def _naive_bayes_ratio(frequencies: Tensor) -> Tensor:
    """Return the size of each term's log ratio between two classes, as NBSVM uses it."""
    rates = (frequencies + 1) / (frequencies + 1).sum(0)
    return (rates[:, :1] / rates[:, 1:]).log().abs()


def _mutual_information(frequencies: Tensor, class_sizes: Tensor) -> Tensor:
    """Return the size of the smoothed pointwise mutual information of each term and class."""
    expected = frequencies.sum(1, keepdim=True) * (class_sizes / class_sizes.sum())
    return (frequencies + 1).div_(expected.add_(1)).log_().abs_()


def _concentration(frequencies: Tensor, class_sizes: Tensor) -> Tensor:
    """Return 1 for a common term of one class, and 0 for one that every class uses as often."""
    rates = frequencies / class_sizes.clamp(min=TINY)
    rates /= rates.sum(1, keepdim=True).clamp(min=TINY**2)
    entropy = torch.special.entr(rates, out=rates).sum(1, keepdim=True)
    total = frequencies.sum(1, keepdim=True)
    concentration: Tensor = (1 - entropy / math.log(len(class_sizes))) * total / (total + 1)
    return concentration

"""Calibrate the built-in model apart on the long texts, which its network skips.

The balance of the two parts suits short texts. With only the n-grams' share of it, the model
would be far less sure of a long review than it is right.
"""

import torch
from torch import Tensor
from torch.nn import Module

from scorer.labelled.splitting import Rows
from scorer.text.inputs import Inputs
from scorer.train.calibration import temperature_scaling
from scorer.train.checkpoint import Checkpoint
from scorer.train.networks.classifier import Classifier
from scorer.train.networks.convolution import blended
from scorer.train.networks.network import Network


class NgramsAloneIfLong(Network):
    """Gives calibrated scores, for one text column and one network."""

    def __init__(self, ngrams: Module, network: Module, balance: list[float], long_scale: float):
        super().__init__()
        self.ngrams, self.network = ngrams, network
        self.balance, self.long_scale = balance, long_scale

    def scores(self, inputs: Inputs) -> Tensor:
        of_network = self.network.scores(inputs.embedded)
        is_skipped = torch.from_numpy(inputs.embedded.words == 0)[:, None]
        return self._combined(self.ngrams.scores(inputs), of_network, is_skipped)

    def exportable(self) -> Module:
        parts = self.ngrams.exportable(), self.network.exportable()
        return NgramsAloneIfLong(*parts, self.balance, self.long_scale)

    def forward(self, ids: Tensor, lengths: Tensor, words: Tensor, word_counts: Tensor) -> Tensor:
        """This is the exported graph, in which a skipped text has only padding."""
        of_network = self.network(words, word_counts)
        return self._combined(self.ngrams(ids, lengths), of_network, words[:, :1] == 0)

    def _combined(self, of_ngrams: Tensor, of_network: Tensor, is_skipped: Tensor) -> Tensor:
        of_both = blended(of_ngrams, [of_network], self.balance)
        return torch.where(is_skipped, self.long_scale * of_ngrams, of_both)


def calibrated_on_long_texts(checkpoint: Checkpoint, held_out: Rows) -> Checkpoint:
    manifest, classifier = checkpoint
    [whole] = classifier.networks
    scores = whole.ngrams.scores(Inputs(manifest.tokenizer, held_out.texts))
    calibration, _ = temperature_scaling(scores, held_out.targets, held_out.weights)
    balance = (classifier.inverse_temperature * whole.balance).tolist()
    [network] = whole.networks
    gated = NgramsAloneIfLong(whole.ngrams, network, balance, calibration.inverse_temperature)
    return Checkpoint(manifest, Classifier([gated]))

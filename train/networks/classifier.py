"""A trained model: the networks that a recipe describes, and the calibration of their scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from scorer.text.inputs import Inputs
from scorer.text.tokenizer import Tokenizer
from scorer.train.calibration import Calibration
from scorer.train.networks.convolution import build_cnn
from scorer.train.networks.encoder import EncoderAndNgrams
from scorer.train.networks.linear_columns import build_linear
from scorer.train.networks.network import Network
from scorer.train.networks.neural import build_multihot, build_sequence
from scorer.train.networks.transformer import build_transformer
from scorer.train.recipes.recipe import Recipe
from scorer.train.tasks.single import SingleLabelTraining
from scorer.train.tasks.task import TrainingTask

# The function that builds each family's untrained network.
NETWORKS: dict[str, Callable[[Tokenizer, int, Recipe, Mapping[str, Any]], Network]] = {
    "linear": build_linear,
    "multihot": build_multihot,
    "sequence": build_sequence,
    "cnn": build_cnn,
    "encoder": EncoderAndNgrams,
    "transformer": build_transformer,
}


def build_network(
    tokenizer: Tokenizer, classes: int, recipe: Recipe, architecture: Mapping[str, Any]
) -> Network:
    return NETWORKS[recipe.model](tokenizer, classes, recipe, architecture)


class Classifier(nn.Module):
    """Averages the members' scores, calibrates them, and applies the task's activation."""

    def __init__(
        self,
        members: Sequence[nn.Module],
        task: type[TrainingTask] = SingleLabelTraining,
        inverse_temperature: float | Tensor = 1.0,
        intercept: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.networks: list[Any] = list(members)  # A `ModuleList` would hide their type.
        self.members = nn.ModuleList(members)
        self.task = task
        self.inverse_temperature, self.intercept = inverse_temperature, intercept

    def scores(self, inputs: Inputs) -> Tensor:
        return self._combined([network.scores(inputs) for network in self.networks])

    def probabilities(self, inputs: Inputs) -> Tensor:
        """Return the outputs that the exported graph should give for these rows."""
        return self._outputs(self.scores(inputs))

    def finalize(self) -> None:
        for network in self.networks:
            network.finalize()

    def exportable(self) -> nn.Module:
        members = [network.exportable() for network in self.networks]
        return Classifier(members, self.task, self.inverse_temperature, self.intercept).eval()

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._outputs(self._combined([member(*inputs) for member in self.members]))

    def _combined(self, scores: list[Tensor]) -> Tensor:
        return scores[0] if len(scores) == 1 else self.task.averaged(torch.stack(scores))

    def _outputs(self, scores: Tensor) -> Tensor:
        calibration = Calibration(self.inverse_temperature, self.intercept)
        return self.task.activate(calibration.applied(scores))

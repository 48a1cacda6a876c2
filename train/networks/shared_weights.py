"""The part of a linear model's word weights that is a linear function of the words' vectors.

A word then learns from the rows of similar words, even if no row has the word itself.
"""

import torch
from torch import Tensor, nn


class SharedWeights(nn.Module):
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

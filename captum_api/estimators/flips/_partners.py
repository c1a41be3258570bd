"""Which pairs a sample flips together, and with what chances. All of it runs on the CPU."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..runtime import BLOCK_ELEMENTS

# The share of the chances that every pair gets alike, which bounds a pair's weight.
_UNIFORM = 0.1


@dataclass(frozen=True)
class Partners:
    """A feature whose contribution never moves has no interactions, and near ones have the most.

    Attributes:
        movements: How far each feature's contribution moves from its solo, of shape (n,).
        places: Where the features lie, if the game knows.
    """

    movements: Tensor
    places: Tensor | None

    def chances(self, rows: Tensor) -> Tensor:
        """For some features, the chance of each partner: (len(rows), n)."""
        others = (rows[:, None] != torch.arange(len(self.movements), device="cpu")).double()
        likely = others * self.movements
        if self.places is not None:  # So the interactions of patches fall off in a ResNet.
            likely /= 1 + torch.cdist(self.places[rows], self.places)
        likely, alike = normalize(likely, p=1, eps=1e-300), normalize(others, p=1)
        return normalize(likely.lerp(alike, _UNIFORM), p=1)

    def draw(self, uniform: Tensor) -> tuple[Tensor, ...]:
        """From numbers (n, K, r): each sample's distinct pairs k, i, j, and their chances."""
        n, count, draws = uniform.shape
        features = torch.arange(n, device="cpu")
        blocks = features.split(max(1, BLOCK_ELEMENTS // n))
        found = [
            torch.searchsorted(self.chances(b).cumsum(1), uniform[b].flatten(1)) for b in blocks
        ]
        drawn, own = torch.cat(found).clamp(max=n - 1).view_as(uniform), features[:, None, None]
        samples = torch.arange(count, device="cpu")[:, None]
        keys = ((samples * n + drawn.minimum(own)) * n + drawn.maximum(own))[drawn != own].unique()
        k, i, j = keys // n**2, keys // n % n, keys % n
        missed = uniform.new_zeros(len(keys))  # The log of the chance that neither drew the other.
        for block in blocks:
            chances = self.chances(block)
            for first, second in ((i, j), (j, i)):
                here = (first >= block[0]) & (first <= block[-1])
                missed[here] += draws * (-chances[first[here] - block[0], second[here]]).log1p()
        return k, i, j, -missed.expm1()

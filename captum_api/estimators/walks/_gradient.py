"""Walks whose marginal contributions are slopes: the paper's Algorithm 1. They are biased."""

import math
import warnings

import torch
from torch import Tensor

from .._estimator import Estimate
from .._settings import Settings
from ..runtime import CachedGame
from ._walks import Anchors, Walks

SLOPES_NOTE = (
    "These values are the paper's estimate from slopes. They are biased, in size and in order, and "
    "their intervals leave the bias out."
)


class Gradient(Walks):
    name = "gradient"
    note = SLOPES_NOTE

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        """It follows every option."""
        return None

    def cost(self) -> tuple[int, int]:
        return self.game.n_features + 2, math.ceil(self.game.n_features / self.stride) - 1

    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate:
        return super().run(cached, generator)._replace(note=self.note)

    def check(self) -> None:
        self.game.require_slopes()
        game, stride = self.game, self.stride
        if stride >= game.n_features > 1:
            _warn(
                f"With stride={stride} all {game.n_features} features join at once, so no "
                "interaction is seen and the values are the solo contributions. Lower stride."
            )
        if not game.has_useful_slopes:
            _warn(
                "The model's gradient is zero or misses part of its output, as behind a quantised "
                "or detached layer, so the gradient estimator can be far off. Pass "
                "estimator='difference' and stride=1."
            )
        if self.settings.pairs:
            _warn(
                "Pairs from the gradient estimator can miss an interaction altogether. For true "
                "pairs pass estimator='difference', with fewer features or walks."
            )

    def savings(self) -> list[str]:
        return ["lower n_samples", "raise stride"]

    def anchors(self) -> Anchors:
        cached = self.cached
        empty, slopes = cached.slopes(
            torch.zeros(1, cached.n, dtype=torch.bool, device=cached.device)
        )
        values = self.singles_full_and_empty(cached.n + 1)
        return Anchors(empty[0], values[-1], values[:-1], slopes[0])

    def marginals(self, ranks: Tensor, path: Tensor, steps: range) -> Tensor:
        """The slopes. Their forward passes fill in the path."""
        sizes = self.cached.arange(steps.start, steps.stop, steps.step)
        values, slopes = self.cached.slopes((ranks[:, None] < sizes[:, None]).flatten(0, 1))
        path[:, sizes] = values.unflatten(0, (len(ranks), len(steps)))
        return slopes.unflatten(0, (len(ranks), len(steps)))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)

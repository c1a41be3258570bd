"""Walks whose marginal contributions are slopes: the paper's Algorithm 1. They are biased."""

import math
import warnings

import torch
from torch import Tensor

from .._settings import Settings
from ._difference import Difference
from ._walks import Anchors, Walks

# `auto` takes the gradient only where forward differences would be slow.
_FEW_FEATURES, _SMALL_EXAMPLE = 10, 256


class Gradient(Walks):
    name, first_choice = "gradient", True

    @classmethod
    def refusal(cls, settings: Settings) -> None:
        """It follows every option."""

    @classmethod
    def cost(cls, n: int, settings: Settings) -> tuple[int, int]:
        return n + 2, math.ceil(n / settings.stride) - 1

    def volunteers(self) -> bool:
        is_large = self.game.n_features > _FEW_FEATURES and self.game.example_size > _SMALL_EXAMPLE
        settings = self.settings
        # Slopes can miss a pair altogether, so they serve only where differences cost too much.
        walks = Difference(self.game, settings).evaluations(settings.n_samples, noisy=False)
        is_needless = (
            settings.pairs and min(walks, 2**self.game.n_features) <= settings.max_evaluations
        )
        return settings.stride > 1 or (is_large and self.rule.clips and not is_needless)

    def suits(self) -> bool:
        return self.game.has_useful_slopes

    def check(self) -> None:
        self.game.require_slopes()
        game, stride = self.game, self.settings.stride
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
        if game.half_precision and self.rule.clips:
            _warn(
                "The model runs in float16 or bfloat16, which is too coarse for each feature's "
                "contribution alone, so API can be far off. Use float32: call model.float(), or "
                "load it with dtype=torch.float32."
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

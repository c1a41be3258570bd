"""Shapley values from sampled coalitions, with a fitted surrogate as a control variate.

A Shapley value is linear in the game: φ = (v(all) − v(∅)) / n + Σ a(S) y(S), summed over the
pairs of a coalition S and its complement, where y(S) = v(S) − v(complement). Each pair is drawn
independently, with a probability π. A kernel model f interpolates the drawn y, and

    estimate = φ(f) + Σ_drawn a(S) (1 / π − 1) (y(S) − f₋ₛ(S)),

where f₋ₛ is fitted without S. Since f₋ₛ does not depend on whether S was drawn, the estimate is
unbiased however poor the fit. It adds up because each a(S) sums to 0 and f keeps y(all).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...game import Game
from .._sampling import Sampler, unit_of
from .._settings import Settings
from ..walks import Difference
from ._kernels import fixed_kernel
from ._process_estimator import LARGEST_FIT, fit_obstacle

# The largest fit must have several coalitions for each feature.
_MOST_FEATURES = 512
# The kernel's linear part is so large that an additive game is fitted almost exactly.
_RATE, _LINEAR = 6.0, 1000.0
# Below 1, so that a finite number of draws reaches it.
_HIGHEST_PROBABILITY = 0.999


class Design(NamedTuple):
    """One coalition (m, n) of each drawn pair, with its π (m,) and a(S) / π (m, n)."""

    coalitions: Tensor
    probabilities: Tensor
    weights: Tensor


class Surrogate(Sampler):
    """Runs rounds that cost as much, on average, as a number of walks by differences."""

    name, fit, least_walks = "surrogate", "shared", 4

    def __init__(self, game: Game, settings: Settings) -> None:
        super().__init__(game, settings)
        self.largest_round = LARGEST_FIT // game.n_features

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        return super().refusal(settings) or (
            "It shows no pairs." if settings.needs_interactions else None
        )

    def obstacle(self) -> str | None:
        return fit_obstacle(self, self.walks, _MOST_FEATURES)

    def cost(self) -> tuple[int, int]:
        return Difference(self.game, self.settings).cost()

    def run_round(self, walks: int) -> Tensor:
        """The round's estimate counts once for each walk."""
        cached, design = self.cached, self._draw_within_budget(walks)
        coalitions = torch.cat([design.coalitions.new_ones(1, cached.n), design.coalitions])
        both = torch.cat([coalitions, ~coalitions]).to(cached.device)
        values, complements = cached.values(len(both), lambda rows: both[rows]).chunk(2)
        scale = unit_of(odd := values - complements)
        shapley, variance = solve(design, coalitions, (odd / scale).cpu().double())
        shapley = shapley.to(values) * scale
        ends = {"output": values[0], "baseline_output": complements[0]}
        for name, result in {"values": shapley, "shapley": shapley, **ends}.items():
            self.add(name, walks * result)
        return walks * variance.sqrt().to(values) * scale

    def _draw_within_budget(self, walks: int) -> Design:
        """The number of pairs is random. Near the cap it is lowered, so that few draws pass it."""
        n, room = self.cached.n, self.settings.max_evaluations * walks / self.walks / 2 - 1
        pairs = min(walks * (n - 1) / 2, max(room - 2 * math.sqrt(room), room / 2))
        while len((design := draw_design(n, pairs, self.generator)).coalitions) > room:
            pass
        return design


def draw_design(n: int, pairs: float, generator: torch.Generator) -> Design:
    """Draws this many pairs on average, equally many of each size as far as there are any."""
    sizes = torch.arange(1, n // 2 + 1, dtype=torch.float64)
    halved = torch.where(2 * sizes == n, 0.5, 1.0)  # The middle size holds both sides of a pair.
    binomials = sizes.new_tensor([float(math.comb(n, size)) for size in range(1, n // 2 + 1)])
    probabilities, left = torch.zeros_like(sizes), pairs
    for index, (binomial, share) in enumerate(zip(binomials, halved, strict=True)):
        probabilities[index] = min(_HIGHEST_PROBABILITY, left / halved[index:].sum() / binomial)
        left -= probabilities[index] * binomial * share
    # A Poisson number of uniform draws, less the repeats, includes each pair independently.
    counts = torch.poisson(-halved * binomials * torch.log1p(-probabilities), generator)
    drawn_sizes = sizes.repeat_interleave(counts.long())[:, None]
    order = torch.rand(len(drawn_sizes), n, generator=generator, dtype=torch.float64).argsort(1)
    drawn = order < drawn_sizes
    coalitions = (drawn ^ (drawn[:, :1] & (2 * drawn_sizes == n))).unique(dim=0)
    index = coalitions.sum(1) - 1
    size, expected = sizes[index, None], (binomials * probabilities)[index, None]
    weights = torch.where(coalitions, 1 / size, -1 / (n - size)) / expected
    return Design(coalitions, probabilities[index], weights)


def solve(design: Design, coalitions: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The estimate and its variance, (n, G), from y (1 + m, G) on all features and the design."""
    kernel, told = fixed_kernel(coalitions, _RATE, _LINEAR)
    precision = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    coefficients = precision @ y
    left_out = (coefficients / precision.diagonal()[:, None])[1:]
    missed = (1 - design.probabilities)[:, None]
    estimate = told.T @ coefficients + design.weights.T @ (missed * left_out)
    return estimate, design.weights.square().T @ (missed * left_out.square())

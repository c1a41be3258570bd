"""API at a cost linear in the features, from sampled pairs around random coalitions. Unbiased.

The weights w(T) of a pair add up to ½. They are the law of a set B that holds each feature with
probability u, where u has the density 2(1 − u). So with ⊕ for a flip,

    positive_i − negative_i = ½ Σ_j E|v(B⊕i⊕j) − v(B⊕i) − v(B⊕j) + v(B)|.

Each sample takes one B, flips every feature, and draws a few pairs with known chances. A few plain
walks give the other half: positive_i + negative_i = shapley_i − solo_i.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ._sampling import Sampler, unit_of
from .runtime import BLOCK_ELEMENTS
from .walks import Difference

# The partners that each feature draws in one sample.
_PARTNERS = 2
# The share of the chances that every pair gets alike, which bounds a pair's weight.
_UNIFORM = 0.1


class Flips(Sampler):
    name, largest_round = "flips", 32

    def cost(self) -> tuple[int, int]:
        """Two samples pay for a walk, and the first two walks are paid for at once."""
        n = self.game.n_features
        return 3 * n, 1 + n + min(_PARTNERS * n, math.comb(n, 2)) + math.ceil(n / 2)

    def savings(self) -> list[str]:
        return super().savings()[:-1] if self.settings.needs_interactions else super().savings()

    def run_round(self, walks: int) -> Tensor:
        cached, n = self.cached, self.cached.n
        plain = replace(
            self.settings, rule="shapley", pairs=False, tolerance=None, n_samples=_even(walks / 2)
        )
        walked = Difference(self.game, plain).run(cached, self.generator).parts
        empty, full, shapley = (walked[key] for key in ("baseline_output", "output", "shapley"))
        solo = self._around(torch.zeros(1, n, dtype=torch.bool, device=cached.device))[1][0] - empty
        sizes = self._sizes(self._draw_coalitions(walks), solo)
        size, net = sizes.mean(0), shapley - solo
        positive, negative = (net + size) / 2, (net - size) / 2
        values = self.rule.apply(solo, positive, negative, self.goes_up(empty, full))
        found = {"values": values, "solo": solo, "positive": positive, "negative": negative}
        for name, part in (found | {"shapley": shapley}).items():
            self.add(name, walks * part)
        self.add("baseline_output", walks * empty)
        self.add("output", walks * full)
        self.add_error("shapley_error", walks * walked["std_error"])
        along, against = self.rule.along, self.rule.against
        error = (along + against) / 2 * walked["std_error"]
        return walks * error.hypot((along - against) / 2 * _error_of_mean(sizes))

    def _draw_coalitions(self, count: int) -> Tensor:
        """One from each of `count` equally likely ranges of u, in their order."""
        n, strata = self.cached.n, torch.arange(count, device="cpu")[:, None]
        if self.settings.sampler == "iid":
            quantiles = self._uniform(count, 1)
        else:
            quantiles = (strata + self._uniform(count, 1)) / count
        return (self._uniform(count, n) < 1 - (1 - quantiles).sqrt()).to(self.cached.device)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float64, device="cpu")

    def _around(self, coalitions: Tensor) -> tuple[Tensor, Tensor]:
        """v(B), of shape (K, G), and v(B⊕i), of shape (K, n, G)."""
        n, features = self.cached.n, self.cached.arange(self.cached.n)
        values = self.cached.values(
            len(coalitions) * (n + 1),
            lambda rows: coalitions[rows // (n + 1)] ^ (rows[:, None] % (n + 1) == features),
        ).unflatten(0, (len(coalitions), n + 1))
        return values[:, -1], values[:, :-1]

    def _sizes(self, coalitions: Tensor, solo: Tensor) -> Tensor:
        """Each sample's estimate of positive − negative: (K, n, G)."""
        cached, features = self.cached, self.cached.arange(self.cached.n)
        centres, flipped = self._around(coalitions)
        signs = 1 - 2 * coalitions.to(cached.dtype)
        # A feature whose contribution never moves from its solo has no interactions.
        moved = (signs[..., None] * (flipped - centres[:, None]) - solo).abs().mean(0)
        partners = _Partners((moved / unit_of(moved)).sum(1).cpu().double())
        k, i, j, chances = (
            t.to(cached.device)
            for t in partners.draw(
                self._uniform(cached.n, len(coalitions), _PARTNERS), cached.dtype
            )
        )

        def both_flipped(rows: Tensor) -> Tensor:
            return coalitions[k[rows]] ^ (i[rows, None] == features) ^ (j[rows, None] == features)

        changes = cached.values(len(k), both_flipped) - flipped[k, i] - flipped[k, j] + centres[k]
        weighted = changes * (signs[k, i] * signs[k, j] / (2 * chances))[:, None]
        sizes = cached.zeros(len(coalitions), cached.n)
        for own, other in ((i, j), (j, i)):
            sizes.index_put_((k, own), weighted.abs(), accumulate=True)
            if self.settings.pairs:
                self._book_pairs(own, other, weighted)
        return sizes

    def _book_pairs(self, own: Tensor, other: Tensor, weighted: Tensor) -> None:
        parts = {"positive_pairs": weighted.clamp(min=0), "negative_pairs": weighted.clamp(max=0)}
        for name, part in parts.items():
            if name not in self.sums:
                self.sums[name] = self.cached.zeros(self.cached.n, self.cached.n)
            self.sums[name].index_put_((own, other), part, accumulate=True)


class _Partners:
    """The chances with which each feature draws a partner, on the CPU."""

    def __init__(self, movements: Tensor) -> None:
        self.movements, self.n = movements, len(movements)

    def chances(self, rows: Tensor) -> Tensor:
        """For some features, the chance of each partner: (len(rows), n)."""
        others = (rows[:, None] != torch.arange(self.n, device="cpu")).double()
        likely = torch.nn.functional.normalize(others * self.movements, p=1, dim=1, eps=1e-300)
        mixed = (1 - _UNIFORM) * likely + _UNIFORM * others / (self.n - 1)
        return mixed / mixed.sum(1, keepdim=True)

    def draw(self, uniform: Tensor, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """From numbers (n, K, r): each sample's distinct pairs k, i, j, and their chances."""
        n, count, draws = uniform.shape
        features = torch.arange(n, device="cpu")
        if n == 1:
            return (features[:0],) * 3 + (torch.zeros(0, dtype=dtype, device="cpu"),)
        blocks = features.split(max(1, BLOCK_ELEMENTS // n))
        drawn = (
            torch.cat(
                [
                    torch.searchsorted(self.chances(b).cumsum(1), uniform[b].flatten(1))
                    for b in blocks
                ]
            )
            .clamp(max=n - 1)
            .view(n, count, draws)
        )
        own, samples = features[:, None, None], torch.arange(count, device="cpu")[:, None]
        keys = ((samples * n + drawn.minimum(own)) * n + drawn.maximum(own)).unique()
        k, i, j = keys // n**2, keys // n % n, keys % n
        missed = torch.zeros(len(keys), dtype=torch.float64, device="cpu")
        for block in blocks:
            chances = self.chances(block)
            for first, second in ((i, j), (j, i)):
                here = (first >= block[0]) & (first <= block[-1])
                missed[here] += draws * (-chances[first[here] - block[0], second[here]]).log1p()
        return k, i, j, (-missed.expm1()).to(dtype)


def _even(walks: float) -> int:
    return max(2, int(walks / 2) * 2)


def _error_of_mean(samples: Tensor) -> Tensor:
    """Samples (K, n, G) from neighbouring ranges of u differ by little but their noise."""
    unit = unit_of(samples)
    return unit * ((samples / unit).diff(dim=0).square().mean(0) / (2 * len(samples))).sqrt()

"""API from sampled pairs around random coalitions. It is unbiased.

The weights w(T) of a pair add up to ½. They are the law of a set B that holds each feature with
probability u, where u has the density 2(1 − u). So with ⊕ for a flip,

    size_i = positive_i − negative_i = ½ Σ_j E|v(B⊕i⊕j) − v(B⊕i) − v(B⊕j) + v(B)|.

Each sample takes one B, flips every feature, and draws a few pairs with known chances. A few plain
walks give the other half: positive_i + negative_i = shapley_i − solo_i.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .._errors import rounding, variance_of_rare_steps
from .._sampling import Sampler, unit_of
from ..walks import Difference
from ._partners import Partners


class Flips(Sampler):
    name, largest_round = "flips", 32
    # What each feature draws in a sample. From 2 to 4 the error for a cost is about the same.
    partners = 3

    def cost(self) -> tuple[int, int]:
        """Two samples share a walk."""
        n = self.game.n_features
        return n + 2, 1 + n + min(self.partners * n, math.comb(n, 2)) + n // 2

    def evaluations(self, walks: int | None = None, *, noisy: bool = False) -> int:
        samples = self.walks if walks is None else walks
        more_walks = max(2, self.settings.shapley_samples) - samples / 2
        more = math.ceil(max(more_walks, 0) * self.game.n_features)
        return super().evaluations(samples, noisy=noisy) + more

    def savings(self) -> list[str]:
        return ["lower n_samples"] * (self.walks > 1)

    def freedom(self, walks: int) -> float:
        return walks - 1

    def run_round(self, walks: int) -> Tensor:
        cached, settings = self.cached, self.settings
        count = max(2, walks // 4 * 2, settings.shapley_samples * walks // self.walks)
        plain = replace(settings, rule="shapley", pairs=False, tolerance=None, n_samples=count)
        walked = Difference(self.game, plain).run(cached, self.generator).parts
        empty, full, shapley = (walked[key] for key in ("baseline_output", "output", "shapley"))
        nothing = torch.zeros(1, cached.n, dtype=torch.bool, device=cached.device)
        solo = self._around(nothing)[1][0] - empty
        sizes, movements = self._sample(*self._draw_coalitions(walks), solo)
        size, size_error, net_error = self.summarise(sizes, movements, walked["std_error"])
        positive, negative = (shapley - solo + size) / 2, (shapley - solo - size) / 2
        found = {
            "values": self.rule.apply(solo, positive, negative, self.goes_up(empty, full)),
            "solo": solo,
            "positive": positive,
            "negative": negative,
            "shapley": shapley,
            "baseline_output": empty,
            "output": full,
        }
        for name, part in found.items():
            self.add(name, walks * part)
        self.add_error("shapley_error", walks * walked["std_error"])
        along, against = self.rule.along, self.rule.against
        return walks / 2 * ((along + against) * net_error).hypot((along - against) * size_error)

    def summarise(self, sizes: Tensor, movements: Tensor, net_error: Tensor) -> tuple[Tensor, ...]:
        """From the samples (K, n, G): the size, its error, and that of the Shapley values."""
        unit = unit_of(sizes)
        rare = variance_of_rare_steps(sizes / unit) / len(sizes) ** 2
        return sizes.mean(0), unit * (variance_of_mean(sizes / unit) + rare).sqrt(), net_error

    def _draw_coalitions(self, count: int) -> tuple[Tensor, Tensor]:
        """One B from each of `count` ranges of u, and weights whose mean is 1.

        The ranges are equally likely under the density 3/2 − u, halfway to the uniform one: in
        photographs, the interactions grow with the coalition.
        """
        edges = (3 - (9 - 8 * torch.linspace(0, 1, count + 1, device="cpu").double()).sqrt()) / 2
        below = 1 - (1 - edges[:, None]) ** 2
        starts, widths = below[:-1], below.diff(dim=0)
        weights = count * widths
        if self.settings.sampler == "iid":
            starts, widths, weights = 0 * starts, torch.ones_like(widths), torch.ones_like(widths)
        u = 1 - (1 - starts - widths * self._uniform(count, 1)).sqrt()
        coalitions = self._uniform(count, self.cached.n) < u
        return coalitions.to(self.cached.device), weights[:, 0]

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

    def _sample(self, coalitions: Tensor, weights: Tensor, solo: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's size, (K, n, G), and how far each contribution moves from its solo."""
        cached, features = self.cached, self.cached.arange(self.cached.n)
        centres, flipped = self._around(coalitions)
        signs = 1 - 2 * coalitions.to(cached.dtype)
        moved = (signs[..., None] * (flipped - centres[:, None]) - solo).abs().mean(0)
        moved *= moved > 4 * rounding(self.game, unit_of(flipped))
        partners = Partners((moved / unit_of(moved)).sum(1).cpu().double(), self.game.places)
        *drawn, chances = partners.draw(self._uniform(cached.n, len(coalitions), self.partners))
        shares = (weights[drawn[0]] / (2 * chances)).to(cached.dtype).to(cached.device)
        k, i, j = (index.to(cached.device) for index in drawn)

        def both_flipped(rows: Tensor) -> Tensor:
            return coalitions[k[rows]] ^ (i[rows, None] == features) ^ (j[rows, None] == features)

        changes = cached.values(len(k), both_flipped) - flipped[k, i] - flipped[k, j] + centres[k]
        weighted = changes * (signs[k, i] * signs[k, j] * shares)[:, None]
        sizes = cached.zeros(len(coalitions), cached.n)
        for own, other in ((i, j), (j, i)):
            sizes.index_put_((k, own), weighted.abs(), accumulate=True)
            if self.settings.pairs:
                self._book_pairs(own, other, weighted)
        return sizes, moved

    def _book_pairs(self, own: Tensor, other: Tensor, weighted: Tensor) -> None:
        parts = {"positive_pairs": weighted.clamp(min=0), "negative_pairs": weighted.clamp(max=0)}
        for name, part in parts.items():
            if name not in self.sums:
                self.sums[name] = self.cached.zeros(self.cached.n, self.cached.n)
            self.sums[name].index_put_((own, other), part, accumulate=True)


def variance_of_mean(samples: Tensor) -> Tensor:
    """Samples from neighbouring ranges of u differ by little but their noise."""
    return samples.diff(dim=0).square().mean(0) / (2 * len(samples))

"""The definitions, from the table of all 2^n coalitions."""

import math

import torch
from torch import Tensor

from ._estimator import Estimate, Estimator
from ._settings import Settings
from ._table import games_at_a_time, halves, set_sizes
from .runtime import CachedGame


class Exact(Estimator):
    name = "exact"

    def cost(self) -> tuple[int, int]:
        return 2**self.game.n_features, 0

    def evaluations(self, walks: int | None = None, *, noisy: bool = False) -> int:
        return self.cost()[0]

    def savings(self) -> list[str]:
        return ["sample with estimator='auto'"]

    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate:
        n, table = cached.n, cached.table()
        parts = table.split(games_at_a_time(n), dim=1)
        positive_pairs, negative_pairs = torch.cat(
            [_pairs(part.contiguous(), n) for part in parts], -1
        )
        solo = table[2 ** cached.arange(n)] - table[0]
        positive, negative = positive_pairs.sum(1), negative_pairs.sum(1)
        found = {
            "values": self.rule.apply(solo, positive, negative, self.goes_up(table[0], table[-1])),
            "std_error": torch.zeros_like(solo),
            "output": table[-1],
            "baseline_output": table[0],
            "solo": solo,
            "positive": positive,
            "negative": negative,
            "shapley": solo + positive + negative,
        }
        if self.settings.pairs:
            found |= {"positive_pairs": positive_pairs, "negative_pairs": negative_pairs}
        return Estimate(found, 0)


class ExactByClasses(Exact):
    """Shapley values of a game in which whole classes of coalitions share a value."""

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        return (
            "Classes show no pairs." if settings.needs_interactions else super().refusal(settings)
        )

    def obstacle(self) -> str | None:
        return None if self.game.n_classes else "the game has no classes of coalitions"

    def cost(self) -> tuple[int, int]:
        return self.game.n_classes or 0, 0

    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate:
        empty, full, shapley = self.game.shapley_by_classes()
        cached.evaluations += self.evaluations()
        values = shapley.reshape(cached.n_games, cached.n).T
        found = {"values": values, "shapley": values, "std_error": torch.zeros_like(values)}
        return Estimate(found | {"baseline_output": empty.flatten(), "output": full.flatten()}, 0)


def _pairs(table: Tensor, n: int) -> Tensor:
    """P_ij = Σ_T w(T) max(I_ij(T), 0), and N_ij with min: (2, n, n, G)."""
    weights, pairs = _weights(n, table), table.new_zeros(2, n, n, table.shape[1])
    for i in range(1, n):
        marginals = _difference(table, i)
        for j in range(i):
            interactions = _difference(marginals, j)
            pairs[0, i, j] = weights @ interactions.clamp(min=0)
            pairs[1, i, j] = weights @ interactions.clamp(max=0)
    return pairs + pairs.transpose(1, 2)


def _difference(table: Tensor, bit: int) -> Tensor:
    """f(T ∪ {bit}) − f(T), as a table over the other features."""
    without, with_ = halves(table, bit)
    return (with_ - without).flatten(0, 1)


def _weights(n: int, like: Tensor) -> Tensor:
    """w(T) = 1 / (n · C(n − 1, |T|)), for each subset T of n − 2 features."""
    sizes = set_sizes(n - 2, torch.int64, like.device)
    return like.new_tensor([1 / (n * math.comb(n - 1, size)) for size in range(n)])[sizes]

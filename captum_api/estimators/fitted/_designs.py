"""Which coalitions a fitted model sees. The start of each design is a good smaller design."""

import math
from itertools import combinations

import torch
from torch import Tensor

from ._kernels import odd_kernel, shapley_covariances

# The first pairs for Shapley values are each the best of a pool, under a typical kernel.
_MOST_CHOSEN, _POOL, _TYPICAL_RATE, _TYPICAL_LINEAR = 384, 4, 3.0, 3.0


def ladder(n: int, generator: torch.Generator) -> Tensor:
    """2n coalitions along one walk, and the n singletons.

    Row t holds the first t features, and row n + t the same with the next one in place of the
    last. So rows t − 1, t, n + t and t + 1 give an interaction.
    """
    ranks, steps = torch.randperm(n, generator=generator), torch.arange(n + 1)[:, None]
    skipping = (ranks < steps[1:-1] - 1) | (ranks == steps[1:-1])
    return torch.cat([ranks < steps, skipping, torch.eye(n, dtype=torch.bool)])


def for_interactions(start: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Distinct coalitions that begin with `start`. Small ones weigh more, as they do in API."""
    n = start.shape[1]
    layers = [(n, size, n + 1.0 - size) for size in range(n + 1)]
    return _distinct(torch.cat([start, _by_size(layers, n, count, generator)]))[:count]


def for_shapley(n: int, count: int, generator: torch.Generator) -> Tensor:
    """One coalition of each of `count` complementary pairs, with the full set first."""
    # The middle size holds both sides of a pair, so there the last feature stays out.
    layers = [(n, size, 1.0) for size in range(1, (n + 1) // 2)]
    layers += [(n - 1, n // 2, 0.5)] * (n % 2 == 0)
    chosen = min(count, _MOST_CHOSEN)
    drawn = _by_size(layers, n, max(count, _POOL * chosen), generator)
    drawn = torch.cat([drawn.new_ones(1, n), drawn])
    best = _most_telling(drawn[: _POOL * chosen], chosen)
    return _distinct(torch.cat([drawn[best], drawn]))[:count]


def _most_telling(pool: Tensor, count: int) -> list[int]:
    """The first row, then each time the one that lowers the Shapley values' variance most."""
    n, x = pool.shape[1], pool.double() - 0.5
    rates = torch.full((n,), _TYPICAL_RATE / n, dtype=torch.float64)
    slope = 2 * _TYPICAL_LINEAR / n
    kernel = (odd_kernel(x, rates) + 2 * slope * x @ x.T).numpy()
    told = (shapley_covariances(x, rates)[0] + slope * x).numpy()
    variances, factor, chosen = kernel.diagonal().copy(), kernel[:count] * 0, [0]
    for step in range(len(factor) - 1):
        row = chosen[-1]
        spread = math.sqrt(max(variances[row], 1e-12))
        factor[step] = (kernel[row] - factor[:step, row] @ factor[:step]) / spread
        told -= factor[step, :, None] * (told[row] / spread)
        variances -= factor[step] ** 2
        gains = (told * told).sum(1) / variances.clip(min=1e-12)
        gains[chosen] = -1
        # Symmetry makes ties, which rounding must not decide.
        chosen.append(int((gains >= gains.max() * (1 - 1e-6)).argmax()))
    return chosen


def _by_size(
    layers: list[tuple[int, int, float]], n: int, count: int, generator: torch.Generator
) -> Tensor:
    """Distinct coalitions from layers (features, size, weight), by weight while a layer lasts."""
    turns = []
    for features, size, weight in layers:
        places = torch.arange(min(math.comb(features, size), count), dtype=torch.float64)
        turns.append((places + torch.rand((), generator=generator)) / weight)
    last = torch.cat(turns).sort().values[:count][-1]
    drawn = [
        _of_size(features, size, int((turn <= last).sum()), n, generator)
        for (features, size, _), turn in zip(layers, turns, strict=True)
    ]
    order = torch.cat([turn[: len(rows)] for turn, rows in zip(turns, drawn, strict=True)])
    return torch.cat(drawn)[order.argsort(stable=True)]


def _of_size(features: int, size: int, count: int, n: int, generator: torch.Generator) -> Tensor:
    draws = 2 * count + 8
    if math.comb(features, size) <= 2 * draws:
        members = torch.tensor(list(combinations(range(features), size)), dtype=torch.int64)
        members = members[torch.randperm(len(members), generator=generator)]
    else:
        keys = torch.rand(draws, features, generator=generator, dtype=torch.float64)
        members = keys.argsort(1)[:, :size]
    rows = torch.zeros(len(members), n, dtype=torch.bool).scatter_(1, members, True)
    return _distinct(rows)[:count]


def _distinct(coalitions: Tensor) -> Tensor:
    """Without repeats, in the same order."""
    first: dict[bytes, int] = {}
    for index, row in enumerate(coalitions.numpy()):
        first.setdefault(row.tobytes(), index)
    return coalitions[list(first.values())]

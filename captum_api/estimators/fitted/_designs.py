"""Which coalitions a fitted model sees. The start of each design is a good smaller design."""

import math
from itertools import combinations

import torch
from torch import Tensor

from ._kernels import fixed_kernel

# The first pairs for Shapley values are each the best of a pool, under a typical kernel. Choosing
# more would take longer than the fit.
_MOST_CHOSEN, _POOL, _TYPICAL_RATE, _TYPICAL_LINEAR = 384, 4, 3.0, 3.0


def for_interactions(start: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Distinct coalitions that begin with `start`. Small ones weigh more, as they do in API."""
    n = start.shape[1]
    layers = [(n, size, n + 1.0 - size) for size in range(n + 1)]
    return distinct(torch.cat([start, _by_size(layers, n, count, generator)]))[:count]


def for_shapley(n: int, count: int, generator: torch.Generator) -> Tensor:
    """One coalition of each of `count` complementary pairs, with the full set first."""
    # The middle size holds both sides of a pair, so there the last feature stays out.
    layers = [(n, size, 1.0) for size in range(1, (n + 1) // 2)]
    layers += [(n - 1, n // 2, 0.5)] * (n % 2 == 0)
    chosen = min(count, _MOST_CHOSEN)
    drawn = _by_size(layers, n, max(count, _POOL * chosen), generator)
    drawn = torch.cat([drawn.new_ones(1, n), drawn])
    best = _most_telling(drawn[: _POOL * chosen], chosen)
    return distinct(torch.cat([drawn[best], drawn]))[:count]


def _most_telling(pool: Tensor, count: int) -> list[int]:
    """The first row, then each time the one that lowers the Shapley values' variance most."""
    kernel, told = (part.numpy() for part in fixed_kernel(pool, _TYPICAL_RATE, _TYPICAL_LINEAR))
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
    return distinct(rows)[:count]


def distinct(coalitions: Tensor) -> Tensor:
    """Without repeats, in the same order."""
    first: dict[bytes, int] = {}
    for index, row in enumerate(coalitions.numpy()):
        first.setdefault(row.tobytes(), index)
    return coalitions[list(first.values())]

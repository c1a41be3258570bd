"""Standard normal draws."""

from numbers import Integral

import torch
from torch import Tensor


def resolve_seed(seed: int | None) -> int:
    """The seed itself, or for `None` one from the global generator."""
    if seed is None:
        return int(torch.randint(2**62, ()))
    if not isinstance(seed, Integral):
        raise TypeError(f"`seed` must be an integer or None, but got {seed!r}.")
    return int(seed) % 2**64


def normal_quantiles(levels: Tensor) -> Tensor:
    return torch.special.ndtri(levels.double().clamp(1e-12, 1 - 1e-12))


def latin_normal(n_groups: int, size: int, generator: torch.Generator) -> Tensor:
    """Independent groups, end to end. Each has a draw in each of `size` equally likely slices."""
    order, offset = torch.rand(2, n_groups, size, generator=generator, dtype=torch.float64)
    return normal_quantiles((order.argsort() + offset) / size).flatten()


def even_normal(n_sets: int, size: int, dimensions: int, generator: torch.Generator) -> Tensor:
    """(n_sets, size, dimensions): evenly spread points, shifted at random for each set."""
    points = torch.quasirandom.SobolEngine(dimensions).draw(size).roll(1, dims=1)
    points[:, 0] = torch.arange(size) / size
    return normal_quantiles((points + torch.rand(n_sets, 1, dimensions, generator=generator)) % 1)

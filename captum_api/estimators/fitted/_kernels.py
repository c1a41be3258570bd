"""Kernels on coalitions x of entries ±½, and the Shapley values of games drawn from them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

_WAVES = 512


@dataclass(frozen=True)
class Bell:
    """k(x, y) = variance · exp(tilt · (x + y) − |(x − y) axes|²)."""

    variance: Tensor
    axes: Tensor
    tilt: Tensor

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        (u, left), (v, right) = self._place(x), self._place(y)
        rows = torch.cat([2 * u, left, torch.ones_like(left)], 1)
        return (rows @ torch.cat([v, torch.ones_like(right), right], 1).T).exp_()

    def _place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        u = x @ self.axes
        return u, (self.variance.log() / 2 + x @ self.tilt - u.square().sum(1))[:, None]

    def draw(self, count: int, generator: torch.Generator) -> "Waves":
        """Random functions with this covariance."""
        single = {"generator": generator, "dtype": torch.float32}
        directions = torch.randn(self.axes.shape[1], _WAVES, **single)  # type: ignore[call-overload]
        return Waves(
            2**0.5 * self.axes.float() @ directions,
            2 * torch.pi * torch.rand(_WAVES, generator=generator, dtype=torch.float32),
            torch.randn(_WAVES, count, generator=generator, dtype=torch.float32),
            (2 * self.variance / _WAVES).sqrt(),
            self.tilt,
        )


@dataclass(frozen=True)
class Waves:
    """Sums of random cosines, one for each column of `heights`."""

    frequencies: Tensor
    phases: Tensor
    heights: Tensor
    scale: Tensor
    tilt: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        sums = torch.addmm(self.phases, x.float(), self.frequencies).cos_() @ self.heights
        return self.scale * (x @ self.tilt).exp()[:, None] * sums


def odd_kernel(x: Tensor, rates: Tensor) -> Tensor:
    """The covariance of (f(x) − f(−x)) / √2, where that of f is exp(−Σ rate · (x − y)²)."""
    agreement, half = 2 * (x * rates) @ x.T, rates.sum() / 2
    return (agreement - half).exp() - (-agreement - half).exp()


def shapley_covariances(x: Tensor, rates: Tensor) -> tuple[Tensor, Tensor]:
    """Under `odd_kernel`, the covariance of each value with each row (m, n), and its variance.

    The values are those of the odd function that is observed, halved. It is a sum of independent
    parities of the odd sets U, and each gives 1 / |U| of itself to its members. The sums over U are
    integrals of products, since 1 / k = ∫ t^(k − 1) dt, and 1 / k² has −log t as a further factor.
    """
    t, weights = _quadrature()
    flips = ((1 - (-rates).exp()) / 2)[:, None]
    present, absent = 1 - flips + flips * t, 1 - flips - flips * t
    products = ((0.5 + x) @ present.log() + (0.5 - x) @ absent.log()).exp() * weights
    inside, outside = products @ (flips / present).T, products @ (flips / absent).T
    variances = (flips / present) @ (present.prod(0) * weights * -t.abs().log())
    return torch.where(x > 0, inside, -outside), variances


@cache
def _quadrature() -> tuple[Tensor, Tensor]:
    """Nodes and weights on (−1, 1). They crowd around 0, where the logarithm needs them."""
    nodes, weights = np.polynomial.legendre.leggauss(48)
    u = (nodes + 1) / 2
    t, weights = u**3, 1.5 * u**2 * weights
    return torch.from_numpy(np.append(t, -t)), torch.from_numpy(np.append(weights, weights))

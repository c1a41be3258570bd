"""Kernels on coalitions x of entries ±½, and the Shapley values of games drawn from them."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# A random function is a sum of this many cosines, which misses its covariance by 1 / √512, or 4%.
_WAVES = 512


class GaussianKernel(NamedTuple):
    """k(x, y) = variance · exp(tilt · mean(x + y) − |(x − y) axes|²)."""

    variance: float
    axes: Tensor
    tilt: Tensor | float = 0

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        (u, left), (v, right) = self._place(x), self._place(y)
        rows = torch.cat([2 * u, left, torch.ones_like(left)], 1)
        return (rows @ torch.cat([v, torch.ones_like(right), right], 1).T).exp_()

    def _place(self, x: Tensor) -> tuple[Tensor, Tensor]:
        u = x @ self.axes
        return u, self._log_height(x) - u.square().sum(1, keepdim=True)

    def _log_height(self, x: Tensor) -> Tensor:
        return math.log(self.variance) / 2 + self.tilt * x.mean(1, keepdim=True)

    def draw(self, count: int, generator: torch.Generator) -> Callable[[Tensor], Tensor]:
        """Random functions with this covariance: (K, n) to (K, count)."""
        rows = self.axes.shape[1]
        normal = torch.randn(rows + count, _WAVES, generator=generator, dtype=torch.float32)
        frequencies, heights = 2**0.5 * self.axes.float() @ normal[:rows], normal[rows:].T
        phases = 2 * torch.pi * torch.rand(_WAVES, generator=generator, dtype=torch.float32)

        def functions(x: Tensor) -> Tensor:
            sums = torch.addmm(phases, x.float(), frequencies).cos_() @ heights
            return (2 / _WAVES) ** 0.5 * self._log_height(x).exp() * sums

        return functions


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


def fixed_kernel(coalitions: Tensor, rate: float, linear: float) -> tuple[Tensor, Tensor]:
    """The odd kernel with one rate for all, plus a linear one, and its `shapley_covariances`."""
    n, x = coalitions.shape[1], coalitions.double() - 0.5
    rates, slope = x.new_full((n,), rate / n), 2 * linear / n
    return odd_kernel(x, rates) + 2 * slope * x @ x.T, shapley_covariances(x, rates)[0] + slope * x


@cache
def _quadrature() -> tuple[Tensor, Tensor]:
    """Nodes and weights on (−1, 1). They crowd around 0, where the logarithm needs them."""
    nodes, weights = np.polynomial.legendre.leggauss(48)
    u = (nodes + 1) / 2
    t, weights = u**3, 1.5 * u**2 * weights
    return torch.from_numpy(np.append(t, -t)), torch.from_numpy(np.append(weights, weights))

"""Gaussian processes for one game: a plane, plus a rough and a smooth kernel that are fitted to it.

Every parameter is in units of its prior's standard deviation, so 0 is a typical game.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from ._kernels import GaussianKernel, odd_kernel, shapley_covariances

# The kernels are fitted to a part of the design, in a fixed number of steps, to bound the time.
_MOST_STUDIED, _STEPS, _STEP_SIZE = 768, 10, 0.5
# In a typical game: how fast each kernel falls from a coalition to its complement, and the smooth
# one's variance. That of the rough one, and of the plane's coefficients, is 1.
_ROUGH_RATE, _SMOOTH_RATE, _SMOOTH_VARIANCE = 4.0, 0.3, 2.0
# The standard deviation of a rate's logarithm. Then the length of the smooth kernel's own axis and
# how far it turns, and how far the warp bends for each unit of the game's curvature, and at most.
_RATE_SPREAD, _AXIS, _TURN, _BEND, _MOST_BEND = 0.7, 0.5, 0.5, 1.2, 0.4
# A feature with no slope of its own is taken to interact as one with this share of the mean slope.
_LEAST_SIZE = 0.5
# The warp's pieces crowd at the ends, where a model saturates.
_KNOTS = (0, 0.015, 0.05, 0.12, 0.25, 0.5, 0.75, 0.88, 0.95, 0.985, 1)
_JITTER = 1e-6  # It keeps a covariance positive in spite of rounding.
_BLOCK = 128  # So many rows of a kernel stay in the processor's cache.


class Plane:
    """Least squares on the columns of `terms`."""

    def __init__(self, terms: Tensor) -> None:
        self.terms, self.solver = terms, torch.linalg.pinv(terms)
        self.freedom = max(len(terms) - terms.shape[1], 1)

    def residuals(self, y: Tensor) -> Tensor:
        return y - self.terms @ (self.solver @ y)


class GaussianProcess(ABC):
    """It is fitted to values y of about unit range.

    Attributes:
        x: The coalitions, with entries ±½.
        linear: The coefficients of the plane. The kernels describe what it leaves.
        amplitude: The factor of the kernels.
        factor: The Cholesky factor of the design's covariance, without that factor.
    """

    def __init__(self, coalitions: Tensor, y: Tensor, generator: torch.Generator) -> None:
        self.x, self.n = coalitions.double() - 0.5, coalitions.shape[1]
        plane, scale = Plane(self.terms(self.x)), y.std().clamp(min=_JITTER)
        self.slopes = (plane.solver @ y)[: self.n] / scale
        sizes = (
            self.slopes.abs() / self.slopes.abs().mean().clamp(min=_JITTER) + _LEAST_SIZE
        ).log()
        self.log_sizes = sizes - sizes.mean()
        self.curvature = plane.residuals(y).norm() / plane.freedom**0.5 / scale
        rows = torch.randperm(len(y), generator=generator)[:_MOST_STUDIED]
        self.set(self._tune(self.x[rows], y[rows]))
        warped = self.warp(y)[0]
        latent, self.linear = plane.residuals(warped), plane.solver @ warped
        covariance = self.covariance(self.x)
        covariance.diagonal().add_(_JITTER)
        self.factor = torch.linalg.cholesky(covariance)
        self.weights = self.solve(latent[:, None])
        self.amplitude = latent @ self.weights[:, 0] / plane.freedom

    @staticmethod
    @abstractmethod
    def terms(x: Tensor) -> Tensor:
        """The columns of the plane, with the features first."""

    @property
    @abstractmethod
    def n_parameters(self) -> int: ...

    @abstractmethod
    def set(self, parameters: Tensor) -> None: ...

    @abstractmethod
    def covariance(self, x: Tensor) -> Tensor: ...

    def warp(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The values on the scale on which they are Gaussian, and the slope of that change."""
        return y, torch.ones_like(y)

    def rates(self, parameters: Tensor) -> Tensor:
        """Each feature's rate in the rough and in the smooth kernel, from 2 + n parameters."""
        typical = parameters.new_tensor([[_ROUGH_RATE], [_SMOOTH_RATE]]) / self.n
        logarithms = _RATE_SPREAD * (parameters[:2, None] + parameters[2:]) + self.log_sizes
        return (typical * logarithms.exp()).clamp(max=8)  # By then a flip leaves no correlation.

    def solve(self, right: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(self.factor, right, upper=False)
        return torch.linalg.solve_triangular(self.factor.T, half, upper=True)

    def left_out(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """How it predicts each group of rows (K, b) from the others, with the kernels as they are.

        These are the misses (K, b), and the Cholesky factors of their covariance (K, b, b).
        """
        units = (torch.arange(len(self.x))[:, None] == groups.flatten()).double()
        half = torch.linalg.solve_triangular(self.factor, units, upper=False)
        blocks = half.T.unflatten(0, groups.shape)
        covariance = torch.linalg.inv(blocks @ blocks.mT)
        misses = (covariance @ self.weights[groups])[..., 0]
        return misses, self.amplitude.sqrt() * torch.linalg.cholesky(covariance)

    def _tune(self, x: Tensor, y: Tensor) -> Tensor:
        """Adam's steps to the most probable parameters. Unlike a line search, they are stable.

        `torch.optim` would import the compiler, which adds 2 s to a first call. The memories are
        short, as the steps are few, and the 0.1 lets a parameter rest that the data say nothing of.
        """
        with torch.inference_mode(False), torch.enable_grad():
            x, y = x.clone(), y.clone()
            plane = Plane(self.terms(x))
            parameters, mean, square = x.new_zeros(3, self.n_parameters)
            for step in range(1, _STEPS + 1):
                slope = self._slope(parameters.clone().requires_grad_(), x, y, plane)
                mean, square = mean.lerp(slope, 0.3), square.lerp(slope.square(), 0.1)
                size = (square / (1 - 0.9**step)).sqrt() + 0.1
                rate = _STEP_SIZE * min(1, 2 - 2 * (step - 1) / _STEPS)
                parameters = parameters - rate * mean / (1 - 0.7**step) / size
        return parameters

    def _slope(self, parameters: Tensor, x: Tensor, y: Tensor, plane: Plane) -> Tensor:
        """That of −log posterior, with the amplitude at its best."""
        self.set(parameters)
        warped, stretch = self.warp(y)
        latent, covariance = plane.residuals(warped), self.covariance(x)
        with torch.no_grad():
            factor = torch.linalg.cholesky(covariance + _JITTER * torch.eye(len(x)))
            precision = torch.cholesky_inverse(factor)
            weights = precision @ latent
            amplitude = (latent @ weights / plane.freedom).clamp(min=1e-30)
            pull = torch.addr(precision, weights, weights / amplitude, alpha=-1) / 2
        loss = (covariance * pull).sum() + weights @ latent / amplitude
        loss = loss - plane.freedom * stretch.log().mean() + parameters.square().sum() / 2
        return torch.autograd.grad(loss, parameters)[0]


class OddPartProcess(GaussianProcess):
    """A model of v(S) − v(complement of S), which is all that Shapley values depend on."""

    @staticmethod
    def terms(x: Tensor) -> Tensor:
        return 2 * x

    @property
    def n_parameters(self) -> int:
        return 2 + self.n

    def set(self, parameters: Tensor) -> None:
        self.parts = list(zip((1, _SMOOTH_VARIANCE), self.rates(parameters), strict=True))

    def covariance(self, x: Tensor) -> Tensor:
        return sum((v * odd_kernel(x, rates) for v, rates in self.parts), 4 * x @ x.T)

    def shapley(self) -> tuple[Tensor, Tensor, Tensor]:
        """The posterior means and variances, and each row's influence on the means (m, n)."""
        told, prior = 2 * self.x, torch.ones_like(self.linear)
        for variance, rates in self.parts:
            covariances, variances = shapley_covariances(self.x, rates)
            told, prior = told + variance * covariances, prior + variance * variances
        influences = self.solve(told)
        left = (prior - (told * influences).sum(0)).clamp(min=0)
        return self.linear + told.T @ self.weights[:, 0], self.amplitude * left, influences


class WarpedProcess(GaussianProcess):
    """A model of the whole game, with its values between 0 and 1.

    Models saturate, and so are not equally rough everywhere. Three things follow that: a warp of
    the values, a tilt of the rough kernel's amplitude with the coalition's size, and one more axis
    for the smooth kernel, which starts as the plane's own direction.
    """

    @staticmethod
    def terms(x: Tensor) -> Tensor:
        return torch.cat([x, torch.ones_like(x[:, :1])], 1)

    @property
    def n_parameters(self) -> int:
        return 4 + 2 * self.n + len(_KNOTS) - 1

    def set(self, parameters: Tensor) -> None:
        n = self.n
        rates, (length, tilt), turns, bends = parameters.split([2 + n, 2, n, len(_KNOTS) - 1])
        rough, smooth = self.rates(rates).sqrt().diag_embed()
        axis = _AXIS * (self.slopes + _TURN * turns / n**0.5) * (_TURN * length).exp()
        smooth = torch.cat([smooth, axis[:, None]], 1)
        self.kernels = GaussianKernel(1, rough, tilt), GaussianKernel(_SMOOTH_VARIANCE, smooth)
        self.knots = parameters.new_tensor(_KNOTS)
        # A game that is nearly additive must not be bent into one that is not.
        slopes = ((_BEND * self.curvature).clamp(max=_MOST_BEND) * bends.cumsum(0)).exp()
        heights = (slopes * self.knots.diff()).cumsum(0)
        self.heights = torch.cat([self.knots[:1], heights / heights[-1]])

    def warp(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return _broken_line(y, self.knots, self.heights)

    def unwarp(self, warped: Tensor) -> Tensor:
        return _broken_line(warped, self.heights, self.knots)[0]

    def kernel(self, x: Tensor, y: Tensor) -> Tensor:
        rough, smooth = self.kernels
        return torch.addmm(rough(x, y) + smooth(x, y), self.terms(x), self.terms(y).T)

    def covariance(self, x: Tensor) -> Tensor:
        return torch.cat([self.kernel(block, x) for block in x.split(_MOST_STUDIED)])

    def draw(
        self, pairs: int, roughness: float, generator: torch.Generator
    ) -> Callable[[Tensor], Tensor]:
        """Games from the posterior, in pairs on either side of its mean: (K, n) to (K, 2 · pairs).

        Each is the mean, plus a game from the prior less what the design would tell of that game.
        `roughness` scales that second part.
        """
        rough, smooth = (kernel.draw(pairs, generator) for kernel in self.kernels)
        planes = torch.randn(self.n + 1, pairs, generator=generator, dtype=torch.float64)

        def prior(x: Tensor) -> Tensor:
            return self.amplitude.sqrt() * (self.terms(x) @ planes + rough(x) + smooth(x))

        weights = torch.cat([self.weights, self.solve(prior(self.x))], 1)

        def latent(x: Tensor) -> Tensor:
            told = self.kernel(x := x.double() - 0.5, self.x) @ weights
            mean = (self.terms(x) @ self.linear + told[:, 0])[:, None]
            unknown = roughness * (prior(x) - told[:, 1:])
            return torch.cat([mean + unknown, mean - unknown], 1)

        return lambda x: self.unwarp(torch.cat([latent(part) for part in x.split(_BLOCK)]))


def _broken_line(at: Tensor, knots: Tensor, heights: Tensor) -> tuple[Tensor, Tensor]:
    """Its values and slopes. Its first and last pieces go on for ever."""
    piece = torch.bucketize(at, knots[1:-1].detach())
    slopes = (heights.diff() / knots.diff())[piece]
    return heights[piece] + slopes * (at - knots[piece]), slopes

"""Gaussian processes for one game: a plane, plus interactions with a kernel fitted to the game.

Every parameter is in units of its prior's standard deviation, so 0 is a typical game.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from ._kernels import Bell, odd_kernel, shapley_covariances

# The kernel is fitted to a part of the design, in a fixed number of steps.
_MOST_STUDIED, _STEPS, _RATE = 768, 10, 0.5
# The variance of the plane's coefficients beside that of the rough part.
_PLANE = 1.0
_JITTER, _BLOCK = 1e-6, 128
_KNOTS = (0, 0.015, 0.05, 0.12, 0.25, 0.5, 0.75, 0.88, 0.95, 0.985, 1)


class Plane:
    """The additive game closest to the values y at the rows of `terms`."""

    def __init__(self, terms: Tensor, y: Tensor) -> None:
        self.terms, self.solver = terms, torch.linalg.pinv(terms)
        self.coefficients = self.solver @ y
        self.freedom = max(len(y) - terms.shape[1], 1)
        self.misfit = self.residuals(y).square().sum() / self.freedom

    def residuals(self, y: Tensor) -> Tensor:
        return y - self.terms @ (self.solver @ y)


class Process(ABC):
    """It is fitted to values y of about unit range, with a known variance of their noise.

    Attributes:
        latent: The values that the kernel describes, less their `plane`.
        amplitude: The factor of the kernel.
        factor: The Cholesky factor of the design's covariance, without that factor.
    """

    def __init__(self, x: Tensor, y: Tensor, noise: float, generator: torch.Generator) -> None:
        self.x, self.n, self.noise = x, x.shape[1], noise
        self.plane = Plane(self.terms(x), y)
        self.slopes = self.plane.coefficients[: self.n] / y.std()
        sizes = (self.slopes.abs() / self.slopes.abs().mean().clamp(min=1e-9) + 0.5).log()
        self.log_sizes = sizes - sizes.mean()
        self.amplitude, self.bend = self.plane.misfit, self.plane.misfit.sqrt() / y.std()
        rows = torch.randperm(len(x), generator=generator)[:_MOST_STUDIED]
        self.set(self._tune(x[rows], y[rows]))
        warped, stretch = self.warp(y)
        self.latent, self.linear = self.plane.residuals(warped), self.plane.solver @ warped
        covariance = self.covariance(x)
        covariance.diagonal().add_(self._nugget(stretch))
        self.factor = torch.linalg.cholesky(covariance)
        self.weights = self.solve(self.latent[:, None])
        self.amplitude = self.latent @ self.weights[:, 0] / self.plane.freedom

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

    def rates(self, shared: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """How fast each feature makes the rough and the smooth part of the kernel fall."""
        relevance = (0.7 * own + self.log_sizes).exp() / self.n
        rough, smooth = (0.7 * shared).exp()
        return (4 * rough * relevance).clamp(max=8), (0.3 * smooth * relevance).clamp(max=8)

    def solve(self, right: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(self.factor, right, upper=False)
        return torch.linalg.solve_triangular(self.factor.T, half, upper=True)

    def _nugget(self, stretch: Tensor) -> Tensor:
        return _JITTER + self.noise * stretch.square() / self.amplitude.clamp(min=1e-30)

    def _tune(self, x: Tensor, y: Tensor) -> Tensor:
        """Adam's steps to the most probable parameters. Unlike a line search, they are stable."""
        with torch.inference_mode(False), torch.enable_grad():
            x, y = x.clone(), y.clone()
            plane = Plane(self.terms(x), y)
            parameters, mean, square = x.new_zeros(3, self.n_parameters)
            for step in range(1, _STEPS + 1):
                slope = self._slope(parameters.clone().requires_grad_(), x, y, plane)
                mean, square = mean.lerp(slope, 0.3), square.lerp(slope.square(), 0.1)
                size = (square / (1 - 0.9**step)).sqrt() + 0.1
                rate = _RATE * min(1, 2 - 2 * (step - 1) / _STEPS)
                parameters = parameters - rate * mean / (1 - 0.7**step) / size
        return parameters

    def _slope(self, parameters: Tensor, x: Tensor, y: Tensor, plane: Plane) -> Tensor:
        """That of −log posterior, with the amplitude at its best."""
        self.set(parameters)
        warped, stretch = self.warp(y)
        latent, covariance = plane.residuals(warped), self.covariance(x)
        covariance = covariance + self._nugget(stretch).diag()
        with torch.no_grad():
            precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
            weights = precision @ latent
            self.amplitude = (latent @ weights / plane.freedom).clamp(min=1e-30)
            pull = torch.addr(precision, weights, weights / self.amplitude, alpha=-1) / 2
        loss = (covariance * pull).sum() + weights @ latent / self.amplitude
        loss = loss - plane.freedom * stretch.log().mean() + parameters.square().sum() / 2
        return torch.autograd.grad(loss, parameters)[0]


class OddProcess(Process):
    """A model of v(S) − v(complement of S), which is all that Shapley values depend on."""

    @staticmethod
    def terms(x: Tensor) -> Tensor:
        return 2 * x

    @property
    def n_parameters(self) -> int:
        return 3 + self.n

    def set(self, parameters: Tensor) -> None:
        rough, smooth = self.rates(parameters[:2], parameters[3:])
        self.parts = (1.0, rough), (2 * (1.5 * parameters[2]).exp(), smooth)

    def covariance(self, x: Tensor) -> Tensor:
        return sum((v * odd_kernel(x, rates) for v, rates in self.parts), 4 * _PLANE * x @ x.T)

    def shapley(self) -> tuple[Tensor, Tensor]:
        """The posterior means and variances."""
        told, prior = 2 * _PLANE * self.x, torch.full_like(self.linear, _PLANE)
        for variance, rates in self.parts:
            covariances, variances = shapley_covariances(self.x, rates)
            told, prior = told + variance * covariances, prior + variance * variances
        left = prior - (told * self.solve(told)).sum(0)
        return self.linear + told.T @ self.weights[:, 0], self.amplitude * left.clamp(min=0)


class WholeProcess(Process):
    """A model of the whole game, with its values between 0 and 1.

    Models saturate, and so are not equally rough everywhere. Three things follow that: a warp of
    the values, a tilt of the rough part's amplitude, and one more axis for the smooth part, which
    starts as the plane's own direction.
    """

    @staticmethod
    def terms(x: Tensor) -> Tensor:
        return torch.cat([x, torch.ones_like(x[:, :1])], 1)

    @property
    def n_parameters(self) -> int:
        return 5 + 3 * self.n + len(_KNOTS) - 1

    def set(self, parameters: Tensor) -> None:
        n = self.n
        rates, shared, own, tilts, turns, bends = parameters.split([2, 3, n, n, n, len(_KNOTS) - 1])
        rough, smooth = self.rates(rates, own)
        tilt = 0.15 * min(1, (12 / n) ** 0.5) * tilts + shared[0] / n
        axis = (self.slopes + 0.5 * turns / n**0.5) * 0.5 * (0.5 * shared[1]).exp()
        axes = torch.cat([smooth.sqrt().diag(), axis[:, None]], 1)
        self.bells = (
            Bell(tilt.new_ones(()), rough.sqrt().diag(), tilt),
            Bell(2 * (1.5 * shared[2]).exp(), axes, torch.zeros_like(tilt)),
        )
        self.knots = parameters.new_tensor(_KNOTS)
        # A game that is nearly additive must not be bent into one that is not.
        slopes = ((1.2 * self.bend).clamp(max=0.4) * bends.cumsum(0)).exp()
        heights = (slopes * self.knots.diff()).cumsum(0)
        self.heights = torch.cat([self.knots[:1], heights / heights[-1]])

    def warp(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return _broken_line(y, self.knots, self.heights)

    def kernel(self, x: Tensor, y: Tensor) -> Tensor:
        rough, smooth = self.bells
        return torch.addmm(rough(x, y) + smooth(x, y), self.terms(x), self.terms(y).T, alpha=_PLANE)

    def covariance(self, x: Tensor) -> Tensor:
        return torch.cat([self.kernel(block, x) for block in x.split(_MOST_STUDIED)])

    def draw(
        self, pairs: int, roughness: float, generator: torch.Generator
    ) -> Callable[[Tensor], Tensor]:
        """Games from the posterior, in pairs on either side of its mean: (K, n) to (K, 2 · pairs).

        Each is the mean, plus a game from the prior less what the design would tell of that game.
        `roughness` scales that second part.
        """
        waves = [bell.draw(pairs, generator) for bell in self.bells]
        normal = torch.randn(
            self.n + 1 + len(self.x), pairs, generator=generator, dtype=torch.float64
        )
        planes, noise = normal[: self.n + 1] * _PLANE**0.5, normal[self.n + 1 :]

        def prior(x: Tensor) -> Tensor:
            return self.amplitude.sqrt() * (self.terms(x) @ planes + waves[0](x) + waves[1](x))

        weights = torch.cat([self.weights, self.solve(prior(self.x) + self.noise**0.5 * noise)], 1)

        def latent(x: Tensor) -> Tensor:
            told = self.kernel(x, self.x) @ weights
            mean = (self.terms(x) @ self.linear + told[:, 0])[:, None]
            unknown = roughness * (prior(x) - told[:, 1:])
            return torch.cat([mean + unknown, mean - unknown], 1)

        def games(x: Tensor) -> Tensor:
            found = torch.cat([latent(block) for block in x.split(_BLOCK)])
            return _broken_line(found, self.heights, self.knots)[0]

        return games


def _broken_line(at: Tensor, knots: Tensor, heights: Tensor) -> tuple[Tensor, Tensor]:
    """Its values and slopes. Its first and last pieces go on for ever."""
    piece = torch.bucketize(at, knots[1:-1].detach())
    slopes = (heights.diff() / knots.diff())[piece]
    return heights[piece] + slopes * (at - knots[piece]), slopes

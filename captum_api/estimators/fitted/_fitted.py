"""What the estimators share that read their values from a model fitted to the game."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from .._estimator import Estimator, Parts
from .._exact import Exact
from .._sampling import error_share, warn_of_missed_tolerance
from .._settings import Settings
from ..runtime import CachedGame
from ..walks import Difference
from ._process import Plane

# A fit takes memory in the square of its coalitions, and time in the cube.
LARGEST_FIT = 4096
# Each example and output has a fit of its own, so with many the fits take longer than the model.
_MOST_GAMES = 16
# Beside the walks that follow it, a fit counts for this many times its evaluations.
_WORTH = 4
_FIRST_STAGE, _FEWEST_WALKS_AFTER = 4, 4
# A noisy game is evaluated twice at up to this many coalitions, out of the same budget.
_MOST_REPEATS = 64


@dataclass(frozen=True)
class Noise:
    """Its standard deviation in one game's values, and how many repeats that rests on."""

    size: float
    repeats: int

    def explains(self, plane: Plane, unit: float) -> bool:
        """Whether an F test finds nothing but this noise around the plane."""
        from scipy.special import fdtri

        most = fdtri(plane.freedom, self.repeats, 0.999) * (self.size / unit) ** 2
        return bool(plane.misfit <= most)


class Fitted(Estimator):
    """Spends the evaluations of `n_samples` walks on one fit, and what it cannot hold on walks."""

    least_fitted_walks: ClassVar[int]
    most_features: ClassVar[int]

    @abstractmethod
    def design(self, count: int) -> Tensor | None:
        """The coalitions on the CPU, or None if the game turns out not to suit a fit."""

    @abstractmethod
    def solve(self, coalitions: Tensor, values: Tensor, noise: Noise, walks: int) -> Parts:
        """The results of one game, on the CPU and without the last dimension."""

    @classmethod
    def cost(cls, n: int, settings: Settings) -> tuple[int, int]:
        return Difference.cost(n, settings)

    def evaluations(self, walks: int, *, noisy: bool) -> int:
        # Only the walks that follow the fit would evaluate their shared coalitions again.
        return super().evaluations(walks, noisy=noisy and walks > self._fitted_walks())

    def volunteers(self) -> bool:
        return False

    def in_place_of_walks(self) -> Estimator | None:
        settings = self.settings
        is_plain = settings.sampler == "latin" and not self.game.noisy
        is_few = math.prod(self.game.shape) <= _MOST_GAMES
        return self if is_plain and is_few and self._can_fit() else None

    def when_named(self) -> Estimator:
        budget = self.evaluations(self.settings.n_samples, noisy=False)
        if 2**self.game.n_features <= budget and self.game.n_features <= self.most_features:
            exact = Exact(self.game, self.settings)
            return exact if exact.suits() or not self._can_fit() else self
        return self if self._can_fit() else Difference(self.game, self.settings)

    def _can_fit(self) -> bool:
        return (
            2 < self.game.n_features <= self.most_features
            and self._fitted_walks() >= self.least_fitted_walks
            and self.game.holds_every_feature
        )

    def _fitted_walks(self) -> int:
        n = self.game.n_features
        once, per_walk = self.cost(n, self.settings)
        return min(self.settings.n_samples, -((once - min(LARGEST_FIT, 2**n)) // max(per_walk, 1)))

    def run(self, cached: CachedGame, generator: torch.Generator) -> tuple[Parts, int]:
        self.cached, self.generator = cached, generator
        most, tolerance = self._fitted_walks(), self.settings.tolerance
        with torch.device("cpu"):
            coalitions = self.design(self.evaluations(most, noisy=False))
        if coalitions is None:
            self.name = Difference.name
            return Difference(self.game, self.settings).run(cached, generator)
        walks = min(_FIRST_STAGE, most) if tolerance else most
        while True:
            parts = self._fit(coalitions[: self.evaluations(walks, noisy=False)], walks)
            share = error_share(parts["std_error"], parts["values"], self.game.shape[0])
            if tolerance and share <= tolerance:
                return parts, walks
            if walks == most:
                break
            walks = min(2 * walks, most)
        if (left := self.settings.n_samples - walks) >= _FEWEST_WALKS_AFTER:
            rest = Difference(self.game, replace(self.settings, n_samples=left))
            more, walked = rest.run(cached, generator)
            return _blend(parts, more, walked / (walked + _WORTH * walks)), walks + walked
        if tolerance:
            warn_of_missed_tolerance(tolerance, walks, share)
        return parts, walks

    def evaluate(self, coalitions: Tensor) -> Tensor:
        """v, of shape (K, G), on the CPU and in float64."""
        rows = coalitions.to(self.cached.device)
        with torch.device(self.cached.device):
            return self.cached.values(len(rows), lambda index: rows[index]).cpu().double()

    def rounding(self, values: Tensor) -> Tensor:
        """The size of each game's rounding errors, (G,)."""
        epsilon = max(torch.finfo(kind).eps for kind in (self.game.output_dtype, self.cached.dtype))
        return values.abs().amax(0) * (2**-8 if self.game.half_precision else 2 * epsilon)

    def _fit(self, coalitions: Tensor, walks: int) -> Parts:
        repeats = min(len(coalitions) // 8 * 2, _MOST_REPEATS) if self.game.noisy else 0
        values = self.evaluate(coalitions := coalitions[: len(coalitions) - repeats])
        sizes = self.rounding(values)
        if repeats:
            again = self.evaluate(coalitions[-repeats:]) - values[-repeats:]
            sizes = sizes.maximum(again.norm(dim=0) / (2 * repeats) ** 0.5)
        # Every game starts from the same state, so that its result is that of explaining it alone.
        state, results = self.generator.get_state(), []
        with torch.device("cpu"), torch.autocast("cpu", enabled=False):
            for game, size in zip(values.T, sizes.tolist(), strict=True):
                self.generator.set_state(state)
                results.append(self.solve(coalitions, game, Noise(size, repeats or 1000), walks))
        self.generator.set_state(state)
        return {
            name: torch.stack([result[name] for result in results], -1)
            .to(self.cached.dtype)
            .to(self.cached.device)
            for name in results[0]
        }


def _blend(fitted: Parts, walked: Parts, share: float) -> Parts:
    parts = {name: part.lerp(walked[name], share) for name, part in fitted.items()}
    error = ((1 - share) * fitted["std_error"]).hypot(share * walked["std_error"])
    return parts | {"std_error": error}

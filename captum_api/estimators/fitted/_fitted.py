"""What the estimators share that read their values from a model fitted to the game."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from .._estimator import Estimate, Estimator, Parts
from .._sampling import error_share, warn_of_missed_tolerance
from ..runtime import CachedGame
from ..walks import Difference
from ._process import Plane

# A fit takes memory in the square of its coalitions, and time in the cube.
LARGEST_FIT = 4096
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

    fit = "own"
    most_features: ClassVar[int]

    @abstractmethod
    def design(self, count: int) -> Tensor:
        """The coalitions on the CPU. It raises `Unfit` if the game turns out not to suit."""

    @abstractmethod
    def solve(self, coalitions: Tensor, values: Tensor, noise: Noise, walks: int) -> Parts:
        """The results of one game, on the CPU and without the last dimension."""

    def cost(self) -> tuple[int, int]:
        return Difference(self.game, self.settings).cost()

    def evaluations(self, walks: int | None = None, *, noisy: bool = False) -> int:
        # Only the walks that follow the fit would evaluate their shared coalitions again.
        return super().evaluations(walks, noisy=noisy and self.walks > self._fitted_walks())

    def obstacle(self) -> str | None:
        return fit_obstacle(self, self._fitted_walks(), self.most_features)

    def _fitted_walks(self) -> int:
        n = self.game.n_features
        once, per_walk = self.cost()
        return min(self.walks, -((once - min(LARGEST_FIT, 2**n)) // max(per_walk, 1)))

    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate:
        self.cached, self.generator = cached, generator
        most, tolerance = self._fitted_walks(), self.settings.tolerance
        with torch.device("cpu"):
            coalitions = self.design(self.evaluations(most))
        walks = min(_FIRST_STAGE, most) if tolerance else most
        while True:
            parts = self._fit(coalitions[: self.evaluations(walks)], walks)
            freedom = min(len(coalitions), self.evaluations(walks)) // 2
            share = error_share(parts["std_error"], parts["values"], self.game.shape[0])
            if tolerance and share <= tolerance:
                return Estimate(parts, walks, freedom)
            if walks == most:
                break
            walks = min(2 * walks, most)
        if (left := self.walks - walks) >= _FEWEST_WALKS_AFTER:
            rest = Difference(self.game, replace(self.settings, n_samples=left))
            more, walked, *_ = rest.run(cached, generator)
            blend = _blend(parts, more, walked / (walked + _WORTH * walks))
            return Estimate(blend, walks + walked, freedom)
        if tolerance:
            warn_of_missed_tolerance(tolerance, walks, share)
        return Estimate(parts, walks, freedom)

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


def fit_obstacle(estimator: Estimator, walks: int, most_features: int) -> str | None:
    if not 2 < estimator.game.n_features <= most_features:
        return f"{estimator.name} takes from 3 to {most_features} features"
    if walks < estimator.least_walks:
        return f"{estimator.name} needs the evaluations of at least {estimator.least_walks} walks"
    if not estimator.game.holds_every_feature:
        return f"{estimator.name} needs every id of feature_mask in every example"
    return None


def _blend(fitted: Parts, walked: Parts, share: float) -> Parts:
    parts = {name: part.lerp(walked[name], share) for name, part in fitted.items()}
    error = ((1 - share) * fitted["std_error"]).hypot(share * walked["std_error"])
    return parts | {"std_error": error}

"""What the estimators share that read their values from a Gaussian process fitted to the game."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from .._errors import allow_for_unseen_step
from .._estimator import Estimate, Estimator, Parts
from .._sampling import error_share, unit_of, warn_of_missed_tolerance
from ..runtime import CachedGame
from ..walks import Difference

# A fit takes memory in the square of its coalitions, and time in the cube.
LARGEST_FIT = 4096
# Fewer walks have no margin. So many start a tolerance's stages, or may follow the largest fit.
_FEW_WALKS = 4


class ProcessEstimator(Estimator):
    """Spends the evaluations of `n_samples` walks on one fit, and what it cannot hold on walks."""

    name, fit = "posterior", "own"
    most_features: ClassVar[int]

    @abstractmethod
    def design(self, count: int) -> Tensor:
        """The coalitions on the CPU. It raises `Unfit` if the game turns out not to suit."""

    @abstractmethod
    def solve(self, coalitions: Tensor, values: Tensor, walks: int, game: int) -> Parts:
        """The results of the game at this index, on the CPU and without the last dimension."""

    def cost(self) -> tuple[int, int]:
        return Difference(self.game, self.settings).cost()

    def obstacle(self) -> str | None:
        return fit_obstacle(self, self._fitted_walks(), self.most_features)

    def _fitted_walks(self) -> int:
        once, per_walk = self.cost()
        room = min(LARGEST_FIT, 2**self.game.n_features) - once
        return min(self.walks, -(-room // max(per_walk, 1)))

    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate:
        self.cached, self.generator = cached, generator
        most, tolerance = self._fitted_walks(), self.settings.tolerance
        with torch.device("cpu"):
            coalitions = self.design(self.evaluations(most))
        walks = min(_FEW_WALKS, most) if tolerance else most
        values = cached.zeros(0).cpu()
        while True:
            seen = coalitions[: self.evaluations(walks)]
            values = torch.cat([values, self.evaluate(seen[len(values) :])])
            parts, freedom = self._fit(seen, values, walks), len(seen) // 2
            share = error_share(parts["std_error"], parts["values"], self.game.shape[0])
            if tolerance and share <= tolerance:
                return Estimate(parts, walks, freedom)
            if walks == most:
                break
            walks = min(2 * walks, most)
        if (left := self.walks - walks) >= _FEW_WALKS:
            rest = Difference(self.game, replace(self.settings, n_samples=left))
            more = rest.run(cached, generator)
            return Estimate(_blend(parts, more.parts), walks + more.walks, freedom)
        if tolerance:
            warn_of_missed_tolerance(tolerance, walks, share)
        return Estimate(parts, walks, freedom)

    def evaluate(self, coalitions: Tensor) -> Tensor:
        """v, of shape (K, G), on the CPU."""
        rows = coalitions.to(self.cached.device)
        with torch.device(self.cached.device):
            return self.cached.values(len(rows), lambda index: rows[index]).cpu()

    def _fit(self, coalitions: Tensor, values: Tensor, walks: int) -> Parts:
        state, results = self.generator.get_state(), []
        with torch.device("cpu"), torch.autocast("cpu", enabled=False):
            for game, own in enumerate(values.T):
                results.append(self.solve(coalitions, own.double(), walks, game))
                # Every game starts alike, so that its result is that of explaining it alone.
                self.generator.set_state(state)
        parts = {
            name: torch.stack([one[name] for one in results], -1).to(values).to(self.cached.device)
            for name in results[0]
        }
        return allow_for_unseen_step(parts, self.game, len(coalitions))


def fit_obstacle(estimator: Estimator, walks: int, most_features: int) -> str | None:
    if not 2 < estimator.game.n_features <= most_features:
        return f"{estimator.name} takes from 3 to {most_features} features"
    if walks < estimator.least_walks:
        return f"{estimator.name} needs the evaluations of at least {estimator.least_walks} walks"
    if not estimator.game.holds_every_feature:
        return f"{estimator.name} needs every id of feature_mask in every example"
    return None


def _blend(fitted: Parts, walked: Parts) -> Parts:
    """In each game, the two weigh by the inverse of their variances."""
    errors = torch.stack([fitted["std_error"], walked["std_error"]])
    variances = (errors / unit_of(errors)).square().sum(1)
    share = (variances[0] / variances.sum(0)).nan_to_num(1)
    parts = {name: part.lerp(walked[name], share) for name, part in fitted.items()}
    return parts | {"std_error": ((1 - share) * errors[0]).hypot(share * errors[1])}

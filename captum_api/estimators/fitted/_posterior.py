"""Shapley values of a Gaussian process fitted to the game. They trade a bias for less error."""

import torch
from torch import Tensor

from .._estimator import Parts
from .._settings import Settings
from ._designs import for_shapley
from ._fitted import Fitted, Noise
from ._process import OddProcess, Plane

# The posterior takes its own kernel for certain. This makes up for that.
_CAUTION = 1.3


class Posterior(Fitted):
    name, least_walks = "posterior", 4
    most_features = 256

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        if not settings.is_coarse and settings.needs_interactions:
            return (
                "The posterior estimator gives Shapley values without pairs. For API or pairs, "
                "pass estimator='surrogate'."
            )
        return super().refusal(settings)

    def design(self, count: int) -> Tensor:
        """Each coalition is followed by its complement."""
        halves = for_shapley(self.cached.n, count // 2, self.generator)
        return torch.stack([halves, ~halves], 1).flatten(0, 1)

    def solve(self, coalitions: Tensor, values: Tensor, noise: Noise, walks: int) -> Parts:
        pairs = len(values) // 2
        x = coalitions[: 2 * pairs : 2].double() - 0.5
        odd = values[: 2 * pairs : 2] - values[1 : 2 * pairs : 2]
        unit = float(odd.abs().max()) or 1.0
        plane = Plane(OddProcess.terms(x), odd / unit)
        if noise.explains(plane, unit / 2**0.5):
            shapley, variances = plane.coefficients, plane.misfit * plane.solver.square().sum(1)
        else:
            process = OddProcess(x, odd / unit, 2 * (noise.size / unit) ** 2, self.generator)
            shapley, variances = process.shapley()
        missing = (odd[0] / unit - shapley.sum()) / len(shapley)
        shapley = unit * (shapley + missing)
        return {
            "values": shapley,
            "shapley": shapley,
            "std_error": _CAUTION * unit * (variances + missing.square()).sqrt(),
            "output": values[0],
            "baseline_output": values[1],
        }

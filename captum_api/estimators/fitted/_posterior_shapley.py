"""Shapley values of a Gaussian process fitted to the game. They trade a bias for less error."""

import math

import torch
from torch import Tensor

from .._estimator import Parts
from .._settings import Settings
from ._designs import for_shapley
from ._gaussian_process import OddPartProcess
from ._process_estimator import ProcessEstimator

# The posterior takes its own kernel for certain, and so its spread is too narrow by this factor.
_CAUTION = 1.5
# A coalition that is left out leaves a hole in the design, so the jackknife overstates the error.
_JACKKNIFE = 0.5


class PosteriorShapley(ProcessEstimator):
    least_walks, most_features = 4, 256

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        return super().refusal(settings) or (
            "It shows no pairs." if settings.needs_interactions else None
        )

    def design(self, count: int) -> Tensor:
        """Each coalition is followed by its complement."""
        halves = for_shapley(self.cached.n, count // 2, self.generator)
        return torch.stack([halves, ~halves], 1).flatten(0, 1)

    def solve(self, coalitions: Tensor, values: Tensor, walks: int, game: int) -> Parts:
        pairs = len(values) // 2
        odd = values[: 2 * pairs : 2] - values[1 : 2 * pairs : 2]
        unit = float(odd.abs().max()) or 1.0
        process = OddPartProcess(coalitions[: 2 * pairs : 2], odd / unit, self.generator)
        shapley, variances, influences = process.shapley()
        missing = (odd[0] / unit - shapley.sum()) / len(shapley)
        error = _checked_error(process, (variances + missing.square()).sqrt(), influences)
        return dict.fromkeys(("values", "shapley"), unit * (shapley + missing)) | {
            "std_error": unit * error,
            "output": values[0],
            "baseline_output": values[1],
        }


def _checked_error(process: OddPartProcess, spread: Tensor, influences: Tensor) -> Tensor:
    """The posterior's spread, widened by how it predicts each coalition that it is not given.

    A few large misses, as at a threshold, count for more than a Gaussian allows. Nor may the values
    move by much more than their error when one coalition is left out.
    """
    misses, factors = process.left_out(torch.arange(len(influences))[:, None])
    scores = (misses / factors[:, 0]).abs()
    excess = math.sqrt(2 / math.pi) * scores.square().sum() / scores.sum()  # 1 for a Gaussian.
    widened = _CAUTION * excess.nan_to_num().clamp(min=1) * spread
    return widened.maximum(_JACKKNIFE * (influences * misses).norm(dim=0))

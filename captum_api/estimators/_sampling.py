"""Rounds of walks, their running means, and the rule that stops them."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from ._errors import allow_for_unseen_step
from ._estimator import Estimate, Estimator, Parts
from .runtime import CachedGame

# A Latin design cut short is no longer one, so the stopping rule looks only between rounds. The
# error of a single round is too uncertain to stop on.
_STOPPING_ROUND, _LEAST_WALKS = 8, 16


class Sampler(Estimator):
    """An estimator that takes the mean over independent rounds, of up to `largest_round` walks."""

    largest_round: int

    @abstractmethod
    def run_round(self, walks: int) -> Tensor:
        """Adds a round's results to `sums`, and gives the standard error of its values' sum."""

    def add(self, name: str, total: Tensor) -> None:
        self.sums[name] = self.sums[name] + total if name in self.sums else total

    def add_error(self, name: str, error: Tensor) -> None:
        self.sums[name] = self.sums[name].hypot(error) if name in self.sums else error

    def freedom(self, walks: int) -> float:
        """That of the error. A pair of walks is one observation, and a single pair tells nothing.

        A feature's own m pairs give m − 1. What it borrows from the others counts for two more.
        """
        return walks // 2 + 1 if walks >= 4 else 0

    def round_sizes(self) -> Iterator[int]:
        """Rounds of one size; the last takes in a remainder too small to show its own error."""
        left, size = self.walks, _STOPPING_ROUND if self.settings.tolerance else self.largest_round
        while left >= size + 4:
            yield size
            left -= size
        yield left

    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate:
        self.cached, self.generator = cached, generator
        self.sums: Parts = {}
        tolerance, most = self.settings.tolerance, self.walks
        walks, share = 0, math.nan
        for size in self.round_sizes():
            self.add_error("std_error", self.run_round(size))
            walks += size
            means = {name: total / walks for name, total in self.sums.items()}
            if self.settings.needs_errors:
                means = allow_for_unseen_step(means, self.game, self.evaluations(walks))
            if tolerance:
                share = error_share(means["std_error"], means["values"], self.game.shape[0])
                if share <= tolerance and walks >= _LEAST_WALKS:
                    break
                expected = _expected_walks(walks, share / tolerance, most)
                cached.expect(self.evaluations(expected, noisy=self.game.noisy))
        if tolerance and not share <= tolerance:
            warn_of_missed_tolerance(tolerance, walks, share)
        return Estimate(means, walks, self.freedom(walks))


def warn_of_missed_tolerance(tolerance: float, walks: int, share: float) -> None:
    warnings.warn(
        f"tolerance={tolerance} was not reached within n_samples={walks} walks: the largest "
        f"standard error is {share:.2g} of the largest value. Raise n_samples or tolerance.",
        stacklevel=3,
    )


def unit_of(values: Tensor) -> Tensor:
    """Each game's largest size, (G,). In that unit, squares neither underflow nor overflow."""
    return values.flatten(0, -2).abs().amax(0).clamp(min=torch.finfo(values.dtype).tiny)


def error_share(errors: Tensor, values: Tensor, n_examples: int) -> float:
    """The largest error over the largest absolute value, in the example where that is worst."""
    error, value = (t.abs().amax(0).view(n_examples, -1).amax(1) for t in (errors, values))
    return float(torch.where(error == 0, 0, error / value).amax())


def _expected_walks(walks: int, excess: float, most: int) -> int:
    """The error, now `excess` times too large, falls with the square root of the walks."""
    if not (needed := walks * excess * excess) < most:
        return most
    return min(math.ceil(max(needed, _LEAST_WALKS) / _STOPPING_ROUND) * _STOPPING_ROUND, most)

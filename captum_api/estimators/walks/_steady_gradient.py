"""Coarse walks of slopes, with an estimate of what their long steps hide.

A rise and a fall within one step cancel, and neither is booked. The walk shows how much more would
cancel if its steps were twice as long. That is extrapolated back to steps of one feature.
"""

import math

import torch
from torch import Tensor

from .._settings import RULES, Settings
from ._gradient import SLOPES_NOTE, Gradient

# The share of a random walk's movement that cancels when its steps are joined in twos.
_AT_RANDOM = 1 - math.sqrt(1 / 2)
# The common pattern may move a feature by up to this factor from what its own steps showed.
_MOST_SHRINKAGE = 2.0
# With fewer, no feature is absent for two steps in most of its walks.
_LEAST_STEPS = 5


class SteadyGradient(Gradient):
    name = "steady_gradient"
    note = SLOPES_NOTE + " What the coarse steps hid was extrapolated, which is a further bias."

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        if RULES[settings.rule].clips and not settings.pairs:
            return None
        return (
            f"estimator={cls.name!r} corrects the API of coarse walks, and gives neither Shapley "
            "values nor pairs. Pass estimator='gradient'."
        )

    def check(self) -> None:
        n = self.game.n_features
        if not 1 < self.stride <= n // _LEAST_STEPS:
            other = f"a stride from 2 to {n // _LEAST_STEPS}, or " * (n >= 2 * _LEAST_STEPS)
            raise ValueError(
                f"estimator={self.name!r} corrects coarse walks of at least {_LEAST_STEPS} steps, "
                f"but stride is {self.stride} for {n} features. Pass {other}estimator='gradient'."
            )
        super().check()

    def observe(self, changes: Tensor, absent: Tensor, sizes: Tensor) -> None:
        if starts := int(sizes[0]) == self.stride:
            self._tallies.append(changes.new_zeros(3, *changes[:, 0].shape))
            self._last = changes[:, :0]
        joined, self._last = torch.cat([self._last, changes], 1), changes[:, -1:]
        both_absent = absent[:, int(starts) :]
        first, second = joined[:, :-1] * both_absent, joined[:, 1:] * both_absent
        apart = (first.abs() + second.abs()) / 2
        # A slope moves about as much after its feature has arrived, so those steps count too.
        chance = 1 - sizes[:, None, None].to(changes.dtype) / self.cached.n
        movement = changes.abs() * (absent + chance) * chance
        parts = apart, apart - (first + second).abs() / 2, movement
        self._tallies[-1] += torch.stack([part.sum(1) for part in parts])

    def walk_round(self, ranks: Tensor) -> Tensor:
        self._tallies: list[Tensor] = []
        values = super().walk_round(ranks)
        apart, cancelled, movement = torch.cat(self._tallies, 1)
        # Half of what was hidden rose, and half fell.
        hidden = self._reach(cancelled, apart) * _shrunk(cancelled, movement) / 2
        up = self.goes_up(self._shared_anchors.empty, self._shared_anchors.full)
        added = self.rule.apply(torch.zeros_like(hidden), hidden, -hidden, up)
        for name, part in {"positive": hidden, "negative": -hidden, "values": added}.items():
            self.add(name, part.sum(0))
        return values + added

    def _reach(self, cancelled: Tensor, apart: Tensor) -> Tensor:
        """What the steps hid, as a multiple of what doubling them cancels: (G,).

        It is 1 for slopes that seldom turn, and grows with √stride for those that move at random.
        """
        randomness = (_usual_ratio(cancelled, apart) / _AT_RANDOM).clamp(max=1) ** 2
        return 1 + randomness * ((math.sqrt(self.stride) - 1) / _AT_RANDOM - 1)


def _shrunk(cancelled: Tensor, movement: Tensor) -> Tensor:
    """The usual share of a feature's movement, which is steadier than what it saw cancel."""
    fitted = _usual_ratio(cancelled, movement) * movement
    ratio = (fitted.sum(0) / cancelled.sum(0)).nan_to_num()
    bounded = ratio.clamp(1 / _MOST_SHRINKAGE, _MOST_SHRINKAGE)
    return fitted.where(ratio == bounded, bounded * cancelled)


def _usual_ratio(above: Tensor, below: Tensor) -> Tensor:
    """The median over the features that moved, of the ratio of two sums over walks: (G,)."""
    ratios = (above.sum(0) / below.sum(0)).sort(0).values  # NaN, for 0 / 0, comes last.
    middle = ratios.isfinite().sum(0, keepdim=True) // 2
    return ratios.gather(0, middle)[0].nan_to_num()

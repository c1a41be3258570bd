"""Flips for a picture on a small budget: neighbouring patches pool what they have sampled.

A patch's own few pairs say little, and its neighbours' interactions tend to be as large as its own.
The pooled size is kept only as far as the samples bear it out, so a lone cue stays where it is.
"""

import torch
from torch import Tensor

from .._estimator import Estimate
from .._sampling import unit_of
from ..runtime import BLOCK_ELEMENTS, CachedGame
from ._flips import Flips, variance_of_mean

_NOTE = "Few samples were taken, so neighbouring patches pooled their interactions."
# These were the best round numbers on a photograph with all its pairs known. The movements count
# for a third, a patch's own one weighs with its fourth root, and a fifth of the variance is left.
_MOVEMENTS, _POWER, _LEFT = 1 / 3, 1 / 4, 1 / 5


class PooledFlips(Flips):
    # More coalitions are worth more than more pairs, since they set the size of the whole map.
    partners = 1

    def obstacle(self) -> str | None:
        settings = self.settings
        is_few = 1 < self.walks <= self.largest_round and not settings.tolerance
        if is_few and not settings.pairs and self.game.places is not None:
            return None
        return "only a few samples of a picture are pooled"

    def freedom(self, walks: int) -> float:
        """The common size has that of the samples. The rest of the error is known far better."""
        return 2 * (walks - 1)

    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate:
        return super().run(cached, generator)._replace(note=_NOTE)

    def summarise(self, sizes: Tensor, movements: Tensor, net_error: Tensor) -> tuple[Tensor, ...]:
        unit = unit_of(sizes)
        sizes, net_error = sizes / unit, net_error / unit
        own, levels = sizes.mean(0), _ratio(sizes.sum(1), sizes.sum(1).mean(0))
        pooled = self._pool(own, _ratio(movements, movements.sum(0)))
        noise = (sizes - levels[:, None] * pooled).var(0).sum(0) / len(sizes)
        trust = (1 - _ratio(noise, (own - pooled).square().sum(0))).clamp(min=0)
        size = pooled.lerp(own, trust)

        shares = _ratio(size.square(), size.square().sum(0))
        local = (trust + (1 - trust) * _LEFT) * noise * shares
        common = variance_of_mean(levels).sqrt() * size
        self.add("common_error", len(sizes) * unit * common / 2)
        net_error = (net_error.square().sum(0) * shares).sqrt().maximum(trust * net_error)
        return unit * size, unit * local.sqrt().hypot(common), unit * net_error

    def _pool(self, own: Tensor, movements: Tensor) -> Tensor:
        """A mean over about one patch's distance, among the patches that moved."""
        assert self.game.places is not None
        places, moved = self.game.places.to(own.dtype).to(own.device), movements > 0
        total, weights = (own * moved).sum(0), movements**_POWER
        both = torch.cat([(own * moved).lerp(movements * total, _MOVEMENTS), weights], 1)
        blocks = places.split(max(1, BLOCK_ELEMENTS // len(places)))
        sums = torch.cat([(-(torch.cdist(rows, places) ** 2) / 2).exp() @ both for rows in blocks])
        pooled = weights * _ratio(*sums.chunk(2, 1))
        return (pooled * _ratio(total, pooled.sum(0))).where(moved, own)


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    return (above / below).where(below > 0, 0)

"""What makes a set a cover of a feature, and every feature's covers from the table.

Let cost(R) = (v(all) − v(all without R)) / unit, and loss(i, C) = cost(C with i) − cost(C).
The unit is v(all) − v(∅), or its opposite for the features that work against that change.
C is a cover of i if i `matters` without C, `takes_over`, and each member of C `hides` it.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._table import games_at_a_time, halves, set_sizes
from ._inquiry import members_of
from ._minimal_sets import Members

# The definition's tenth: what a cover may cost in any case, and what each member must hide.
TENTH = 0.1
# A bound that is missed by less than this part of it is missed through rounding.
NEARLY = 1 - 1e-6


class Cover(NamedTuple):
    """A checked cover of `feature`. `loss` and `cost` are shares of the unit."""

    feature: int
    members: Members
    loss: float
    cost: float


# The three conditions take numbers or tensors. `alone` is cost({i}).
def matters(loss: Any, alone: Any, share: Any) -> Any:
    return (loss >= NEARLY * share) & (loss >= NEARLY * 2 * alone)


def takes_over(loss: Any, cost: Any) -> Any:
    return (NEARLY * cost >= -TENTH) & ((NEARLY * cost <= TENTH) | (NEARLY * cost <= loss))


def hides(loss: Any, loss_with_it_back: Any) -> Any:
    return NEARLY * loss_with_it_back <= (1 - TENTH) * loss


def from_table(costs: Tensor, shares: Tensor) -> list[list[Cover]]:
    """For each column of cost(R), (2^n, G), each backup's smallest and its strongest cover."""
    n, found = len(costs).bit_length() - 1, []
    sizes, count = set_sizes(n - 1, torch.uint8)[:, None], games_at_a_time(n)
    for start in range(0, len(shares), count):
        part, share = costs[:, start : start + count].contiguous(), shares[start : start + count]
        covers: list[list[Cover]] = [[] for _ in part.T]
        for i in range(n):
            cost, with_i = (half.flatten(0, 1) for half in halves(part, i))
            loss = with_i - cost
            is_cover = matters(loss, loss[0], share) & takes_over(loss, cost)
            for bit in range(n - 1 if is_cover.any() else 0):
                back, away = halves(loss, bit)
                halves(is_cover, bit)[1].logical_and_(hides(away, back))
            smallest = is_cover & (sizes == sizes.where(is_cover, n).amin(0))
            for game in np.flatnonzero(is_cover.any(0)):
                for row in {
                    _strongest(loss[:, game], among[:, game]) for among in (smallest, is_cover)
                }:
                    others = tuple(j + (j >= i) for j in members_of(row))
                    own = float(loss[row, game]), float(cost[row, game])
                    covers[game].append(Cover(i, others, *own))
        found += covers
    return found


def _strongest(loss: Tensor, among: Tensor) -> int:
    """Of equals the first, so that the members of a team name the same cover."""
    loss = loss.where(among, 0)
    return int((loss >= NEARLY * loss.max()).byte().argmax())

"""Finds the few features that matter among many, in a number of evaluations linear in n.

A feature's *strength* is the largest change that it was seen to cause, as a share of the game's
range. Three kinds of look find it:

- *Alone* finds what is enough by itself, however many copies there are.
- *Along a chain* of the features not yet found, halving wherever the value jumps, finds the member
  that completes a team. The reversed chain finds the member at the team's other end.
- *Beside* one feature that was found finds every copy of its partner.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..runtime import CachedGame

_NEGLIGIBLE, _FOUND, _TEAM, _ENOUGH_ALONE = 0.01, 0.25, 0.4, 0.75
_PASSES, _PARTNER_LOOKS, _CHAIN_SEARCHES = 3, 4, 6


def most_evaluations(n: int) -> int:
    return 2 + n + _PARTNER_LOOKS * n + _PASSES * 4 + _halvings(n)


def _halvings(n: int) -> int:
    return _CHAIN_SEARCHES * math.ceil(math.log2(n))


@dataclass(frozen=True, eq=False)
class _Stretch:
    """Features that join `base` in order, with the values before and after."""

    base: list[int]
    joining: list[int]
    before: Tensor
    after: Tensor


class Screen:
    """`solo` (n, G) holds each feature's contribution alone, and `full` (G,) is v(all)."""

    def __init__(self, cached: CachedGame, keep: int) -> None:
        self._cached, self._keep = cached, keep
        self._empty, self.full = cached.ends()
        self._singles = self._values([[i] for i in range(cached.n)])
        self.solo = self._singles - self._empty
        ranges = torch.maximum(self.solo.abs().amax(0), (self.full - self._empty).abs())
        # Each output has its say, but the noise of one that nothing moves must not take the places.
        self._ranges = ranges.clamp(min=float(ranges.max()) / 4)
        self._alone = self._share(self.solo)
        self._strength = self._alone.clone()
        self._halvings_left = _halvings(cached.n)
        self._partnered: list[int] = []
        self._completes_team = torch.zeros_like(self._alone, dtype=torch.bool)

    def run(self) -> Tensor:
        """The positions of the features to keep, ascending; at least one."""
        self._look_for_partners(of_the_strongest=True)
        for _ in range(_PASSES):
            found = self._strongest(_FOUND)
            self._search_chains(found)
            self._look_for_partners()
            if set(self._strongest(_FOUND)) == set(found):
                break
        return torch.tensor(sorted(self._strongest(_NEGLIGIBLE) or [0]), device=self._cached.device)

    def _strongest(self, least: float) -> list[int]:
        """What completed a team goes first, or many copies of one feature would crowd it out."""
        priority = self._strength + self._completes_team * self._strength.max()
        order = priority.argsort(descending=True, stable=True)[: self._keep]
        return order[self._strength[order] >= least].tolist()

    def _look_for_partners(self, of_the_strongest: bool = False) -> None:
        """Tries every feature beside the strongest, or beside those that are not enough alone."""
        while len(self._partnered) < (1 if of_the_strongest else _PARTNER_LOOKS):
            waiting = [
                i
                for i in self._strongest(_FOUND)
                if i not in self._partnered and (of_the_strongest or self._alone[i] < _ENOUGH_ALONE)
            ]
            if not waiting:
                return
            self._partnered.append(waiting[0])
            pairs = self._values([[waiting[0], i] for i in range(self._cached.n)])
            gains = self._share(pairs - self._singles[waiting[0]])
            self._strength = torch.maximum(self._strength, gains)

    def _search_chains(self, found: list[int]) -> None:
        """The chains start from nothing, and from what was found, which may hide or help a team."""
        too_weak_alone = (self._alone < _ENOUGH_ALONE).nonzero()[:, 0].tolist()
        rest = [i for i in too_weak_alone if i not in found]
        if not rest:
            return
        stretches = []
        for base in ([], found) if found else ([],):
            before, after = self._values([base, base + rest])
            stretches += [_Stretch(base, order, before, after) for order in (rest, rest[::-1])]
        while stretches:
            stretch = max(stretches, key=self._jump)
            stretches.remove(stretch)
            if len(stretch.joining) == 1:
                i, jump = stretch.joining[0], self._jump(stretch)
                self._strength[i] = max(float(self._strength[i]), jump)
                self._completes_team[i] |= jump - self._alone[i] >= _TEAM
            elif self._jump(stretch) >= _FOUND and self._halvings_left:
                self._halvings_left -= 1
                stretches += self._halve(stretch)

    def _halve(self, stretch: _Stretch) -> list[_Stretch]:
        half = len(stretch.joining) // 2
        first, second = stretch.joining[:half], stretch.joining[half:]
        middle = self._values([stretch.base + first])[0]
        return [
            _Stretch(stretch.base, first, stretch.before, middle),
            _Stretch(stretch.base + first, second, middle, stretch.after),
        ]

    def _jump(self, stretch: _Stretch) -> float:
        return float(self._share(stretch.after - stretch.before))

    def _share(self, changes: Tensor) -> Tensor:
        """The size of changes (..., G) in the output that they move most."""
        return (changes.abs() / self._ranges).nan_to_num(nan=0, posinf=1).amax(-1)

    def _values(self, coalitions: Iterable[list[int]]) -> Tensor:
        members = list(coalitions)

        def build(rows: Tensor) -> Tensor:
            block = torch.zeros(len(rows), self._cached.n, dtype=torch.bool)
            for row, index in enumerate(rows.tolist()):
                block[row, members[index]] = True
            return block.to(self._cached.device)

        return self._cached.values(len(members), build)

"""Finds the features that matter among many, in few evaluations if those are few.

A feature's *strength* is the largest change that it was seen to cause, as a share of the game's
range. Each feature is first tried alone, and then left out. After that, one check is repeated: the
*rest*, which are weak so far, joins some of the strong features. If that changes the output,
halving the rest finds a feature that does it. The screen ends when no check finds another.
"""

import math
import random
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from ..runtime import CachedGame
from ._inquiry import bits, members_of, values_of

# What the rest may carry of the output, and the strength that earns a free place. It is half of
# the tenth that a backup must be worth.
ALMOST_NONE = 0.05
# The least strength that is sought, which is the least effect that gives a source a role. An
# output's range is at least this share of the largest, or its noise would count as strong.
_STRONG = 0.25
# Teams of opposite effect cancel in the whole rest, but seldom in a random half of it.
# benchmarks/evidence/planted.py shows what more of these checks would find.
RANDOM_CHECKS = 6


class Passed(NamedTuple):
    """The positions that pass, and the largest change by the others, as a share of the range."""

    kept: list[int]
    lost: float


class _OutOfEvaluations(Exception):
    """Ends a step of the screen, which keeps what it has found."""


def usual_evaluations(n: int, kept: int) -> int:
    """Each feature alone and left out, the random checks, and a halving for each that is kept."""
    return 3 + 2 * n + RANDOM_CHECKS + kept * math.ceil(math.log2(n))


class Screen:
    """`ends` (2, G) holds v(∅) and v(all), and `solo` (n, G) each feature's contribution alone.

    Args:
        places: How many features to keep even if they are weak.
        most: How many to keep if the output needs them.
        budget: The most evaluations.
    """

    def __init__(self, cached: CachedGame, places: int, most: int, budget: int, seed: int) -> None:
        self._cached, self._places, self._most, self._budget = cached, places, most, budget
        self._random, self._everything = random.Random(seed), 2**cached.n - 1
        self.ends = cached.ends()
        empty, full = self.ends.cpu()
        self._known = {0: empty, self._everything: full}
        singles = [1 << i for i in range(cached.n)]
        self.solo = self._values(singles) - empty
        ranges = torch.maximum(self.solo.abs().amax(0), (full - empty).abs())
        others = [self._everything ^ single for single in singles]
        losses = full - self._values(others)
        ranges = ranges.maximum(losses.abs().amax(0))
        self._ranges = ranges.clamp(min=_STRONG * float(ranges.max()))
        self._alone, left_out = (self._share(changes).tolist() for changes in (self.solo, losses))
        self._strength: list[float] = list(map(max, self._alone, left_out))
        # For each feature, the coalition in which it showed its strength.
        self._witnesses = [others[i] * (left_out[i] > self._alone[i]) for i in range(cached.n)]
        self._barren: set[int] = set()
        self._n_found = 0

    def run(self) -> Passed:
        """It keeps at least one feature."""
        with suppress(_OutOfEvaluations):
            self._search()
        # A feature that is left out keeps its `solo`, so what it showed beyond that counts twice.
        kept = members_of(self._strong())
        kept.sort(key=lambda i: self._alone[i] - 2 * self._strength[i])
        with suppress(_OutOfEvaluations):
            copies = [i for i in kept if 2 * self._alone[i] > self._strength[i]]
            self._drop_the_spare(kept, copies, self._places)
            self._drop_the_spare(kept, kept.copy(), self._most)
            self._widen(kept)
            self._fill(kept)
            self._widen(kept)
        kept = sorted(sorted(kept, key=lambda i: -self._strength[i])[: self._most] or [0])
        self._budget += 1
        rest = self._everything ^ bits(kept)
        lost = [self._jump(bits(kept), rest), *(self._strength[i] for i in members_of(rest))]
        return Passed(kept, min(max(lost), 1.0))

    def _search(self) -> None:
        """Seeks strong features, until there are no more or twice as many as can be kept."""
        checks = RANDOM_CHECKS
        while self._n_found < 2 * self._most:
            if not self._check_the_witnesses():
                if not checks:
                    return
                half = bits(i for i in members_of(self._rest()) if self._random.getrandbits(1))
                checks -= not self._find(self._strong() if checks % 2 else 0, half)

    def _check_the_witnesses(self) -> bool:
        """Where a feature showed its strength, the rest may hold its team or its copies."""
        strong, known = self._strong(), self._n_found
        contexts = [strong, 0]
        for i in members_of(strong):
            witness = self._witnesses[i] & strong
            contexts += [witness | 1 << i, witness]
        for beside in dict.fromkeys(contexts):
            while (
                beside not in self._barren
                and self._n_found < 2 * self._most
                and self._find(beside, self._rest())
            ):
                pass
        return self._n_found > known

    def _find(self, beside: int, joining: int) -> bool:
        """Whether a strong feature is found among those that join."""
        found = self._jump(beside, joining) >= _STRONG and self._halve(beside, joining, _STRONG)
        if not found:
            # The rest only shrinks, so it will show nothing here the next time either.
            self._barren |= {beside} if joining == self._rest() else set()
            return False
        i, witness = found
        self._strength[i], self._witnesses[i] = self._jump(witness, 1 << i), witness
        self._n_found += 1
        return True

    def _halve(self, beside: int, joining: int, least: float = 0) -> tuple[int, int] | None:
        """Follows the half that changes more, to one feature and the coalition that it joins."""
        order = sorted(members_of(joining), key=lambda i: -self._strength[i])
        while len(order) > 1:
            first, second = order[: len(order) // 2], order[len(order) // 2 :]
            jumps = self._jump(beside, bits(first)), self._jump(beside | bits(first), bits(second))
            if max(jumps) < least:
                return None
            beside, order = (
                (beside, first) if jumps[0] >= jumps[1] else (beside | bits(first), second)
            )
        return order[0], beside

    def _drop_the_spare(self, kept: list[int], among: list[int], size: int) -> None:
        """From the end go those that the output can do without, so that copies crowd out none."""
        for i in among[::-1]:
            if len(kept) > size and self._jump(bits(kept) ^ 1 << i, 1 << i) < ALMOST_NONE:
                kept.remove(i)

    def _widen(self, kept: list[int]) -> None:
        """Adds features, however weak, until the rest carries almost none of the output."""
        while len(kept) < self._most:
            rest = self._everything ^ bits(kept)
            carries = self._jump(bits(kept), rest) > ALMOST_NONE
            if not (found := carries and self._halve(bits(kept), rest)):
                return
            kept.append(found[0])

    def _fill(self, kept: list[int]) -> None:
        rest = [i for i, own in enumerate(self._strength) if own >= ALMOST_NONE and i not in kept]
        rest.sort(key=lambda i: -self._strength[i])
        kept += rest[: max(self._places - len(kept), 0)]

    def _strong(self) -> int:
        return bits(i for i, strength in enumerate(self._strength) if strength >= _STRONG)

    def _rest(self) -> int:
        return self._everything ^ self._strong()

    def _jump(self, beside: int, joining: int) -> float:
        before, after = self._values([beside, beside | joining])
        return float(self._share(after - before))

    def _share(self, changes: Tensor) -> Tensor:
        """The size of changes (..., G) in the output that they move most."""
        return (changes.abs() / self._ranges).nan_to_num(nan=0, posinf=1).amax(-1)

    def _values(self, coalitions: list[int]) -> Tensor:
        if new := [one for one in dict.fromkeys(coalitions) if one not in self._known]:
            # The last evaluation is kept for the measure of what was lost.
            if len(self._known) + len(new) >= self._budget:
                raise _OutOfEvaluations
            self._known.update(zip(new, values_of(self._cached, new), strict=True))
        return torch.stack([self._known[one] for one in coalitions])

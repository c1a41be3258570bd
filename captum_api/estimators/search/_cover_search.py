"""Finds covers where there is no table.

Removing a set of features costs the sum of their own costs, unless they interact. So the search
removes features in blocks, and halves a block that costs anything else. Where that ends at one
feature that now matters, its cover lies among those removed before it, and is shrunk to size.
Each cover leads to more: its members may back up the feature in turn, the feature may have a team,
and weaker backups may stand behind them all.
"""

from collections import deque
from itertools import combinations

import numpy as np

from ._covers import NEARLY, Cover, hides, matters, takes_over
from ._inquiry import Asks, bits, members_of
from ._minimal_sets import shrink, within_a_prefix

# A lead draws its covers from so many hiders, and takes about so many evaluations.
_HIDERS, _LEAD_COST = 6, 5


class CoverSearch:
    """The search of one output. Sets of removed features are the bits of an integer.

    Args:
        full: v(all).
        unit: What a cost is a share of.
        alone: cost({i}) for each feature.
        guide: The larger, the likelier a feature is to be a backup.
        overlaps: (n, n). The larger, the likelier two features are to hide each other.
    """

    def __init__(
        self,
        full: float,
        unit: float,
        share: float,
        alone: list[float],
        guide: list[float],
        overlaps: np.ndarray | None,
    ) -> None:
        self._full, self._unit, self._share, self._alone = full, unit, share, alone
        self._guide, self._overlaps, self._everything = guide, overlaps, 2 ** len(alone) - 1
        self._costs = {0: 0.0} | {1 << i: cost for i, cost in enumerate(alone)}
        self._largest_cost = max(1.0, *alone)
        self._suspects = sorted(range(len(alone)), key=lambda i: -guide[i])
        self._starts = deque([0, *(1 << i for i in self._suspects if alone[i] >= share)])
        self._started: set[int] = set()
        self._reach: dict[int, float] = {}
        self._unturned: deque[Cover] = deque()
        self.found: list[Cover] = []

    def leads(self, rises: np.ndarray, most: float) -> list[Asks[None]]:
        """Searches to run side by side before `run`, for the backups that slopes foretell.

        `rises[i, j]` is how much the slope of i rises without j, as a share of the unit.
        """
        self._overlaps = rises
        foretold = {i: own for i in range(len(rises)) if (own := self._foretell(i, rises))}
        likeliest = sorted(foretold, key=lambda i: -max(foretold[i])[0])[: int(most) // _LEAD_COST]
        return [self._follow(i, [cover for _, cover in foretold[i]]) for i in likeliest]

    def _foretell(self, i: int, rises: np.ndarray) -> list[tuple[float, int]]:
        """The cover of each size with the largest loss, if only pairs interacted."""
        hiders = [j for j in np.argsort(-rises[i])[:_HIDERS].tolist() if rises[i, j] > 0]
        best: dict[int, tuple[float, int]] = {}
        for members in (c for size in (1, 2, 3, 4) for c in combinations(hiders, size)):
            loss = self._alone[i] + rises[i, members].sum()
            cost = sum(self._alone[j] for j in members) + rises[np.ix_(members, members)].sum() / 2
            if matters(loss, self._alone[i], self._share) and takes_over(loss, cost):
                best[len(members)] = max((loss, bits(members)), best.get(len(members), (0, 0)))
        return list(best.values())

    def _follow(self, i: int, covers: list[int]) -> Asks[None]:
        for removed in covers:
            loss, _ = yield from self._loss(1 << i, removed)
            if matters(loss, self._alone[i], self._share):
                yield from self._seek_cover(i, removed, is_small=True)
            if i in self._reach:
                return

    def run(self) -> Asks[None]:
        yield from self._turn_the_new()
        yield from self._follow_the_starts()
        # What matters by itself, but not beside the others, is hidden by some of them.
        for i in self._suspects:
            if i not in self._reach and matters(2 * self._guide[i], self._alone[i], self._share):
                others = self._everything ^ 1 << i
                loss, _ = yield from self._loss(1 << i, others)
                if matters(loss, self._alone[i], self._share):
                    yield from self._seek_cover(i, others)
                    yield from self._turn_the_new()
                    yield from self._follow_the_starts()

    def _follow_the_starts(self) -> Asks[None]:
        while self._starts:
            start = self._starts.popleft()
            if start in self._started or self._is_too_dear(self._costs[start]):
                continue
            self._started.add(start)
            # Copies are found soonest if the suspects go first. A feature that many weaker ones
            # hide is found only if it stays to the last.
            for step in (1, -1):
                left = [i for i in self._suspects if i not in self._reach and not start >> i & 1]
                order = sorted(left, key=self._is_heavy)[::step]
                # Hidden features for the output and against it could cancel in one block.
                middle, removed = 0 if start else len(order) // 2, start
                for block in (order[:middle], order[middle:]):
                    removed = yield from self._remove(removed, block)
                yield from self._turn_the_new()

    def _remove(self, removed: int, block: list[int]) -> Asks[int]:
        """Removes those of the block that can be spared, and seeks a cover for the backups."""
        if not block:
            return removed
        if len(block) == 1 or not any(map(self._is_heavy, block)):
            loss, cost = yield from self._loss(bits(block), removed)
            # A backup's loss exceeds its own cost by half the share at least.
            excess = loss - sum(self._alone[i] for i in block)
            if abs(excess) < NEARLY * self._share / 2 and not self._is_heavy(block[0]):
                return removed | bits(block)
            if len(block) == 1:
                if matters(loss, self._alone[block[0]], self._share):
                    yield from self._seek_cover(block[0], removed)
                    return removed
                can_go = loss > 0 and not self._is_too_dear(cost + loss)
                return removed | bits(block) if can_go else removed
        middle = len(block) // 2
        removed = yield from self._remove(removed, block[:middle])
        return (yield from self._remove(removed, block[middle:]))

    def _turn_the_new(self) -> Asks[None]:
        """Tries each member as the backup of the others, if that may show much more of it."""
        while self._unturned:
            cover = self._unturned.popleft()
            for j in cover.members:
                others = bits(cover.members) ^ 1 << j | 1 << cover.feature
                loss, cost = yield from self._loss(1 << j, others)
                is_news = matters(loss, max(self._alone[j], self._reach.get(j, 0)), self._share)
                if is_news and not self._is_too_dear(cost):
                    yield from self._ask([others ^ 1 << k for k in members_of(others)])
                    yield from self._seek_cover(j, others, is_small=True)

    def _seek_cover(self, i: int, removed: int, *, is_small: bool = False) -> Asks[None]:
        """Puts back all of `removed` that does not hide i, and then checks the definition."""
        loss, _ = yield from self._loss(1 << i, removed)

        def keeps_the_loss(members: list[int]) -> Asks[bool]:
            nonlocal loss
            new, _ = yield from self._loss(1 << i, bits(members))
            if keeps := matters(new, self._alone[i], self._share) and not hides(loss, new):
                loss = new
            return keeps

        members = self._likeliest_first(i, removed)
        if not is_small:
            # A known cover comes first, so that the members of a team end in one group.
            known = [list(c.members) for c in self.found if not bits(c.members) & ~removed]
            if known and (yield from keeps_the_loss(known[-1])):
                members = known[-1]
            members = yield from within_a_prefix(members, keeps_the_loss)
        while members := (yield from shrink(members, keeps_the_loss)):
            loss, cost = yield from self._loss(1 << i, cover := bits(members))
            back = {}
            for j in members:
                back[j] = yield from self._loss(1 << i, cover ^ 1 << j)
            if takes_over(loss, cost):
                if all(hides(loss, less) for less, _ in back.values()):
                    self._add(Cover(i, tuple(sorted(members)), loss, cost))
                return
            # The cover costs too much, and may do without its dearest member.
            spare = [j for j in members if matters(back[j][0], self._alone[i], self._share)]
            if not spare:
                return
            members.remove(dearest := min(spare, key=lambda j: abs(back[j][1]) - back[j][0]))
            loss = back[dearest][0]

    def _add(self, cover: Cover) -> None:
        self.found.append(cover)
        self._unturned.append(cover)
        self._reach[cover.feature] = max(cover.loss, self._reach.get(cover.feature, 0))
        self._starts += [bits(cover.members), bits(cover.members) | 1 << cover.feature]

    def _likeliest_first(self, i: int, removed: int) -> list[int]:
        overlaps = self._guide if self._overlaps is None else self._overlaps[i]
        return sorted(members_of(removed), key=lambda j: (-overlaps[j], -self._guide[j]))

    def _is_heavy(self, i: int) -> bool:
        """Whether it matters beside all others. Removing it may silence the rest."""
        return abs(self._alone[i]) >= self._share

    def _is_too_dear(self, cost: float) -> bool:
        """A backup's loss is at least its cover's cost, and both together are a cost too."""
        return NEARLY * 2 * cost > self._largest_cost

    def _loss(self, more: int, removed: int) -> Asks[tuple[float, float]]:
        """What it costs to remove `more` too, and the cost of `removed`."""
        yield from self._ask([removed, removed | more])
        return self._costs[removed | more] - self._costs[removed], self._costs[removed]

    def _ask(self, sets: list[int]) -> Asks[None]:
        if new := [removed for removed in sets if removed not in self._costs]:
            values = yield [removed ^ self._everything for removed in new]
            costs = [(self._full - value) / self._unit for value in values]
            self._costs.update(zip(new, costs, strict=True))
            self._largest_cost = max(self._largest_cost, *costs)

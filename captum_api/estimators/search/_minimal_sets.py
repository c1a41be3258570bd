"""The minimal sets that pass a test, which ∅ fails and the set of all features passes."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from .._table import halves
from ._inquiry import Asks, bits

Members = tuple[int, ...]
Test = Callable[[list[int]], Asks[bool]]

MOST_LISTED = 100
# A search begins no further set once it has this many, or has asked this many questions.
MOST_FOUND, MOST_QUESTIONS = 8, 300


def from_table(passes: Tensor) -> list[list[Members]]:
    """For each column of (2^n, G), the sets with no passing set inside them, smallest first.

    A list has at most one more than `MOST_LISTED`.
    """
    n, minimal, covered = len(passes).bit_length() - 1, passes.clone(), passes.clone()

    for bit in range(n):
        halves(covered, bit)[1].logical_or_(halves(covered, bit)[0])
    for bit in range(n):
        halves(minimal, bit)[1].logical_and_(~halves(covered, bit)[0])
    powers, found = 2 ** torch.arange(n), []
    for column in minimal.T:
        members = (column.nonzero() & powers) > 0
        first = (members * (2**n - powers.flip(0))).sum(1).argsort()[: MOST_LISTED + 1]
        rows = members[first].tolist()
        found.append([tuple(i for i, is_in in enumerate(row) if is_in) for row in rows])
    return found


def within_a_prefix(order: list[int], passes: Test) -> Asks[list[int]]:
    """A minimal set within a short prefix that passes, or [] if none does."""
    size = 0
    while size < len(order):
        size += 1 + size // 4
        if (yield from passes(order[:size])):
            return (yield from shrink(order[:size], passes))
    return []


def shrink(kept: list[int], passes: Test) -> Asks[list[int]]:
    """Drops members from the end, more at once while that works, until a pass drops none."""
    size = 0
    while size != len(kept):
        size, end, step = len(kept), len(kept), 1
        while end > 0:
            start = max(end - step, 0)
            if (yield from passes(fewer := kept[:start] + kept[end:])):
                kept, end, step = fewer, start, 2 * step
            else:
                end, step = end - (step == 1), 1
    return kept


class SetSearch:
    """Finds sets from which no single member can be dropped.

    Each new set is sought without one member of every set found, so it differs from them all.
    The guides, each a number for each feature, take turns in saying which to try first.
    """

    def __init__(self, guides: list[list[float]], passes: Test) -> None:
        self._guides, self._passes, self._asked = guides, passes, 0
        self.found: list[Members] = []

    def run(self) -> Asks[None]:
        stack, tried = [0], set()
        while stack and len(self.found) < MOST_FOUND and self._asked < MOST_QUESTIONS:
            if (barred := stack.pop()) in tried:
                continue
            tried.add(barred)
            guide = self._guides[len(self.found) % len(self._guides)]
            whole = next((members for members in self.found if not bits(members) & barred), ())
            if not whole:
                new = yield from within_a_prefix(self._order(guide, barred), self._ask)
                if whole := tuple(sorted(new)):
                    self.found.append(whole)
            # The weakest member is the likeliest to have a substitute, so it comes off first.
            stack += [barred | 1 << i for i in sorted(whole, key=lambda i: -guide[i])]

    def _order(self, guide: list[float], barred: int) -> list[int]:
        """The features that help, those in the fewest sets first, and then those that hinder."""
        uses = Counter(i for members in self.found for i in members)
        free = (i for i in range(len(guide)) if not barred >> i & 1)
        return sorted(free, key=lambda i: (guide[i] < 0, uses[i], -guide[i]))

    def _ask(self, members: list[int]) -> Asks[bool]:
        self._asked += 1
        return self._passes(members)

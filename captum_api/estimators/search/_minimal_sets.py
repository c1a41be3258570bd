"""The minimal sets that pass a test, which ∅ fails and the set of all features passes."""

from collections import Counter
from collections.abc import Generator, Iterable

import torch
from torch import Tensor

Members = tuple[int, ...]
# It yields a set, as the bits of an integer, and is sent whether that passes.
Questions = Generator[int, bool, None]

MOST_LISTED = 100
# A search begins no further set once it has this many, or has asked this many questions.
MOST_FOUND, MOST_QUESTIONS = 8, 300


def from_table(passes: Tensor) -> list[list[Members]]:
    """For each column of (2^n, G), the sets with no passing set inside them, smallest first.

    A list has at most one more than `MOST_LISTED`.
    """
    n, minimal, covered = len(passes).bit_length() - 1, passes.clone(), passes.clone()

    def halves(table: Tensor, bit: int) -> tuple[Tensor, ...]:
        """The sets without a feature, and the same sets with it."""
        return table.view(-1, 2, 2**bit, table.shape[1]).unbind(1)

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


class Search:
    """Finds sets from which no single member can be dropped.

    Each new set is sought without one member of every set found, so it differs from them all.
    The guides, each a number for each feature, take turns in saying which to try first.
    """

    def __init__(self, guides: list[list[float]]) -> None:
        self._guides, self._asked = guides, 0
        self.found: list[Members] = []

    def run(self) -> Questions:
        stack, tried = [0], set()
        while stack and len(self.found) < MOST_FOUND and self._asked < MOST_QUESTIONS:
            if (barred := stack.pop()) in tried:
                continue
            tried.add(barred)
            guide = self._guides[len(self.found) % len(self._guides)]
            whole = next((members for members in self.found if not bits(members) & barred), ())
            if not whole and (whole := (yield from self._find(self._order(guide, barred)))):
                self.found.append(whole)
            # The weakest member is the likeliest to have a substitute, so it comes off first.
            stack += [barred | 1 << i for i in sorted(whole, key=lambda i: -guide[i])]

    def _order(self, guide: list[float], barred: int) -> list[int]:
        """The features that help, those in the fewest sets first, and then those that hinder."""
        uses = Counter(i for members in self.found for i in members)
        free = (i for i in range(len(guide)) if not barred >> i & 1)
        return sorted(free, key=lambda i: (guide[i] < 0, uses[i], -guide[i]))

    def _find(self, order: list[int]) -> Generator[int, bool, Members]:
        """A set within a short prefix that passes, or () if none does."""
        size = 0
        while size < len(order):
            size += 1 + size // 4
            if (yield self._ask(order[:size])):
                return (yield from self._shrink(order[:size]))
        return ()

    def _shrink(self, kept: list[int]) -> Generator[int, bool, Members]:
        """Drops members from the end, more at once while that works, until a pass drops none."""
        size = 0
        while size != len(kept):
            size, end, step = len(kept), len(kept), 1
            while end > 0:
                start = max(end - step, 0)
                if (yield self._ask(fewer := kept[:start] + kept[end:])):
                    kept, end, step = fewer, start, 2 * step
                else:
                    end, step = end - (step == 1), 1
        return tuple(sorted(kept))

    def _ask(self, members: list[int]) -> int:
        self._asked += 1
        return bits(members)


def bits(members: Iterable[int]) -> int:
    return sum(1 << i for i in members)

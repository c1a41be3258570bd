"""What the graph alone says about one outcome: its coalitions, and whether they are identifiable.

Variables are numbered in topological order. A set of them is the bits of an integer, and K sets are
a bool matrix (K, n).
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

MAX_PENDING_SETS = 1_000_000


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def to_matrix(sets: Sequence[int], n: int) -> np.ndarray:
    width = n // 8 + 1
    packed = np.frombuffer(b"".join(bits.to_bytes(width, "little") for bits in sets), np.uint8)
    return np.unpackbits(packed.reshape(-1, width), axis=1, count=n, bitorder="little").astype(bool)


def closure(start: int, neighbours: Sequence[int], within: int = -1) -> int:
    """All that can be reached from `start` without leaving `within`."""
    reached = frontier = start
    while frontier:
        found = 0
        for variable in members(frontier):
            found |= neighbours[variable]
        frontier = found & within & ~reached
        reached |= frontier
    return reached


@dataclass(frozen=True)
class Ancestry:
    """A graph, seen from an outcome Y that is a function of the variables in `reads`."""

    parents: tuple[int, ...]
    reads: int

    @cached_property
    def ancestors(self) -> list[int]:
        return list(members(closure(self.reads, self.parents)))

    def split(self, coalitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Frontier reduction: the basis of each coalition, and its free variables.

        One sweep against the arrows finds all that reaches Y around the coalition.
        """
        reaches = np.zeros_like(coalitions)
        reaches[:, list(members(self.reads))] = True
        for variable in reversed(self.ancestors):
            is_free = reaches[:, variable] & ~coalitions[:, variable]
            reaches[:, list(members(self.parents[variable]))] |= is_free[:, None]
        return reaches & coalitions, reaches & ~coalitions

    def bases(self) -> Iterator[int]:
        """Each irreducible coalition once, from the empty one to `reads`."""
        stack = [(self.reads, 0)]
        while stack:
            pending, basis = stack.pop()
            while pending:
                latest = pending.bit_length() - 1
                pending ^= 1 << latest
                stack.append((pending, basis | 1 << latest))  # it joins the basis,
                pending |= self.parents[latest]  # or it is free
            yield basis

    def count(self, limit: int | None = None) -> int:
        """The number of bases, found by merging equal pending sets; `limit` + 1 if it is larger."""
        ways = Counter({self.reads: 1})
        for variable in reversed(self.ancestors):
            bit = 1 << variable
            for pending in [pending for pending in ways if pending & bit]:
                count = ways.pop(pending)
                ways[pending ^ bit] += count
                ways[pending ^ bit | self.parents[variable]] += count
            if limit is not None and ways.total() > limit:
                return limit + 1
            if limit is None and len(ways) > MAX_PENDING_SETS:
                raise ValueError(
                    f"This graph has over {ways.total():,} irreducible coalitions, too many to "
                    "count. Pass `limit=` to learn whether they exceed a number."
                )
        return ways[0]

    def is_identifiable(self, feature: int, confounded: Sequence[int]) -> bool:
        """The ID algorithm's verdict on P(reads | do(feature)).

        `confounded[i]` is the set of variables that share a hidden cause with variable i.
        """
        others = ~(1 << feature)
        everything = closure(self.reads, self.parents)
        relevant = left = closure(self.reads & others, self.parents, others)
        while left:
            district = closure(left & -left, confounded, relevant)
            if self._has_hedge(district, everything, confounded):
                return False
            left &= ~district
        return True

    def _has_hedge(self, district: int, scope: int, confounded: Sequence[int]) -> bool:
        """Whether the scope stops shrinking before it is the district (Tian's Identify)."""
        while scope != district:
            smaller = closure(district, self.parents, closure(district, confounded, scope))
            if smaller == scope:
                return True
            scope = smaller
        return False

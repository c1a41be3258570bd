"""Runs many searches in step, so that one call of the model serves every example and output."""

import math
from collections.abc import Generator, Iterable
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ...explanation import Explanation
from ...game import Game
from ..runtime import CachedGame

T = TypeVar("T")
# A search yields coalitions, each as the bits of an integer, and is sent its output's v of them.
Asks = Generator[list[int], list[float], T]
# So many features get a backward pass without them, which shows whom they hide.
_LIKELY_COVERS = 24


def bits(members: Iterable[int]) -> int:
    return sum(1 << i for i in members)


def members_of(coalition: int) -> list[int]:
    return [i for i in range(coalition.bit_length()) if coalition >> i & 1]


def values_of(cached: CachedGame, coalitions: list[int]) -> Tensor:
    """v of the same coalitions in every example, (K, G), on the CPU."""
    return cached.values(
        len(coalitions), lambda rows: _as_rows([coalitions[r] for r in rows.tolist()], cached)
    ).cpu()


class Inquiry:
    """What the searches on one game share: the estimate, all that they learn, and the budget.

    Attributes:
        empty, full: v(∅) and v(all), of shape (G,).
        change: v(all) − v(∅), or 0 where that is only rounding.
        guides: The estimates that say which features to try first, (k, n, G).
        table: v of all coalitions, if the estimate has left it.
        stopped: Whether the budget has ended a search.
    """

    def __init__(self, game: Game, cached: CachedGame, estimate: Explanation, budget: int) -> None:
        self._game, self._cached, self._estimate, self._budget = game, cached, estimate, budget
        self._outputs = cached.n_games // game.shape[0]
        self._seen: list[dict[int, np.ndarray]] = [{} for _ in range(game.shape[0])]
        self.n, self.everything, self.stopped = cached.n, 2**cached.n - 1, False
        self.table = None if cached.known_table is None else cached.known_table.cpu().double()
        ends = cached.ends() if self.table is None else self.table[[0, -1]]
        self.empty, self.full = ends.cpu().double()
        rounding = game.rounding_of_change(self.empty, self.full)
        self.change = (self.full - self.empty).where((self.full - self.empty).abs() > rounding, 0)
        parts = (estimate.shapley, estimate.values, estimate.solo)
        self.guides = torch.stack([p.flatten(0, -2).T.cpu() for p in parts if p is not None])

    @cached_property
    def leave_one_out(self) -> Tensor:
        """v(all) − v(all without i), of shape (n, G)."""
        return self.full - self._values([self.everything ^ 1 << i for i in range(self.n)])

    @cached_property
    def solo(self) -> Tensor:
        """v({i}) − v(∅), of shape (n, G)."""
        return self._values([1 << i for i in range(self.n)]) - self.empty

    def ask(self, game: int, sets: list[list[int]]) -> list[float]:
        """v of these sets of features in one game, or nothing if the budget does not allow it."""
        if self.table is None and self._cached.evaluations + len(sets) > self._budget:
            self.stopped = True
            return []
        return self._values(list(map(bits, sets)))[:, game].tolist()

    def overlaps(self, game: int, side: float) -> np.ndarray | None:
        """How much two features take from each other's effect to one side, (n, n), if known."""
        pairs = self._estimate.negative_pairs if side > 0 else self._estimate.positive_pairs
        if pairs is None:
            return None
        own = pairs.flatten(0, -3)[game].abs().cpu()
        return (own + own.T).numpy()

    def hiding(self) -> Tensor | None:
        """How much i's slope rises without j, (n, n, G), for the j with the largest effects."""
        count = min(self.n, _LIKELY_COVERS, self._budget - self._cached.evaluations - 1)
        if count < 1 or self._game.slope_obstacle:
            return None
        sizes = torch.cat([self.guides, self.leave_one_out[None]]).abs().amax(0)
        likely = (sizes / sizes.amax(0)).nan_to_num().amax(1).topk(count).indices
        without = [self.everything, *(self.everything ^ 1 << j for j in likely.tolist())]
        slopes = self._cached.slopes(_as_rows(without, self._cached))[1].cpu()
        rises = slopes.new_zeros(self.n, *slopes.shape[1:])
        rises[likely] = slopes[1:] - slopes[0]
        rises[likely, likely] = 0
        return rises.transpose(0, 1)

    def run(self, searches: Iterable[tuple[int, Asks[None]]], most: float = math.inf) -> float:
        """Runs searches, each with the index of its game, for `most` evaluations an output.

        It gives the evaluations an output that they took.
        """
        start = self._cached.evaluations
        end = start + most * self._outputs
        waiting: list[tuple[int, Asks[None], list[int] | None]]
        waiting = [(game, search, None) for game, search in searches]
        while waiting := [
            (game, search, asked)
            for game, search, last in waiting
            if (asked := self._advance(game, search, last))
        ]:
            wanted: list[dict[int, None]] = [{} for _ in self._seen]
            for game, _, asked in waiting:
                example = game // self._outputs
                wanted[example] |= {c: None for c in asked or () if not self._knows(example, c)}
            left = int(min(end, self._budget)) - self._cached.evaluations
            if (count := min(max(map(len, wanted)), left)) <= 0:
                self.stopped |= self._budget < end
                break
            self._evaluate([[*own, *[0] * count][:count] for own in wanted])
        return (self._cached.evaluations - start) / self._outputs

    def _values(self, coalitions: list[int]) -> Tensor:
        return values_of(self._cached, coalitions) if self.table is None else self.table[coalitions]

    def _advance(self, game: int, search: Asks[None], asked: list[int] | None) -> list[int]:
        """Answers all that is known. It gives what the search then asks, or [] if that is over."""
        example, output = divmod(game, self._outputs)
        try:
            asked = next(search) if asked is None else asked
            while all(self._knows(example, c) for c in asked):
                asked = search.send([float(self._seen[example][c][output]) for c in asked])
        except StopIteration:
            return []
        return asked

    def _knows(self, example: int, coalition: int) -> bool:
        if coalition not in self._seen[example]:
            if (values := self._cached.memory.peek(_key(coalition, self.n))) is None:
                return False
            self._seen[example][coalition] = values.view(-1, self._outputs)[example].cpu().numpy()
        return True

    def _evaluate(self, wanted: list[list[int]]) -> None:
        """Each example has as many coalitions. Where they are the same, the cache keeps them."""
        if all(own == wanted[0] for own in wanted):
            values = values_of(self._cached, wanted[0])
        else:
            rows = torch.stack([_as_rows(own, self._cached) for own in wanted], 1)
            values = self._cached.values_by_example(rows).cpu()
        by_example = values.view(len(values), -1, self._outputs).transpose(0, 1).numpy()
        for seen, coalitions, own_values in zip(self._seen, wanted, by_example, strict=True):
            seen.update(zip(coalitions, own_values, strict=True))


def _key(coalition: int, n: int) -> bytes:
    return coalition.to_bytes((n + 7) // 8, "little")


def _as_rows(coalitions: list[int], cached: CachedGame) -> Tensor:
    packed = np.frombuffer(b"".join(_key(c, cached.n) for c in coalitions), np.uint8)
    rows = np.unpackbits(packed.reshape(len(coalitions), -1), 1, cached.n, "little")
    return torch.from_numpy(rows).bool().to(cached.device)

"""The estimators' access to a game: in blocks, once each, counted and shared among ranks."""

import math
import sys
from collections.abc import Callable

import torch
from torch import Tensor
from tqdm import tqdm

from ..._base import widest_float
from ...game import Game
from ._memory import Memory
from ._ranks import Ranks

# The most elements in a block of coalitions or slopes. It keeps memory linear in n.
BLOCK_ELEMENTS = 2**21
# What it remembers. Slopes take much room, and seldom come back unless the features are few.
VALUE_BYTES, SLOPE_BYTES = 2**27, 2**23


class CachedGame:
    """Gives results with the games flattened into a last dimension G, ready for long sums.

    Unless the game is noisy, it evaluates no coalition that it remembers. A pass for slopes is
    remembered apart from a forward pass, which may be more precise.
    """

    def __init__(self, game: Game, ranks: Ranks, description: str | None, planned: int) -> None:
        self._game, self._ranks = game, ranks
        self.n, self.n_games, self.device = game.n_features, math.prod(game.shape), game.device
        self.dtype = widest_float(self.device)
        self.evaluations = 0
        self.memory, self._slope_memory = Memory(VALUE_BYTES), Memory(SLOPE_BYTES)
        self.known_table: Tensor | None = None
        self._served = 0
        self._bar = None
        if description is not None and ranks.rank == 0:
            self._bar = tqdm(total=planned, desc=description, unit=" coalitions", file=sys.stderr)

    def arange(self, *bounds: int) -> Tensor:
        return torch.arange(*bounds, device=self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(*shape, self.n_games, dtype=self.dtype, device=self.device)

    def values(self, count: int, coalitions: Callable[[Tensor], Tensor]) -> Tensor:
        """v, of shape (count, G), where `coalitions` builds the rows with the given indices."""
        return self._in_blocks(
            count, lambda rows: self._recall(self.memory, coalitions(rows), self._values)
        )

    def table(self) -> Tensor:
        """v of all coalitions, (2^n, G). Row r holds feature i if bit i of r is set."""
        bits = 2 ** self.arange(self.n)
        self.known_table = self._in_blocks(
            2**self.n, lambda rows: self._recall(None, (rows[:, None] & bits) > 0, self._values)
        )
        return self.known_table

    def ends(self) -> Tensor:
        """v(∅) and v(all), of shape (2, G)."""
        ends = (self.arange(2)[:, None] == 1).expand(-1, self.n)
        # Ranks on different hardware would each know slightly different values.
        if self._ranks.size > 1 or (known := self._game.known_ends) is None:
            return self._recall(self.memory, ends, self._values)
        rows = known.reshape(2, self.n_games).to(self.dtype)
        return self._recall(self.memory, ends, lambda new: rows[new[:, 0].long()])

    def values_by_example(self, coalitions: Tensor) -> Tensor:
        """v, of shape (K, G), where each example has coalitions of its own: (K, B, n)."""
        return self._recall(None, coalitions, self._values)

    def slopes(self, coalitions: Tensor) -> tuple[Tensor, Tensor]:
        """v, of shape (K, G), and the slopes, of shape (K, n, G)."""
        results = self._recall(self._slope_memory, coalitions, self._values_and_slopes, 1 + self.n)
        return results[:, 0], results[:, 1:]

    def expect(self, coalitions: int) -> None:
        """Corrects the bar's total, and with it the time left."""
        if self._bar is not None:
            self._bar.total = max(coalitions, self._served)
            self._bar.refresh()

    def expect_more(self, coalitions: int) -> None:
        self.expect(self._served + coalitions)

    def close(self) -> None:
        if self._bar is not None:
            self.expect(0)
            self._bar.close()

    def _in_blocks(self, count: int, evaluate: Callable[[Tensor], Tensor]) -> Tensor:
        values, size = self.zeros(count), max(1, BLOCK_ELEMENTS // self.n)
        for start in range(0, count, size):
            values[start : start + size] = evaluate(self.arange(start, min(start + size, count)))
        return values

    def _recall(
        self,
        memory: Memory | None,
        coalitions: Tensor,
        evaluate: Callable[[Tensor], Tensor],
        *shape: int,
    ) -> Tensor:
        def share(new: Tensor) -> Tensor:
            self.evaluations += len(new)
            return self._ranks.share(new, evaluate, lambda: self.zeros(len(new), *shape))

        self._served += len(coalitions)
        if self._bar is not None:
            self._bar.total = max(self._bar.total, self._served)
        if memory is None or self._game.noisy:
            results = share(coalitions)
        else:
            results = memory.recall(coalitions, share)
        if self._bar is not None:
            self._bar.update(self._served - self._bar.n)
        return results

    def _on_batch(self, count: int) -> None:
        if self._bar is not None:
            self._bar.update(min(count * self._ranks.size, self._served - self._bar.n))

    def _values(self, coalitions: Tensor) -> Tensor:
        evaluate = self._game.values if coalitions.ndim == 2 else self._game.values_by_example
        values = evaluate(coalitions, self._on_batch)
        return values.reshape(len(coalitions), self.n_games).to(self.dtype)

    def _values_and_slopes(self, coalitions: Tensor) -> Tensor:
        values, slopes = self._game.slopes(coalitions, self._on_batch)
        joined = torch.cat([values[..., None], slopes], -1)
        return joined.view(len(coalitions), self.n_games, 1 + self.n).mT.to(self.dtype)

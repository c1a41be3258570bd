"""Shares coalitions, and errors, among the ranks of a `torch.distributed` group."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..._base import settle_seed
from ...game import Game
from .._settings import Settings


class Ranks:
    """The processes that work on one estimate. Without a group, this process is the only one."""

    def __init__(self, group: Any) -> None:
        is_group = group is not None and isinstance(group, dist.ProcessGroup)
        self._group = group
        self.rank = dist.get_rank(group) if is_group else 0
        self.size = dist.get_world_size(group) if is_group else 1

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """For work that comes before `agree`, where the other ranks then hear of its error."""
        try:
            yield
        except Exception as error:
            if self.size > 1:
                self._gather(f"Rank {self.rank}: {error}")
            raise

    def must_start_again(self, game: Game) -> bool:
        """Whether any rank's values may be wrong, since they took a shortcut that later failed."""
        took, failed = zip(*self._gather((game.took_shortcut, game.shortcut_failed)), strict=True)
        if is_doubtful := any(took) and any(failed):
            game.shortcut_failed = True
        return is_doubtful

    def agree(self, game: Game, settings: Settings) -> int:
        """Checks that every rank plays the same game, and gives the first rank's seed."""
        seed = settle_seed(settings.seed)
        if self.size == 1:
            return seed
        ends = torch.tensor([[False], [True]], device=game.device).expand(2, game.n_features)
        options = replace(settings, process_group=None, progress=None)
        with self.preparing():
            own = (options, game.n_features, game.shape), game.values(ends).cpu(), seed
        gathered = self._gather(own)
        if errors := [error for error in gathered if isinstance(error, str)]:
            raise ValueError(errors[0])
        problem, outputs, seed = gathered[0]
        for rank, (other_problem, other_outputs, _) in enumerate(gathered):
            if other_problem != problem or not (
                game.noisy or (other_outputs - outputs).abs().max() <= 0.01 * outputs.abs().max()
            ):
                raise ValueError(
                    f"Ranks 0 and {rank} were given different models, inputs or options. With "
                    "process_group, pass the same on every rank; to explain different inputs on "
                    "each, leave it out."
                )
        return seed

    def share(
        self, coalitions: Tensor, evaluate: Callable[[Tensor], Tensor], zeros: Callable[[], Tensor]
    ) -> Tensor:
        """Evaluates this rank's part of the coalitions, and gives the results of all."""
        if self.size == 1:
            return evaluate(coalitions)
        results, own = zeros(), slice(self.rank, None, self.size)
        try:
            if self.rank < len(coalitions):
                results[own] = evaluate(coalitions[own])
        except Exception as error:  # The other ranks must hear of it, or they would wait for ever.
            dist.all_reduce(results.fill_(torch.nan), group=self._group)
            self._gather(f"Rank {self.rank}: {error}")
            # Raised from here and never stored: a cycle through its traceback would keep the
            # group's threads alive, and they can abort the process as it exits.
            raise
        dist.all_reduce(results, group=self._group)
        if results.isnan().any():
            raise ValueError(next(filter(None, self._gather(None)), "A value is NaN."))
        return results

    def _gather(self, item: object) -> list[Any]:
        if self.size == 1:
            return [item]
        items: list[Any] = [None] * self.size
        dist.all_gather_object(items, item, group=self._group)
        return items

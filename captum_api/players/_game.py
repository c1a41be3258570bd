"""The game of a user's function, which an executor may call for many coalitions at once."""

import math
import reprlib
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from ..game import Game, OnBatch

# The most calls that wait in an executor at once. Each holds its list of players.
_GROUP = 4096


class FunctionGame(Game):
    """v(S) is what `value` gives for the list of the present players. It is asked once for each."""

    shape, result_dtype = (1,), torch.float64

    def __init__(
        self, value: Callable[[list[Any]], Any], players: dict[str, Any], executor: Executor | None
    ) -> None:
        self.n_features = len(players)
        self._value, self._players, self._executor = value, players, executor
        self._known: dict[bytes, float] = {}

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        rows = [row.tobytes() for row in coalitions.numpy()]
        new = [row for row in dict.fromkeys(rows) if row not in self._known]
        for start in range(0, len(new), _GROUP):
            # After an error or an interrupt, the calls that still wait are cancelled.
            with ExitStack() as waiting:
                calls = {row: self._start(row, waiting) for row in new[start : start + _GROUP]}
                for row, result in calls.items():
                    self._known[row] = self._finish(row, result)
                    if on_batch:
                        on_batch(1)
        return torch.tensor([self._known[row] for row in rows], dtype=torch.float64)[:, None]

    def _start(self, row: bytes, waiting: ExitStack) -> Callable[[], Any]:
        # As an argument of `submit`, Dask would search the list for its own keys and tasks.
        call = partial(self._value, list(compress(self._players.values(), row)))
        if self._executor is None:
            return call
        future = self._executor.submit(call)
        waiting.callback(future.cancel)
        return future.result

    def _finish(self, row: bytes, result: Callable[[], Any]) -> float:
        try:
            number = result()
        except Exception as error:
            raise ValueError(self._complaint(f"failed with {error!r}", row)) from error
        try:
            is_finite = math.isfinite(number)
        except (TypeError, ValueError):
            is_finite = False
        if not is_finite:
            raise ValueError(self._complaint(f"returned {reprlib.repr(number)}", row))
        return float(number)

    def _complaint(self, what: str, row: bytes) -> str:
        return (
            f"value {what} for the players {list(compress(self._players, row))}. It must return "
            "one finite number for any list of the players, even an empty one."
        )

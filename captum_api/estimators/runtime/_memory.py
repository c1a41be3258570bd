"""The results of coalitions that were evaluated before."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_BYTES_OF_AN_ENTRY = 130


class Memory:
    """A row of results for each coalition, whose key is its bits, feature 0 the lowest.

    Once it is full, it keeps what it has: the coalitions that come back most often come first.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._rows = most_bytes, torch.empty(0)
        self._slots: dict[bytes, int] = {}

    def peek(self, key: bytes) -> Tensor | None:
        return None if (slot := self._slots.get(key)) is None else self._rows[slot]

    def recall(self, coalitions: Tensor, evaluate: Callable[[Tensor], Tensor]) -> Tensor:
        """The result of each row of (K, n). `evaluate` gets the new ones, each once."""
        packed = np.packbits(coalitions.cpu().contiguous().numpy(), axis=1, bitorder="little")
        keys = packed.view(f"V{packed.shape[1]}").ravel().tolist()
        slots, known = self._slots, len(self._slots)
        next_free = iter(slots.__len__, None)  # With `map`, the loop stays out of Python.
        found = np.fromiter(map(slots.setdefault, keys, next_free), np.int64, len(keys))
        if len(slots) == known:
            return _take(self._rows, found)
        is_new, rows = found >= known, np.empty(len(slots) - known, dtype=np.int64)
        rows[found[is_new] - known] = is_new.nonzero()[0]
        fresh = evaluate(coalitions if len(rows) == len(keys) else _take(coalitions, rows))
        self._store(known, fresh, packed.shape[1])
        if len(rows) == len(keys):
            return fresh
        if not is_new.all():
            old = found[~is_new]
            fresh = torch.cat([fresh, _take(self._rows, old)])
            found[~is_new] = known + len(rows) + np.arange(len(old))
        return _take(fresh, found - known)

    def _store(self, start: int, fresh: Tensor, key_bytes: int) -> None:
        room = self._most_bytes // (_BYTES_OF_AN_ENTRY + key_bytes + fresh[0].nbytes)
        for _ in range(len(self._slots) - room):
            self._slots.popitem()
        if (stop := len(self._slots)) > len(self._rows):
            grown = fresh.new_empty(min(stop + start, room), *fresh.shape[1:])
            if start:
                grown[:start] = self._rows[:start]
            self._rows = grown
        if stop > start:
            self._rows[start:stop] = fresh[: stop - start]


def _take(tensor: Tensor, rows: np.ndarray) -> Tensor:
    return tensor.index_select(0, torch.from_numpy(rows).to(tensor.device))

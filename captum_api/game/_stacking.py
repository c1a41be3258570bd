"""Spot checks that a model gives a row the same output in a batch as alone.

A few probes cannot vouch for that: a model may scale by its batch's maximum, or serve only so many
rows. So the checks are made on the real batches.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .._base import agree
from ._batching import is_out_of_memory
from ._evaluation import Evaluator
from ._noise import is_noisy

# From coalitions and reference rows to values, or to values and slopes along a last dimension.
Evaluate = Callable[[Tensor, Tensor | None], Tensor]


class SpotCheck:
    """Checks any batch larger than those before, and the first of calls 1, 2, 4, 8 and so on.

    Attributes:
        found_noise: Whether a check failed because the model is random at some coalitions.
    """

    def __init__(self, evaluator: Evaluator, ends: Tensor) -> None:
        self._evaluator, self._ends = evaluator, ends
        self._calls, self.largest, self.found_noise = 0, 1, False

    def is_due(self, size: int) -> bool:
        self._calls += size > 1
        return size > self.largest or (size > 1 and self._calls.bit_count() == 1)

    def checked(self, evaluate: Evaluate, coalitions: Tensor, rows: Tensor | None) -> Tensor | None:
        """What one stacked call gives, or None if its outputs are not those of separate calls."""
        evaluator, size = self._evaluator, len(coalitions)
        try:
            results = evaluate(coalitions, rows)
        except Exception as error:  # Unless stacking caused it, separate calls raise it again.
            if is_out_of_memory(error):
                raise
            return None
        picks = np.array(sorted({self._faintest(coalitions), size // 2, size - 1}))
        chosen = torch.from_numpy(picks).to(coalitions.device)
        some = coalitions.index_select(0, chosen), None if rows is None else rows[chosen]
        one_by_one = partial(evaluator.values_one_by_one, *some)
        alone = one_by_one()
        seen, is_half = torch.cat([self._ends, alone]), evaluator.half_precision
        has_slopes = results.ndim > alone.ndim
        values = results[..., 0] if has_slopes else results
        is_sound = agree(values.index_select(0, chosen), alone, seen, is_half)
        if has_slopes and not is_sound:  # A pass for gradients may round more than a plain one.
            is_sound = agree(evaluator.values(coalitions, rows)[chosen], alone, seen, is_half)
        self.found_noise = not is_sound and is_noisy(one_by_one, alone, seen, is_half)
        self.largest = max(self.largest, size) if is_sound else 1
        return results if is_sound else None

    def _faintest(self, coalitions: Tensor) -> int:
        """The row that leaves the baseline by least, which a batch's statistics change most."""
        distances = coalitions.numpy(force=True)[:, 0] @ self._evaluator.distances
        return int(np.where(distances > 0, distances, np.inf).argmin())

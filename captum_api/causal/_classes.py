"""Exact Shapley values from one evaluation for each class of coalitions."""

import math
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._ancestry import to_matrix
from ._simulation import Simulation

CLASSES_PER_PASS = 4096


def class_weights(basis: np.ndarray, free: np.ndarray) -> np.ndarray:
    r"""(K, n): what each class's value adds to each variable's Shapley value.

    With b members and f free variables, a member gets $1 / (b \binom{b+f}{b})$ and a free variable
    $-1 / (f \binom{b+f}{b})$.
    """
    sizes = list(zip(basis.sum(1).tolist(), free.sum(1).tolist(), strict=True))
    gain = np.array([_share(b, f) for b, f in sizes])
    loss = np.array([_share(f, b) for b, f in sizes])
    return basis * gain[:, None] - free * loss[:, None]


@cache
def _share(own: int, other: int) -> float:
    return 1 / (own * math.comb(own + other, own)) if own else 0.0


def shapley_from_classes(
    simulation: Simulation, rows: Tensor, advance: Callable[[int], Any]
) -> tuple[Tensor, Tensor, Tensor]:
    """Replicates of the Shapley values (B, 1 + groups, variables), ν(∅) and ν(all)."""
    ancestry, n = simulation.ancestry, rows.shape[1]
    shapley = torch.zeros(len(rows), 1 + simulation.n_groups, n, dtype=torch.float64)
    bases, empty = ancestry.bases(), None
    while some := list(islice(bases, CLASSES_PER_PASS)):
        basis, free = ancestry.split(to_matrix(some, n))
        values = simulation.values(basis, rows, advance)
        empty = values[0] if empty is None else empty
        # A variable's weights add up to 0, so subtracting ν(∅) only spares digits.
        weights = torch.tensor(class_weights(basis, free))
        shapley += torch.einsum("kbg,kn->bgn", values - empty, weights)
    assert empty is not None
    return shapley, empty, values[-1]

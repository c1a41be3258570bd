"""Rank correlation between maps."""

import torch
from torch import Tensor


def rank_correlation(first: Tensor, second: Tensor, held: Tensor) -> Tensor:
    """Spearman's correlation of each row of two (B, n) tensors, over the features `held`.

    Two flat maps are the same map and give 1. One flat map gives 0.
    """
    rows = zip(first, second, held, strict=True)
    return torch.stack([_correlation(a[keep], b[keep]) for a, b, keep in rows])


def _correlation(first: Tensor, second: Tensor) -> Tensor:
    a, b = _centred_ranks(first), _centred_ranks(second)
    if not (a.any() and b.any()):
        return torch.tensor(float(torch.equal(a, b)), dtype=torch.float64)
    return (a @ b / (a.norm() * b.norm())).clamp(-1, 1)


def _centred_ranks(values: Tensor) -> Tensor:
    """Tied values share their mean rank."""
    _, groups, counts = values.unique(return_inverse=True, return_counts=True)
    return (2 * counts.cumsum(0) - counts - len(values)).double()[groups] / 2

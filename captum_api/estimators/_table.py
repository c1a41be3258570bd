"""Tables of all coalitions, (2^n, G). Row r holds feature i if bit i of r is set."""

import torch
from torch import Tensor

# The games are taken a few at a time, so that their table stays in the processor's cache.
_TABLE_ELEMENTS = 2**18


def games_at_a_time(n: int) -> int:
    return max(1, _TABLE_ELEMENTS // 2**n)


def halves(table: Tensor, bit: int) -> tuple[Tensor, ...]:
    """The sets without a feature, and the same sets with it."""
    return table.view(-1, 2, 2**bit, table.shape[1]).unbind(1)


def set_sizes(n: int, dtype: torch.dtype, device: torch.device | None = None) -> Tensor:
    """How many features each row holds: (2^n,)."""
    sizes = torch.zeros(1, dtype=dtype, device=device)
    for _ in range(n):
        sizes = torch.cat([sizes, sizes + 1])
    return sizes

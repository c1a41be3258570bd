"""The definitions, from the table of all 2^n coalitions."""

import math

import torch
from torch import Tensor

from ._meter import Meter
from ._parts import Parts
from ._settings import Settings


def solve_exactly(meter: Meter, settings: Settings) -> Parts:
    n = meter.n
    bits = 2 ** meter.arange(n)  # Row r of the table holds feature i if bit i of r is set.
    table = meter.values(2**n, lambda rows: (rows[:, None] & bits) > 0)
    weights = _weights(n, table)
    positive_pairs, negative_pairs = meter.zeros(n, n), meter.zeros(n, n)
    for i in range(1, n):
        marginals = _difference(table, i)
        for j in range(i):
            interactions = _difference(marginals, j)
            positive_pairs[i, j] = positive_pairs[j, i] = weights @ interactions.clamp(min=0)
            negative_pairs[i, j] = negative_pairs[j, i] = weights @ interactions.clamp(max=0)
    solo = table[bits] - table[0]
    positive, negative = positive_pairs.sum(1), negative_pairs.sum(1)
    shapley = solo + positive + negative
    return Parts(
        values=solo + positive if settings.rule == "api" else shapley,
        std_error=torch.zeros_like(solo),
        output=table[-1],
        baseline_output=table[0],
        solo=solo,
        positive=positive,
        negative=negative,
        shapley=shapley,
        positive_pairs=positive_pairs if settings.pairs else None,
        negative_pairs=negative_pairs if settings.pairs else None,
    )


def _difference(table: Tensor, bit: int) -> Tensor:
    """f(T ∪ {bit}) − f(T), as a table over the other features."""
    without, with_ = table.view(-1, 2, 2**bit, table.shape[1]).unbind(1)
    return (with_ - without).flatten(0, 1)


def _weights(n: int, like: Tensor) -> Tensor:
    """w(T) = 1 / (n · C(n − 1, |T|)), for each subset T of n − 2 features."""
    sizes = torch.zeros(1, dtype=torch.int64, device=like.device)
    for _ in range(n - 2):
        sizes = torch.cat([sizes, sizes + 1])
    return like.new_tensor([1 / (n * math.comb(n - 1, size)) for size in range(n)])[sizes]

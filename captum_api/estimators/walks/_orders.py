"""The orders in which the features arrive, and the error of a mean over them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .._errors import variance_of_rare_steps

# Pairs agree if their sums spread by less than this share of the single walks' spread. Reversing a
# walk through a smooth game seldom cancels that much.
_AGREEMENT = 0.1


@dataclass(frozen=True)
class Round:
    """Walks that were drawn together. Different rounds are independent.

    Attributes:
        ranks: Each feature's position in each walk, of shape (k, n).
        pairs_by_stratum: For a Latin design, each feature's reversed pairs in the order of its
            arrival times, of shape (k // 2, n). Walks 2p and 2p + 1 are pair p.
    """

    ranks: Tensor
    pairs_by_stratum: Tensor | None = None

    def variance_of_sum(self, results: Tensor) -> Tensor:
        """The variance of the sum of the walks' results (k, n, G). One walk gives NaN."""
        k = len(results)
        if k == 1:
            return torch.full_like(results[0], torch.nan)
        deviations = results - results.mean(0)
        per_walk = deviations.square().sum(0) / (k - 1)
        if self.pairs_by_stratum is None or k < 4:
            return k * per_walk + variance_of_rare_steps(results)
        # Pairs from neighbouring strata differ by little but their noise.
        m = k // 2
        sums = results[0 : 2 * m : 2] + results[1 : 2 * m : 2]
        neighbours = sums.gather(0, self.pairs_by_stratum[..., None].expand_as(sums))
        per_pair = neighbours.diff(dim=0).square().mean(0) / 2
        # Pairs may agree by chance, as under an AND. One walk could then have gone another way.
        agree = per_pair <= _AGREEMENT**2 * per_walk
        own = (m * per_pair).maximum(agree * deviations.abs().amax(0).square())
        return own + (k % 2) * per_walk + variance_of_rare_steps(sums)


def draw_round(
    sampler: str, k: int, n: int, generator: torch.Generator, device: torch.device
) -> Round:
    """Draws on the CPU, so that a seed gives the same walks on every device."""

    def uniform(rows: int) -> np.ndarray:
        return torch.rand(rows, n, generator=generator, dtype=torch.float64, device="cpu").numpy()

    def ranks(times: np.ndarray) -> np.ndarray:
        return times.argsort(1).argsort(1)

    if sampler == "iid":
        return Round(torch.from_numpy(ranks(uniform(k))).to(device))
    # A feature arrives at the times u and 1 − u in a pair of walks, and once in each k-th of
    # (0, 1) overall. With k odd, the last walk holds all the middle times, in a random order.
    m, drawn = k // 2, uniform(3 * (k // 2) + k % 2)
    deal, offset, coin = drawn[: 3 * m].reshape(3, m, n)
    pairs_by_stratum = deal.argsort(0)
    early = (pairs_by_stratum.argsort(0) + offset) / k
    first = ranks(np.where(coin < 0.5, early, 1 - early))
    paired = np.concatenate([first, n - 1 - first], 1).reshape(2 * m, n)
    walks = np.concatenate([paired, drawn[3 * m :].argsort(1)])
    return Round(*(torch.from_numpy(part).to(device) for part in (walks, pairs_by_stratum)))


def inverse(permutations: Tensor) -> Tensor:
    """Turns orders of arrival (k, n) into ranks, and ranks into orders."""
    positions = torch.arange(permutations.shape[1], device=permutations.device)
    return torch.empty_like(permutations).scatter_(
        1, permutations, positions.expand_as(permutations)
    )

"""Walks: features arrive one by one, and the absent ones book the change in their contribution.

`ranks` (W, n) holds each feature's position in W walks. After t features have arrived, the
coalition is `ranks < t`, and `path[:, t]` is its value.
"""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .._sampling import Sampler, unit_of
from ..runtime import BLOCK_ELEMENTS
from ._orders import draw_round, inverse


class Anchors(NamedTuple):
    """What all walks share: v(∅), v(all) and, to book, v of each single and the marginals at ∅."""

    empty: Tensor
    full: Tensor
    singles: Tensor | None = None
    marginals: Tensor | None = None


class Walks(Sampler):
    """A subclass says where the marginal contributions come from."""

    # A round's results are held together, so its size bounds the memory.
    largest_round = 128

    @abstractmethod
    def anchors(self) -> Anchors: ...

    @abstractmethod
    def marginals(self, ranks: Tensor, path: Tensor, steps: range) -> Tensor:
        """Each feature's marginal contribution at each of L steps: (W, L, n, G)."""

    def fill_path(self, path: Tensor, anchors: Anchors, ranks: Tensor) -> None:
        """Evaluates the path between its ends, unless `marginals` does."""

    def observe(self, changes: Tensor, absent: Tensor, sizes: Tensor) -> None:
        """Is shown the changes (W, L, n, G) of every feature, absent or not, block by block."""

    def singles_full_and_empty(self, count: int) -> Tensor:
        n, features = self.cached.n, self.cached.arange(self.cached.n)
        return self.cached.values(count, lambda r: (r[:, None] == features) | (r[:, None] == n))

    def first_ranks(self, generator: torch.Generator) -> Tensor:
        """Those of the first round that `run` would draw from this generator, on the CPU."""
        size, n = next(self.round_sizes()), self.game.n_features
        return draw_round(self.settings.sampler, size, n, generator, torch.device("cpu")).ranks

    def run_round(self, walks: int) -> Tensor:
        cached, settings = self.cached, self.settings
        drawn = draw_round(settings.sampler, walks, cached.n, self.generator, cached.device)
        values = self.walk_round(drawn.ranks)
        if not settings.needs_errors:
            return torch.full_like(values[0], torch.nan)
        scale = unit_of(values)
        return drawn.variance_of_sum(values / scale).sqrt() * scale

    def walk_round(self, ranks: Tensor) -> Tensor:
        """Adds the walks' results to `sums`, and gives each one's values: (W, n, G)."""
        if self.game.noisy:
            return torch.cat([self._walk(self.anchors(), one) for one in ranks.split(1)])
        anchors = self._shared_anchors
        rows = 1 if anchors.singles is None else len(self._steps) + 1
        together = max(1, BLOCK_ELEMENTS // (rows * self.cached.n * self.cached.n_games))
        return torch.cat([self._walk(anchors, some) for some in ranks.split(together)])

    @cached_property
    def _shared_anchors(self) -> Anchors:
        return self.anchors()

    @property
    def stride(self) -> int:
        return self.settings.stride or 1

    @property
    def _steps(self) -> range:
        return range(self.stride, self.cached.n, self.stride)

    def _walk(self, anchors: Anchors, ranks: Tensor) -> Tensor:
        """Each walk's estimate of the values: (W, n, G)."""
        path = self.cached.zeros(len(ranks), self.cached.n + 1)
        path[:, 0], path[:, -1] = anchors.empty, anchors.full
        self.fill_path(path, anchors, ranks)
        results = {"baseline_output": path[:, 0], "output": path[:, -1]}
        if anchors.singles is not None and anchors.marginals is not None:
            positive, negative = self._book(anchors.marginals, ranks, path)
            solo = (anchors.singles - anchors.empty).expand_as(positive)
            results |= {"solo": solo, "positive": positive, "negative": negative}
            up = self.goes_up(anchors.empty, anchors.full)
            results["values"] = self.rule.apply(solo, positive, negative, up)
        if self.stride == 1:
            gains = path.diff(dim=1)
            results["shapley"] = gains.gather(1, ranks[..., None].expand_as(gains))
            results.setdefault("values", results["shapley"])
        for name, result in results.items():
            self.add(name, result.sum(0))
        return results["values"]

    def _book(self, at_empty: Tensor, ranks: Tensor, path: Tensor) -> tuple[Tensor, Tensor]:
        """Each walk's positive and negative bookings, (W, n, G). By pair, they give P and N."""
        cached, n = self.cached, self.cached.n
        positive, negative = cached.zeros(len(ranks), n), cached.zeros(len(ranks), n)
        if self.settings.pairs and "positive_pairs" not in self.sums:
            self.sums |= {
                "positive_pairs": cached.zeros(n, n),
                "negative_pairs": cached.zeros(n, n),
            }
        previous = at_empty.expand(len(ranks), 1, -1, -1)
        length = max(1, BLOCK_ELEMENTS // positive.numel())
        for start in range(0, len(self._steps), length):
            steps = self._steps[start : start + length]
            sizes = cached.arange(steps.start, steps.stop, steps.step)
            marginals = self.marginals(ranks, path, steps)
            absent = (ranks[:, None] >= sizes[:, None])[..., None]
            self.observe(changes := marginals.diff(dim=1, prepend=previous), absent, sizes)
            changes = changes.masked_fill(~absent, 0)
            rises, falls = changes.clamp(min=0), changes.clamp(max=0)
            positive += rises.sum(1)
            negative += falls.sum(1)
            if self.settings.pairs:
                arrivals = inverse(ranks)[:, sizes - 1].flatten()
                for name, booked in (("positive_pairs", rises), ("negative_pairs", falls)):
                    self.sums[name].index_add_(1, arrivals, booked.flatten(0, 1).transpose(0, 1))
            previous = marginals[:, -1:]
        return positive, negative

"""Walks: features arrive one by one, and the absent ones book the change in their contribution."""

from collections import defaultdict

import torch
from torch import Tensor

from . import _marginals
from ._marginals import Anchors
from ._meter import BLOCK_ELEMENTS, Meter
from ._orders import draw_round, inverse
from ._plan import Plan
from ._settings import Settings


class Walker:
    """Runs walks, and keeps the sums of their results by the name of their field in `Parts`."""

    # A round's results are held together, so its size bounds the memory.
    largest_round = 128

    def __init__(
        self, meter: Meter, plan: Plan, settings: Settings, generator: torch.Generator
    ) -> None:
        self._meter, self._plan, self._settings, self._generator = meter, plan, settings, generator
        self._uses_gradient = plan.estimator == "gradient"
        self._books = self._uses_gradient or settings.needs_interactions
        self._steps = range(settings.stride, meter.n, settings.stride)
        self._anchors: Anchors | None = None
        self.sums: dict[str, Tensor] = defaultdict(meter.zeros)
        if settings.pairs:
            for name in ("positive_pairs", "negative_pairs"):
                self.sums[name] = meter.zeros(meter.n, meter.n)

    def run_round(self, walks: int) -> Tensor:
        """Adds a round of walks to the sums, and gives the variance that it adds to the values."""
        meter = self._meter
        drawn = draw_round(self._settings.sampler, walks, meter.n, self._generator, meter.device)
        rows = len(self._steps) + 1 if self._books else 1
        per_walk = rows * meter.n * meter.n_games
        together = max(1, BLOCK_ELEMENTS // per_walk) if self._plan.reuses else 1
        results = [self._walk_together(group) for group in drawn.ranks.split(together)]
        return drawn.variance_of_sum(torch.cat(results))

    def _walk_together(self, ranks: Tensor) -> Tensor:
        """Each walk's estimate of the values: (W, n, G)."""
        anchors = self._current_anchors()
        make_path = _marginals.start_path if self._uses_gradient else _marginals.evaluate_path
        path = make_path(self._meter, anchors, ranks)
        results = {"baseline_output": path[:, 0], "output": path[:, -1]}
        if anchors.singles is not None:
            results["positive"], results["negative"] = self._book(anchors, ranks, path)
            results["solo"] = (anchors.singles - anchors.empty).expand_as(results["positive"])
        if self._settings.stride == 1:
            gains = path.diff(dim=1)
            results["shapley"] = gains.gather(1, ranks[..., None].expand_as(gains))
        results["values"] = self._apply_rule(results)
        for name, result in results.items():
            total = result.sum(0)
            self.sums[name] = self.sums[name] + total if name in self.sums else total
        return results["values"]

    def _apply_rule(self, results: dict[str, Tensor]) -> Tensor:
        if self._settings.rule == "api":
            return results["solo"] + results["positive"]
        if self._uses_gradient:
            return results["solo"] + results["positive"] + results["negative"]
        return results["shapley"]

    def _current_anchors(self) -> Anchors:
        if self._anchors is None or not self._plan.reuses:
            if self._uses_gradient:
                self._anchors = _marginals.gradient_anchors(self._meter)
            elif self._books:
                self._anchors = _marginals.difference_anchors(self._meter)
            else:
                self._anchors = _marginals.end_anchors(self._meter)
        return self._anchors

    def _book(self, anchors: Anchors, ranks: Tensor, path: Tensor) -> tuple[Tensor, Tensor]:
        """Each walk's positive and negative bookings: (W, n, G)."""
        meter = self._meter
        marginals_at = (
            _marginals.gradient_marginals
            if self._uses_gradient
            else _marginals.difference_marginals
        )
        positive, negative = meter.zeros(len(ranks), meter.n), meter.zeros(len(ranks), meter.n)
        assert anchors.marginals is not None
        previous = anchors.marginals.expand(len(ranks), 1, -1, -1)
        length = max(1, BLOCK_ELEMENTS // positive.numel())
        for start in range(0, len(self._steps), length):
            steps = self._steps[start : start + length]
            sizes = meter.arange(steps.start, steps.stop, steps.step)
            marginals = marginals_at(meter, ranks, path, steps)
            absent = ranks[:, None] >= sizes[:, None]
            changes = marginals.diff(dim=1, prepend=previous).masked_fill_(~absent[..., None], 0)
            rises, falls = changes.clamp(min=0), changes.clamp(max=0)
            positive += rises.sum(1)
            negative += falls.sum(1)
            if self._settings.pairs:
                arrivals = inverse(ranks)[:, sizes - 1].flatten()
                for name, booked in (("positive_pairs", rises), ("negative_pairs", falls)):
                    self.sums[name].index_add_(1, arrivals, booked.flatten(0, 1).transpose(0, 1))
            previous = marginals[:, -1:]
        return positive, negative

"""Slopes of the output as hidden layers move from the baseline's activations to the input's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._arguments import check_mask
from ._batching import choose_batches, record_footprint
from ._evaluation import Evaluator
from ._game import OnBatch
from ._model import Model
from ._recording import read_sites
from ._sites import Site
from ._tail import Tail, tails_after
from ._trace import Trace


class LayerPaths:
    """A path for each of some sites, which hold one tensor each.

    Attributes:
        output: The explained output at the inputs, of shape (B,).
        baseline_output: The same at the baselines.
    """

    def __init__(self, trace: Trace, baselines: Tensor, sites: Sequence[Site]) -> None:
        starts, baseline_output = read_sites(trace.model, (baselines,), sites)
        tails = tails_after(trace.model, (trace.inputs,), sites)
        if not tails[0].agree(trace.output.detach(), tails[0].output):
            trace.require_steady()
        self.output, self.baseline_output = (
            whole.flatten()[trace.positions] for whole in (tails[0].output, baseline_output)
        )
        is_flat = tails[0].agree(self.baseline_output, self.output)
        self.paths = [
            Path(tail, start, trace.target, is_flat or torch.equal(start, tail.activations[0]))
            for tail, (start,) in zip(tails, starts, strict=True)
        ]


@dataclass(frozen=True)
class Path:
    """The activations start + share × (end − start).

    `may_be_flat` if they, or the model's output, are the same for the baseline and the input.
    """

    tail: Tail
    start: Tensor
    target: Any
    may_be_flat: bool

    @property
    def end(self) -> Tensor:
        return self.tail.activations[0]

    def slopes(
        self, mask: Tensor, times: Tensor, per_eval: int | None, on_batch: OnBatch
    ) -> Tensor:
        """Each feature's slope in its share, when all have come as far as each time: (K, B, n).

        These are a model game's slopes at ∅, if its input is the shares and its references are
        the times, which lie below 1. Activations with a negative id in `mask` stay at the end.
        """
        times = times.to(self.end.device, torch.promote_types(self.end.dtype, torch.float32))
        whole = times.new_ones(len(self.end), *mask.shape[1:])
        references = times.view(-1, *[1] * whole.ndim)
        features = check_mask(mask, (whole,))
        evaluator = Evaluator(Model(self._at, None), (whole,), (references,), features, self.target)
        evaluator.learn_layout(self.tail.output)
        parts = []

        def work(first: int, stop: int) -> None:
            empty = whole.new_zeros(stop - first, 1, len(features), dtype=torch.bool)
            parts.append(evaluator.slopes(empty, torch.arange(first, stop), coupled=False)[1])
            on_batch(stop - first)

        with record_footprint([self.end]) as footprint:
            work(0, 1)
        size = per_eval if self.tail.stacks else 1
        batches = choose_batches(footprint, [self.end], size, backward=True)
        batches.run(len(times) - 1, lambda first, stop: work(first + 1, stop + 1))
        return self._checked(torch.cat(parts).flatten(2) / (1 - times[:, None, None]))

    def _at(self, shares: Tensor) -> Any:
        shares = shares.unflatten(0, (-1, len(self.end)))
        activations = torch.addcmul(self.start, shares, self.end - self.start)
        return self.tail(activations.flatten(0, 1).to(self.end.dtype))

    def _checked(self, slopes: Tensor) -> Tensor:
        if not slopes.isfinite().all():
            raise ValueError(
                "The gradient is NaN or infinite between the baseline and the input. Pass a "
                "baseline that the model can take."
            )
        if not (slopes.any() or self.may_be_flat):
            raise ValueError(
                f"{self.tail.site} has a gradient of 0 at all its positions, so the output does "
                "not depend on them. Pass an earlier layer, or another target."
            )
        return slopes

"""Marginal contributions along walks, from forward differences or from slopes.

`ranks` (W, n) holds each feature's position in W walks. After t features have arrived, the
coalition is `ranks < t`, and `path[:, t]` is its value.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._meter import Meter


@dataclass(frozen=True)
class Anchors:
    """What all walks share: v(∅), v(all), v of each feature alone, and the marginals at ∅."""

    empty: Tensor
    full: Tensor
    singles: Tensor | None = None
    marginals: Tensor | None = None


def end_anchors(meter: Meter) -> Anchors:
    empty, full = meter.ends()
    return Anchors(empty, full)


def difference_anchors(meter: Meter) -> Anchors:
    values = _singles_full_and_empty(meter, meter.n + 2)
    singles, full, empty = values[:-2], values[-2], values[-1]
    return Anchors(empty, full, singles, singles - empty)


def gradient_anchors(meter: Meter) -> Anchors:
    empty, slopes = meter.slopes(torch.zeros(1, meter.n, dtype=torch.bool, device=meter.device))
    values = _singles_full_and_empty(meter, meter.n + 1)
    return Anchors(empty[0], values[-1], values[:-1], slopes[0])


def _singles_full_and_empty(meter: Meter, count: int) -> Tensor:
    features = meter.arange(meter.n)
    return meter.values(
        count, lambda rows: (rows[:, None] == features) | (rows[:, None] == meter.n)
    )


def start_path(meter: Meter, anchors: Anchors, ranks: Tensor) -> Tensor:
    """The path, of shape (W, n + 1, G), with its two ends filled in."""
    path = meter.zeros(len(ranks), meter.n + 1)
    path[:, 0], path[:, -1] = anchors.empty, anchors.full
    return path


def evaluate_path(meter: Meter, anchors: Anchors, ranks: Tensor) -> Tensor:
    path, first = start_path(meter, anchors, ranks), 1
    if anchors.singles is not None and meter.n > 1:
        path[:, 1], first = anchors.singles[ranks.argmin(1)], 2
    steps = meter.n - first

    def coalitions(rows: Tensor) -> Tensor:
        return ranks.index_select(0, rows // steps) < (first + rows % steps)[:, None]

    values = meter.values(len(ranks) * steps, coalitions)
    path[:, first:-1] = values.view(len(ranks), steps, meter.n_games)
    return path


def difference_marginals(meter: Meter, ranks: Tensor, path: Tensor, steps: range) -> Tensor:
    """v(S ∪ {i}) − v(S) for the absent features at each step: (W, L, n, G). Reads the path."""
    # The feature that arrives next is on the path. Evaluate those that arrive later.
    row, later = torch.triu_indices(len(steps), meter.n, steps[0] + 1, device=meter.device)

    def coalitions(rows: Tensor) -> Tensor:
        walk, cell = ranks[rows // len(row)], rows[:, None] % len(row)
        return (walk < steps[0] + row[cell]) | (walk == later[cell])

    values = meter.values(len(ranks) * len(row), coalitions)
    by_rank = path[:, steps.start + 1 : steps.stop + 1, None].repeat(1, 1, meter.n, 1)
    by_rank[:, row, later] = values.view(len(ranks), len(row), meter.n_games)
    by_feature = by_rank.gather(2, ranks[:, None, :, None].expand_as(by_rank))
    return by_feature - path[:, steps.start : steps.stop, None]


def gradient_marginals(meter: Meter, ranks: Tensor, path: Tensor, steps: range) -> Tensor:
    """The slopes at each step: (W, L, n, G). Fills in the path on the way."""
    sizes = meter.arange(steps.start, steps.stop, steps.step)
    values, slopes = meter.slopes((ranks[:, None] < sizes[:, None]).flatten(0, 1))
    path[:, sizes] = values.unflatten(0, (len(ranks), len(steps)))
    return slopes.unflatten(0, (len(ranks), len(steps)))

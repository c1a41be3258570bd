"""Whether a large change of the image stays in its place in a layer, as faint noise may.

One window of the image is set to the baseline. In some models that rewrites the deep cells
everywhere, so the credit of a cell is no longer that of the pixels under it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..game import Hidden, Trace
from ._cells import Cells

# The window covers 2 × 2 of 8 × 8 patches.
PATCHES, WINDOW = 8, 2
# A layer spills if the cells outside the window change by more than both of these shares: of the
# change inside, and of how much cells differ anyway. See docs/results/class-maps.md.
OF_INSIDE, OF_SPREAD = 1 / 3, 3 / 4


class Spill:
    """One forward pass, without the window in which each image is farthest from its baseline."""

    def __init__(self, trace: Trace, baselines: Tensor, wanted: Sequence[Hidden]) -> None:
        step = baselines - trace.inputs
        self.trace, self.windows = trace, _windows(step.cpu().float())
        self.changes = trace.changes(step * self.windows.to(step), wanted)

    def shows_in(self, hidden: Hidden, cells: Cells) -> bool:
        is_cell = cells.mask(hidden.values.shape).flatten() >= 0
        values, changes = (
            tensor.movedim(cells.channel_dim, -1).flatten(1, -2).cpu().float()[:, is_cell]
            for tensor in (hidden.values, self.changes[hidden])
        )
        seen = F.pad(self.windows, [-margin for margin in cells.margins])
        covered = F.adaptive_avg_pool2d(seen, cells.size).flatten(1)
        return self.trace.for_any(map(_spills, values, changes, covered))


def _windows(step: Tensor) -> Tensor:
    """Ones in each image's window, and zeros around it: (B, 1, H, W)."""
    distances = F.adaptive_avg_pool2d(step.square().sum(1, keepdim=True), PATCHES)
    sums = F.avg_pool2d(distances, WINDOW, 1)
    corners = torch.zeros_like(sums).flatten(1).scatter(1, sums.flatten(1).argmax(1, True), 1)
    patches = F.max_pool2d(F.pad(corners.view_as(sums), [WINDOW - 1] * 4), WINDOW, 1)
    return F.interpolate(patches, step.shape[2:])


def _spills(values: Tensor, changes: Tensor, covered: Tensor) -> bool:
    """Of one image's (cells, channels), and the share of each cell that the window covers.

    What all cells share is subtracted, and medians pass over a transformer's few huge tokens.
    """
    if not (outside := covered == 0).any():
        return False
    moved = (changes - changes[outside].mean(0)).norm(dim=1)
    inside = (moved * covered).sum() / covered.sum()
    spread = (values - values.mean(0)).norm(dim=1)[outside].median()
    return bool(moved[outside].median() > torch.maximum(OF_INSIDE * inside, OF_SPREAD * spread))

"""Where a layer's cells lie over the image, measured by how they respond to noise.

The image gets the same noise three times: evenly, scaled from 0 at the top to 2 at the bottom, and
scaled so from left to right. A cell's response to scaled noise, as a share of its response to
even noise, tells the place of the pixels that it sees. Places run from −1 to 1. The scale is never
negative, since a maximum over equal pixels responds to both signs alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..game import Hidden, Trace

# As a share of the largest pixel. At 0.02 the response of a deep ResNet is far from linear.
NOISE = 0.001
# The grains of noise along the short side. Finer ones fade in the first layers.
GRAINS = 56
# The layers of trained ResNets stay below 0.1, and Hiera's, read row by row, lie near 0.5.
MOST_MISFIT = 0.25
# The cosine of a cell's responses before and after a block. A new order of cells leaves it near 0.
LEAST_LIKENESS = 0.2
# The readings that are tried: tokens that are no patch, and a patch's long side over its short.
MOST_OTHER_TOKENS, MOST_STRETCH = 16, 4
# A margin below this share of the side, as of a convolution without padding, is left alone.
LEAST_MARGIN = 0.05

Margins = tuple[int, int, int, int]


@dataclass(frozen=True)
class Cells:
    """How a layer's activations lie over the image: a cell is a position with all its channels.

    Attributes:
        others: How many tokens are no cell, such as a class token.
        leading: How many of those come before the cells.
        margins: The pixels that the model crops off at the left, right, top and bottom. Those
            that it pads are negative.
    """

    rows: int
    columns: int
    channel_dim: int
    others: int = 0
    leading: int = 0
    margins: Margins = (0, 0, 0, 0)

    @property
    def size(self) -> tuple[int, int]:
        return self.rows, self.columns

    def mask(self, shape: Sequence[int]) -> Tensor:
        """For activations of this shape, each cell's number, row by row; −1 for other tokens."""
        ids = torch.arange(self.rows * self.columns, device="cpu")
        ids = F.pad(ids, (self.leading, self.others - self.leading), value=-1)
        return ids.view([1 if dim in (0, self.channel_dim) else n for dim, n in enumerate(shape)])

    def total(self, activations: Tensor) -> Tensor:
        """The sum over each cell's channels: (B, cells)."""
        wide = torch.promote_types(activations.dtype, torch.float32)
        sums = activations.sum(self.channel_dim, dtype=wide).flatten(1)
        return sums[:, self.leading : self.leading + self.rows * self.columns]

    def over_image(self, values: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
        """Values (K, B, cells) as images (K, B, H, W)."""
        left, right, top, bottom = self.margins
        inner = size[0] - top - bottom, size[1] - left - right
        return F.pad(F.interpolate(values.unflatten(2, self.size), inner, mode=mode), self.margins)


def locate_cells(trace: Trace, wanted: Sequence[Hidden]) -> dict[Hidden, Cells]:
    """The cells of those tensors that have any.

    A tensor to which the graph carries the positions of an earlier one takes its cells from that.
    The probes stop after the last of the others, which in most models is one of the first layers.
    """
    first = next((hidden for hidden in trace.bottlenecks if hidden.follows_weights), None)
    ordered = [hidden for hidden in trace.hidden if hidden in wanted or hidden is first]
    ordered = [one for one in ordered if one.values[0].squeeze().ndim > 1]  # Others are pooled.
    sources = trace.sources_of_positions(ordered)
    measured = _measured(trace, [one for one in ordered if one not in sources], first)
    found = dict(measured)
    for hidden, source in sources.items():
        if source in found and (cells := _carried(found[source], source, hidden)):
            found[hidden] = cells
    if any(one not in found for one in sources):  # Their sources may be too blurred to be read.
        found = _measured(trace, ordered, first)
    return {hidden: found[hidden] for hidden in wanted if hidden in found}


def _carried(cells: Cells, source: Hidden, hidden: Hidden) -> Cells | None:
    """The same cells, or after a convolution or a pooling those of a coarser grid."""
    before, after = source.values.shape, hidden.values.shape
    if before == after:
        return cells
    if len(before) == len(after) == 4 and cells.channel_dim == 1 and cells.size == before[2:]:
        return replace(cells, rows=after[2], columns=after[3])
    return None


def _measured(trace: Trace, probed: Sequence[Hidden], first: Hidden | None) -> dict[Hidden, Cells]:
    """The cells of those tensors that have a reading which agrees with the measured places."""
    noise, size = _noise(trace.inputs), trace.inputs.shape[2:]
    ramps = 1 + _centres([Cells(size[0], size[1], 1)])[0].T.view(2, *size)
    changes = [trace.changes(noise * scale, probed) for scale in (1, *ramps)]
    found: dict[Hidden, Cells] = {}
    even, margins = changes[0], (0, 0, 0, 0)
    for hidden in (hidden for hidden in probed if all(hidden in change for change in changes)):
        last = next(reversed(found), None)
        if last is not None and _keeps_cells(even[last], even[hidden], found[last]):
            found[hidden] = found[last]
        elif reading := _best_reading([change[hidden] for change in changes], size):
            found[hidden] = reading.cells
            if hidden is first:
                margins = _margins(trace, hidden, reading, noise, even[hidden])
    return {hidden: replace(cells, margins=margins) for hidden, cells in found.items()}


def _noise(images: Tensor) -> Tensor:
    grain, generator = max(1, min(images.shape[2:]) // GRAINS), torch.Generator().manual_seed(0)
    shape = 1, images.shape[1], images.shape[2] // grain, images.shape[3] // grain
    noise = F.interpolate(torch.randn(shape, generator=generator, device="cpu"), images.shape[2:])
    return noise * NOISE * (float(images.abs().amax()) or 1)


def _keeps_cells(before: Tensor, after: Tensor, cells: Cells) -> bool:
    """Whether three cells in four respond as in the layer before, where their places are known.

    This serves deep blocks, whose cells see so much that their own places are blurred.
    """
    if before.shape != after.shape:
        return False
    # What all cells share would survive any order, so neighbours are subtracted.
    dim = 2 if cells.channel_dim == 1 else 1
    first, second = before.float().diff(dim=dim), after.to(before).float().diff(dim=dim)
    sizes = [step.square().sum(cells.channel_dim).sqrt() for step in (first, second)]
    likeness = (first * second).sum(cells.channel_dim) / sizes[0] / sizes[1]
    return bool((likeness >= LEAST_LIKENESS).float().mean() >= 3 / 4)


class _Reading(NamedTuple):
    """Cells, how far they are from the places, and the top left and bottom right corners."""

    misfit: float
    cells: Cells
    corners: Tensor


def _best_reading(changes: Sequence[Tensor], size: Sequence[int]) -> _Reading | None:
    tried: list[_Reading] = []
    peak = changes[0].abs().amax().float()  # In this unit, no square underflows.
    unit = changes[0] / peak / peak
    products = [unit * change for change in changes]
    for channel_dim in (1, unit.ndim - 1):
        energy, *moments = (product.sum((0, channel_dim)).float().cpu() for product in products)
        if not (readings := _readings(energy.shape, channel_dim, size)):
            continue
        places = (
            (torch.stack(moments, -1) / energy[..., None] - 1).view(-1, 2).nan_to_num().clamp(-1, 1)
        )
        # A cell that hardly responds says little, and one that responds wildly no more than others.
        weights = (energy / (energy + max(energy.median(), 1e-4 * energy.max()))).view(-1, 1)
        fits, corners = _fits(_centres(readings), places, weights / weights.sum())
        for fit, cells, box in zip(fits.tolist(), readings, corners, strict=True):
            # Blurred places fit many grids, so oblong cells and other tokens need a closer fit.
            stretch = cells.rows * size[1] / (cells.columns * size[0])
            oddity = min(max(stretch, 1 / stretch) ** 2, 3) * (1.5 if cells.others else 1)
            tried.append(_Reading((1 - fit) * oddity, cells, box))
    best = min(tried, key=lambda reading: reading.misfit, default=None)
    return best if best and best.misfit <= MOST_MISFIT else None


def _readings(shape: Sequence[int], channel_dim: int, size: Sequence[int]) -> list[Cells]:
    """The grids that positions of this shape may form. Tokens are read row by row."""
    count = math.prod(shape)
    if len(shape) == 2 and min(shape) > 1:
        return [Cells(shape[0], shape[1], channel_dim)]
    return [
        Cells(rows, cells // rows, channel_dim, others, leading)
        for others in range(MOST_OTHER_TOKENS + 1)
        if (cells := count - others) > max(others, 1)
        for rows in range(1, size[0] + 1)
        if cells % rows == 0
        and 1 / MOST_STRETCH <= rows * rows * size[1] / (cells * size[0]) <= MOST_STRETCH
        for leading in sorted({others, min(others, 1), 0}, reverse=True)
    ]


def _centres(readings: Sequence[Cells]) -> Tensor:
    """Each position's place under each reading: (readings, positions, 2). Other tokens see all."""
    table = torch.tensor([(*cells.size, cells.leading) for cells in readings], device="cpu")
    rows, columns, leading = table.T[..., None]
    ids = torch.arange(math.prod(readings[0].size) + readings[0].others, device="cpu") - leading
    centres = torch.stack([(ids // columns + 0.5) / rows, (ids % columns + 0.5) / columns], -1)
    return (2 * centres - 1) * ((ids >= 0) & (ids < rows * columns))[..., None]


def _fits(centres: Tensor, places: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each reading's fit on its worse axis, and the corners of a line through the places.

    A deep cell sees much of the image, which draws its place to the middle, so the fit is the
    correlation. Nearness to the reading's own places breaks ties, and serves if few cells respond.
    """

    def mean(values: Tensor) -> Tensor:
        return (weights * values).sum(-2, keepdim=True)

    x, y = centres - mean(centres), places - mean(places)
    correlation = (mean(x * y) / (mean(x * x) * mean(y * y)).sqrt().clamp(min=1e-3)).nan_to_num()
    nearness = 1 - 3 * mean((places - centres).square())  # An even spread has the variance 1/3.
    slope = mean(x * y) / mean(x * x)
    middle = mean(places) - slope * mean(centres)
    fits = correlation.lerp(nearness, 0.05).maximum(nearness).amin((1, 2)).nan_to_num(-1)
    return fits, torch.cat([middle - slope, middle + slope], 1)


def _margins(
    trace: Trace, first: Hidden, reading: _Reading, noise: Tensor, even: Tensor
) -> Margins:
    """What the model crops or pads before its first layer. Noise in a margin confirms a crop."""
    (top, left), (bottom, right) = ((1 + reading.corners * torch.tensor([[1], [-1]])) / 2).tolist()
    shares, (height, width) = (left, right, top, bottom), noise.shape[2:]
    if not (max(map(abs, shares)) >= LEAST_MARGIN and max(left + right, top + bottom) < 0.95):
        return 0, 0, 0, 0
    margins = round(left * width), round(right * width), round(top * height), round(bottom * height)
    seen = replace(reading.cells, rows=1, columns=1, margins=margins)
    outside = 1 - seen.over_image(noise.new_ones(1, 1, 1), (height, width), "nearest")
    leak = trace.changes(noise * outside, [first])[first]
    return margins if leak.norm() <= even.norm() / 4 else (0, 0, 0, 0)

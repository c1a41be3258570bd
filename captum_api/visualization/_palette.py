"""The colours of every picture and page: red raises the output, and blue lowers it."""

import torch
from matplotlib.colors import LinearSegmentedColormap
from torch import Tensor

RED, BLUE = "#c9372c", "#2f6db5"
AMBER = "#ffc53d"  # for what the reader should look at first
# An odd number of steps, so that 0 is white.
MAP_COLOURS = LinearSegmentedColormap.from_list("captum_api", [BLUE, "white", RED], N=511)
MAP_OPACITY = 0.75
_BEHIND_TEXT = 0.7  # the strongest share of a colour on which black stays readable


def text_colours(values: Tensor) -> list[tuple[int, ...]]:
    """An RGB background for each value: white at 0, and strongest at the largest magnitude."""
    colours = MAP_COLOURS(0.5 + _BEHIND_TEXT / 2 * relative(values).numpy(force=True), bytes=True)
    return [tuple(colour) for colour in colours[:, :3].tolist()]


def relative(values: Tensor) -> Tensor:
    """Each value as a share of the largest magnitude."""
    return values / values.abs().max().clamp(min=torch.finfo(values.dtype).tiny)

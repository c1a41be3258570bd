"""A few real interactions, which say whether to fit at all and then test the fit."""

import torch
from torch import Tensor

from ._gaussian_process import Plane, WarpedProcess

# Walks get exact zeros right, where a smooth model blurs them into credit.
_MOST_ZEROS = 1 / 3
# The error of walks falls with the interactions on the side that is shown, and that of a fit only
# with the game's distance from a plane. Below this ratio of the two, walks have less error.
_FAINTEST = 0.015


def squares_along(ranks: Tensor) -> Tensor:
    """For each step of the walks (W, n), the four coalitions of one interaction: (K, 4, n).

    They are those of the two features that arrive next, so walks by differences evaluate them too.
    """
    steps = torch.arange(ranks.shape[1] - 1)[:, None]
    before, first, second = (ranks[:, None] < steps), *(ranks[:, None] == steps + i for i in (0, 1))
    corners = [before, before | first, before | second, before | first | second]
    return torch.stack(corners, 2).flatten(0, 1)


def interactions_of(corners: Tensor) -> Tensor:
    """From the values of squares, (K, 4, ...)."""
    return corners[:, 0] - corners[:, 1] - corners[:, 2] + corners[:, 3]


def objection(squares: Tensor, corners: Tensor, sides: Tensor, rounding: Tensor) -> str | None:
    """Why, by the values (K, 4, G) of the squares, walks suit any of the games better."""
    found = interactions_of(corners)
    if ((found.abs() <= rounding).double().mean(0) >= _MOST_ZEROS).any():
        return "many of the interactions are exactly 0"
    plane = Plane(WarpedProcess.terms(squares.flatten(0, 1).double()))
    distance = plane.residuals(corners.flatten(0, 1)).std(0)
    is_faint = (sides * found).clamp(min=0).mean(0) / distance < _FAINTEST
    return "nearly all interactions have one sign" if is_faint.any() else None


def excess_roughness(
    process: WarpedProcess, rows: Tensor, corners: Tensor, generator: torch.Generator
) -> Tensor:
    """How many times too large the process takes an interaction whose square it is not given.

    `rows` (K, 4) are the squares' places in the design. Where a game is flat but for a few large
    steps, the process spreads those over all coalitions, and clipping turns that into credit.
    """
    misses, factors = process.left_out(rows)
    normal = torch.randn(4, 64, generator=generator, dtype=torch.float64)
    drawn = process.unwarp((process.warp(corners)[0] - misses)[..., None] + factors @ normal)
    ratios = interactions_of(drawn).abs().median(1).values / interactions_of(corners).abs()
    return ratios.median().clamp(min=1)

"""What stands in for the parts of a photograph that are left out."""

import torch
from torch import Tensor
from torch.nn import functional as F

BASELINES = ("zero", "black", "mean", "blur")

# The blur's standard deviation, as a share of the short side: 14 pixels of 224.
BLUR_SHARE = 1 / 16


def named_baseline(name: str, inputs: Tensor, black: Tensor) -> Tensor:
    if name == "zero":
        return torch.zeros_like(inputs)
    if name == "black":
        return black.to(inputs).expand_as(inputs).clone()
    if name == "mean":
        return inputs.mean((2, 3), keepdim=True).expand_as(inputs).clone()
    if name == "blur":
        return _blurred(inputs, BLUR_SHARE * min(inputs.shape[2:]))
    raise ValueError(f"baselines must be one of {BASELINES}, a number or a tensor; got {name!r}.")


def _blurred(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur, with the weights renormalised at the borders."""
    rows, columns = (_gaussian_weights(side, sigma).to(images) for side in images.shape[2:])
    return rows @ images @ columns.T


def _gaussian_weights(size: int, sigma: float) -> Tensor:
    positions = torch.arange(size)
    return F.softmax(-0.5 * ((positions[:, None] - positions) / sigma) ** 2, dim=1)

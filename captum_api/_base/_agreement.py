"""The one check that two ways to a model's outputs give the same, up to rounding."""

import torch
from torch import Tensor

from ._checks import widest_float

# Shares of the outputs' range. GPUs round convolutions to TensorFloat-32, which has 10 bits.
_CPU_SHARE, _GPU_SHARE = 2e-4, 4e-3
# A share of the largest output: four steps of bfloat16.
_HALF_SHARE = 0.03


def agree(
    first: Tensor, second: Tensor, seen: Tensor, half_precision: bool = False, slack: float = 1
) -> bool:
    """Whether two results differ only by rounding.

    Args:
        seen: Results (K, ...) that show each output's size and range. If it is flat, all the
            outputs share one scale.
        slack: How many times the usual rounding is allowed.
    """
    if first.shape != second.shape:
        return False
    if torch.equal(first, second):
        return True
    if not torch.equal(first.isfinite(), second.isfinite()):
        return False
    first, second, seen = (
        t.to(value_dtype(seen)).nan_to_num(0, 0, 0) for t in (first, second, seen)
    )
    error, (low, high) = (first - second).abs() / slack, seen.aminmax(dim=0)
    allowed = (_CPU_SHARE if seen.device.type == "cpu" else _GPU_SHARE) * (high - low)
    if (error <= allowed).all():
        return True
    # Rounding follows the activations, so an output near 0 is allowed that of a typical one.
    size = seen.abs().amax((0, 1) if seen.ndim > 1 else 0)
    if half_precision:
        return bool((error <= _HALF_SHARE * size.amax()).all())
    rounding = 16 * torch.finfo(seen.dtype).eps * size.maximum(size.median())
    return bool((error <= allowed + rounding).all())


def value_dtype(values: Tensor) -> torch.dtype:
    """The float type that holds these values."""
    is_wide = values.dtype in (torch.float64, torch.int64, torch.int32)
    return widest_float(values.device) if is_wide else torch.float32

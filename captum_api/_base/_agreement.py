"""The one check that two ways to a model's outputs give the same, up to rounding."""

import numpy as np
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
    share = _CPU_SHARE if seen.device.type == "cpu" else _GPU_SHARE
    # On so few numbers, NumPy takes a fraction of torch's time.
    one, other, known = map(_as_array, (first, second, seen))
    if not all(np.isfinite(x).all() for x in (one, other, known)):
        if (np.isfinite(one) != np.isfinite(other)).any():
            return False
        one, other, known = (np.where(np.isfinite(x), x, 0) for x in (one, other, known))
    error = abs(one - other) / slack
    if (error <= (allowed := share * (known.max(0) - known.min(0)))).all():
        return True
    # Rounding follows the activations, so an output near 0 is allowed that of a typical one.
    size = abs(known).max((0, 1) if known.ndim > 1 else 0)
    if half_precision:
        return bool((error <= _HALF_SHARE * size.max()).all())
    epsilon = torch.finfo(value_dtype(seen)).eps
    typical = np.quantile(size, 0.5, method="lower")
    return bool((error <= allowed + 16 * epsilon * np.maximum(size, typical)).all())


def _as_array(values: Tensor) -> np.ndarray:
    values = values.float() if values.dtype == torch.bfloat16 else values
    return values.numpy(force=True).astype(float)


def value_dtype(values: Tensor) -> torch.dtype:
    """The float type that holds these values."""
    is_wide = values.dtype in (torch.float64, torch.int64, torch.int32)
    return widest_float(values.device) if is_wide else torch.float32

"""Computes a model of 16-bit numbers in float32, and leaves the model as it is.

Values are differences of outputs. In bfloat16, an output near 10 is rounded to a sixteenth.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._switches import uncompiled

HALF_DTYPES = (torch.float16, torch.bfloat16)
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps")
# These round nothing, so a view stays a view and no weight is copied for them.
_READS = frozenset(["__get__", "__getitem__", "view", "size", "dim", "numel"])
_WRITES = frozenset(["__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"])


class Precision:
    """Makes the calls of one model. The first shows whether it has anything in half precision.

    Attributes:
        widens: Whether each operation gets float32 copies of its 16-bit operands, or None before
            the first call.
        is_half: Whether results still carry the rounding of 16 bits. That is so for TorchScript,
            and for kernels that take nothing else.
    """

    def __init__(self) -> None:
        self.widens: bool | None = None
        self.is_half = False

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        if self.widens is False:
            return function(*args)
        mode = _InFloat32()
        try:
            widened = mode.widen(args)
            with uncompiled(), mode:
                result = function(*widened)
            if self.widens is None and mode.met_half and isinstance(result, torch.Future):
                result.wait()  # The mode does not reach another thread, where float32 may fail.
        except Exception:  # The model's own code may object in any way.
            if self.widens or not mode.met_half:
                raise
        else:
            self.widens = self.widens or mode.met_half
            self.is_half |= mode.rounded
            return result
        result = function(*args)
        self.widens, self.is_half = False, True
        return result

    def widened(self, tensor: Tensor) -> Tensor:
        """An input as the model computes with it."""
        return tensor.float() if self.widens and _is_half(tensor) else tensor


class _InFloat32(TorchFunctionMode):
    """Widens one operation's operands at a time, so there is never a whole copy of the weights."""

    met_half = rounded = False

    def widen(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.widen, value))
        if not _is_half(value):
            return value
        self.met_half = True
        return value.float() if isinstance(value, Tensor) else torch.float32

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _READS:  # Code that compares two `dtype`s must find them equal.
            result = func(*args, **kwargs)
            return self.widen(result) if isinstance(result, torch.dtype) else result
        if name == "embedding":
            return self.widen(func(*args, **kwargs))
        if name in ("half", "bfloat16"):
            self.met_half = True
            return args[0].float()
        is_write = name in _WRITES or (name.endswith("_") and not name.endswith("__"))
        if is_write and args and _is_half(args[0]):  # A write into a copy would be lost.
            self.rounded = True
            return func(*args, **kwargs)
        args, kwargs = self.widen(args), {key: self.widen(kwargs[key]) for key in kwargs}
        device = next(filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES), None)
        self.met_half |= device is not None
        with torch.autocast(device, enabled=False) if device else nullcontext():
            result = func(*args, **kwargs)
        self.rounded |= _is_half(result)
        return result


def _is_half(value: object) -> bool:
    dtype = value.dtype if isinstance(value, Tensor) else value
    return isinstance(dtype, torch.dtype) and dtype in HALF_DTYPES

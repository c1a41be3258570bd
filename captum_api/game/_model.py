"""Calls `forward_func` and reads what it returns."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from ._precision import HALF_DTYPES, Precision


class Model:
    """A `forward_func` with its additional arguments, computed in float32 at least."""

    def __init__(self, forward_func: Callable[..., Any], additional_args: object) -> None:
        if not callable(forward_func):
            raise TypeError(
                f"forward_func is a {type(forward_func).__name__}. Pass a module or a function."
            )
        if not isinstance(additional_args, tuple):
            additional_args = () if additional_args is None else (additional_args,)
        self._forward_func, self._additional_args = forward_func, additional_args
        self.module = _module_behind(forward_func)
        self.precision = Precision()
        layers = [] if self.module is None else list(self.module.modules())
        self._scripts = [layer for layer in layers if isinstance(layer, torch.jit.ScriptModule)]
        self._training_layers = [layer for layer in layers if getattr(layer, "training", False)]
        for layer in self._training_layers:
            if isinstance(layer, _BatchNorm) or getattr(layer, "track_running_stats", False):
                raise ValueError(
                    f"The model has a {type(layer).__name__} in training mode, which would mix "
                    "the examples and change its statistics. Call model.eval() first."
                )

    @property
    def has_dropout(self) -> bool:
        return any(isinstance(layer, _DropoutNd) and layer.p > 0 for layer in self._training_layers)

    @property
    def half_precision(self) -> bool:
        """Whether the calls so far were rounded to 16 bits. A script's operations are hidden."""
        hidden = (weight for script in self._scripts for weight in script.parameters())
        return self.precision.is_half or any(weight.dtype in HALF_DTYPES for weight in hidden)

    @property
    def has_batched_arguments(self) -> bool:
        return any(isinstance(arg, Tensor) and arg.ndim for arg in self._additional_args)

    def __call__(self, inputs: Sequence[Tensor], copies: int) -> Any:
        """Calls the function on `copies` stacked batches. The result may be a future."""
        additional = (
            torch.cat([arg] * copies) if isinstance(arg, Tensor) and arg.ndim else arg
            for arg in self._additional_args
        )
        return self.precision.run(self._forward_func, *inputs, *additional)


def _module_behind(function: object) -> nn.Module | None:
    while isinstance(function, partial):
        function = function.func
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, nn.Module) else None


def unwrap(output: Any) -> Any:
    """Waits for a future, and takes the logits of an output that has them."""
    if isinstance(output, torch.Future):
        output = output.wait()
    return getattr(output, "logits", output)


def as_output_tensor(output: Any) -> Tensor:
    """An unwrapped output as a tensor with at least one dimension."""
    if not isinstance(output, Tensor) and isinstance(output, Real | np.ndarray | np.generic):
        array = np.asarray(output)
        by_kind: dict[str, Any] = {"f": array.dtype, "b": np.int64, "i": np.int64}
        output = torch.from_numpy(array.astype(by_kind.get(array.dtype.kind, np.float64)))
    if not isinstance(output, Tensor):
        key = next(iter(output), "logits") if isinstance(output, Mapping) else 0
        raise TypeError(
            f"forward_func returned a {type(output).__name__}, not a tensor or a number. Pass a "
            f"wrapper that picks the tensor, such as `lambda *args: model(*args)[{key!r}]`."
        )
    if output.is_complex() or output.numel() == 0:
        raise ValueError(
            f"forward_func returned {output.dtype} of shape {tuple(output.shape)}. Pass a function "
            "that returns at least one real number."
        )
    return output if output.ndim else output[None]

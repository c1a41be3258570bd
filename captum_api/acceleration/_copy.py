"""Rewrite a copy of a model, and keep each rewrite only if the copy still agrees with it."""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ._agreement import Reference
from ._convolutions import speed_up_convolutions
from ._folding import fold_batch_norms, map_tensors

Rewrite = Callable[[nn.Module], None]


def fast_copy(
    model: nn.Module, example: Tensor | tuple[Any, ...], *, dtype: torch.dtype | None = None
) -> nn.Module:
    """A faster copy of ``model``, in evaluation mode and with frozen weights.

    Batch norms are folded into the layers before them, convolutions use the channels-last layout,
    and on a CPU some are computed with less arithmetic. A rewrite is kept only if the outputs and
    the input gradients on ``example`` stay the same, up to rounding. So a model that cannot be
    sped up comes back as a plain copy. The copy has the model's class, attributes and hooks.

    Args:
        model: Any module. It need not be traceable, and it is not changed.
        example: An input like those that the copy will get, or a tuple of positional arguments.
        dtype: The precision to compute in, such as ``torch.bfloat16``. The copy still takes and
            returns the model's own precision. A half-precision copy is for the ``gradient_model``
            of ``explain_image``, on hardware that has it: as the model itself, it would be
            computed in float32. If the model fails in it, a warning says so and the copy keeps the
            model's precision.

    >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    >>> image = torch.randn(1, 3, 16, 16)
    >>> fast = fast_copy(model, image)
    >>> fast[1], torch.allclose(fast(image), model(image), atol=1e-5)
    (Identity(), True)
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model must be a torch.nn.Module; got {type(model).__name__}. "
            "Copy the module, then wrap the copy in your function."
        )
    if not isinstance(example, Tensor | tuple):
        raise TypeError(
            "example must be a tensor, or a tuple of the model's positional arguments; "
            f"got {type(example).__name__}."
        )
    if dtype not in (None, torch.bfloat16, torch.float16, torch.float32, torch.float64):
        raise ValueError(f"dtype must be None or a float type like torch.bfloat16; got {dtype!r}.")
    arguments = example if isinstance(example, tuple) else (example,)
    with torch.inference_mode(False), torch.enable_grad():
        try:
            plain = _frozen_copy(model)
        except (TypeError, RuntimeError, copy.Error) as error:
            warnings.warn(f"The model cannot be copied ({error}); it is used as is.", stacklevel=2)
            return model
        reference = Reference(plain, arguments)
        rewrites: list[Rewrite] = [
            partial(fold_batch_norms, arguments=arguments),
            _use_channels_last,
            speed_up_convolutions,
        ]
        if (fast := _rewritten(plain, rewrites, reference)) is plain:
            for rewrite in rewrites:
                fast = _rewritten(fast, [rewrite], reference)
        if dtype is None or dtype == reference.dtype:
            return fast
        cast = partial(_compute_in, inner=dtype, outer=reference.dtype)
        if (converted := _rewritten(fast, [cast], reference, dtype)) is fast:
            warnings.warn(
                f"The model fails or differs in {dtype}; the copy keeps {reference.dtype}.",
                stacklevel=2,
            )
        return converted


def _frozen_copy(model: nn.Module) -> nn.Module:
    # deepcopy refuses tensors with a history, such as stored activations and pruned weights.
    detached = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    frozen = copy.deepcopy(model, detached)
    frozen.eval()
    for parameter in frozen.parameters():  # A scripted module has no `requires_grad_`.
        parameter.requires_grad_(False)
    return frozen


def _rewritten(
    model: nn.Module, rewrites: list[Rewrite], reference: Reference, dtype: Any = None
) -> nn.Module:
    """A rewritten copy, or the model itself if that does not agree with the reference."""
    with suppress(Exception):  # The model's own code may object to a rewrite in any way.
        candidate = _frozen_copy(model)
        for rewrite in rewrites:
            rewrite(candidate)
        if reference.agrees_with(candidate, dtype):
            return candidate
    return model


def _use_channels_last(model: nn.Module) -> None:
    """A convolution's output takes the layout of its weight, so inputs need no conversion."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)


def _compute_in(model: nn.Module, inner: torch.dtype, outer: torch.dtype) -> None:
    model.to(inner)
    model.register_forward_pre_hook(partial(_cast_inputs, inner), with_kwargs=True)
    model.register_forward_hook(partial(_cast_output, outer), prepend=True)


def _cast_inputs(dtype: torch.dtype, module: nn.Module, args: Any, kwargs: Any) -> Any:
    return _cast((args, kwargs), dtype)


def _cast_output(dtype: torch.dtype, module: nn.Module, args: Any, output: Any) -> Any:
    return _cast(output, dtype)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    return map_tensors(lambda t: t.to(dtype) if t.is_floating_point() else t, value)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Other hardware emulates bfloat16, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # Older versions of PyTorch do not report the instruction sets.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))

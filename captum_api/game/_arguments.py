"""Checks inputs, baselines, masks and targets, and brings each into one form."""

import math
import operator
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._base import Features

ONE_EXAMPLE = (
    "If dimension 0 is no batch, as with a graph's nodes, pass x[None] to a wrapper such as "
    "`lambda x: model(x[0])`."
)


def check_inputs(inputs: object) -> tuple[Tensor, ...]:
    if isinstance(inputs, Mapping):
        names = ", ".join(map(str, inputs))
        keywords = ", ".join(f"{name}={name}" for name in inputs)
        raise TypeError(
            f"inputs is a {type(inputs).__name__}. Pass its tensors as a tuple, to a wrapper such "
            f"as `lambda {names}: model({keywords})`; those that stay fixed go in "
            "additional_forward_args."
        )
    if isinstance(inputs, list):
        raise TypeError(
            "inputs is a list. Pass a tensor, or tuple(inputs); a model that takes a list needs "
            "the wrapper `lambda *inputs: model(list(inputs))`."
        )
    tensors = inputs if isinstance(inputs, tuple) else (inputs,)
    for tensor in tensors:
        _check_input(tensor)
    sizes = [len(tensor) for tensor in tensors]
    if len(set(sizes)) > 1:
        raise ValueError(
            f"The inputs have {sizes} examples. Pass tensors with the same batch first, and "
            f"anything else in additional_forward_args. {ONE_EXAMPLE}"
        )
    if not any(sizes):
        raise ValueError("inputs is an empty batch. Pass at least one example.")
    return tuple(tensor.detach().contiguous() for tensor in tensors)


def _check_input(tensor: object) -> None:
    if hasattr(tensor, "to_model_input"):
        raise TypeError(
            f"inputs is a {type(tensor).__name__}, which only Captum's LLMAttribution takes. Call "
            "`LLMAttribution(method, tokenizer).attribute(inputs)`."
        )
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"inputs holds a {type(tensor).__name__}. Pass a tensor or a tuple of tensors, for "
            "instance through torch.as_tensor."
        )
    if tensor.is_complex() or tensor.layout != torch.strided:
        raise TypeError(
            f"inputs holds a {tensor.layout} tensor of {tensor.dtype}. Pass a dense float, "
            "integer or bool tensor, and convert it inside forward_func."
        )
    if tensor.ndim == 0:
        raise ValueError("inputs holds a tensor of shape (). Pass one with the batch first.")


def check_baselines(baselines: object, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """One baseline for each input, with its shape, dtype and device."""
    if not isinstance(baselines, tuple | list) and getattr(baselines, "ndim", 0) == 0:
        baselines = (baselines,) * len(inputs)
    checked = []
    for given, tensor in zip(per_input("baselines", baselines, inputs), inputs, strict=True):
        baseline = _like_input("baselines", 0 if given is None else given, tensor)
        if not _broadcasts(baseline.shape, tensor.shape):
            raise ValueError(
                f"baselines has shape {tuple(baseline.shape)}, which does not broadcast to the "
                f"input's {tuple(tensor.shape)}. Pass a number, one row, or a row for each "
                "example; to average over reference rows, pass them as background."
            )
        checked.append(baseline.expand_as(tensor))
    return tuple(checked)


def check_background(background: object, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The reference rows of each input, of shape (R, 1, ...)."""
    checked = []
    for given, tensor in zip(per_input("background", background, inputs), inputs, strict=True):
        rows = _like_input("background", given, tensor)
        fits = rows.ndim == tensor.ndim and _broadcasts(rows.shape[1:], tensor.shape[1:])
        if not fits or len(rows) == 0:
            wanted = ", ".join(["K", *map(str, tensor.shape[1:])])
            raise ValueError(
                f"background has shape {tuple(rows.shape)}. Pass at least one row, in the shape "
                f"({wanted})."
            )
        checked.append(rows[:, None])
    if len({len(rows) for rows in checked}) > 1:
        raise ValueError(
            f"background has {[len(rows) for rows in checked]} rows for the inputs. Pass the same "
            "rows of each."
        )
    return tuple(checked)


def check_mask(feature_mask: object, inputs: tuple[Tensor, ...]) -> Features:
    if feature_mask is None:
        sizes = [math.prod(tensor.shape[1:]) for tensor in inputs]
        ids = torch.arange(sum(sizes), device=inputs[0].device)
        masks = [
            part.view(1, *tensor.shape[1:]).to(tensor.device)
            for part, tensor in zip(ids.split(sizes), inputs, strict=True)
        ]
    else:
        given = per_input("feature_mask", feature_mask, inputs)
        masks = [_check_one_mask(*pair) for pair in zip(given, inputs, strict=True)]
        ids = torch.cat([mask.flatten().to(inputs[0].device) for mask in masks]).unique()
        ids = ids[ids >= 0]
    if len(ids) == 0:
        raise ValueError(
            "There is no feature: the inputs have no element, or every id in feature_mask is "
            "negative. Give at least one element an id of 0 or more."
        )
    return Features(ids, masks, [tensor.shape for tensor in inputs])


def _check_one_mask(given: object, tensor: Tensor) -> Tensor:
    mask = _as_tensor("feature_mask", given)
    if not _broadcasts(mask.shape, tensor.shape):
        raise ValueError(
            f"feature_mask has shape {tuple(mask.shape)}, which does not broadcast to the input's "
            f"{tuple(tensor.shape)}. Pass one such as {(1, *tensor.shape[1:])}."
        )
    ids = mask.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    if mask.is_floating_point() and (fractional := (ids != mask) | mask.isinf()).any():
        raise ValueError(
            f"feature_mask holds the id {mask[fractional][0].item():g}. Pass whole numbers; "
            "resize a mask with nearest-neighbour interpolation."
        )
    return ids.view((1,) * (tensor.ndim - ids.ndim) + ids.shape).to(tensor.device)


def per_input(name: str, value: object, inputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
    if isinstance(value, list) and (len(inputs) > 1 or any(map(torch.is_tensor, value))):
        value = tuple(value)
    values = value if isinstance(value, tuple) else (value,)
    if len(values) != len(inputs):
        raise ValueError(
            f"{name} has {len(values)} part(s) for {len(inputs)} input(s). Pass a tuple with one "
            "for each input."
        )
    return values


def _like_input(name: str, given: object, tensor: Tensor) -> Tensor:
    original = _as_tensor(name, given)
    converted = original.to(tensor.dtype)
    if not tensor.is_floating_point():
        changed = (converted.to(original.dtype) != original) | ((converted < 0) != (original < 0))
        if changed.any():
            raise ValueError(
                f"{name} holds {original[changed][0].item():g}, which an input of {tensor.dtype} "
                "cannot hold. Pass whole numbers in its range, or make the input a float tensor."
            )
    return converted.contiguous().to(tensor.device)


def _as_tensor(name: str, value: object) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach()
    array = np.array(value, order="C")
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} holds a {type(value).__name__} that is not numeric. Pass a number, a tensor "
            "or a NumPy array."
        )
    return torch.from_numpy(array.astype(np.int64) if array.dtype.kind == "u" else array)


def _broadcasts(shape: torch.Size, to: torch.Size) -> bool:
    sizes = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(size in (1, wanted) for size, wanted in sizes)


# As a target: each example's largest output.
LARGEST = object()
_FORMS = "Pass an integer, a tuple of integers, or a list or tensor with one for each example."


def check_target(target: object, n_examples: int) -> Any:
    """None, LARGEST, an int, a tuple, or a list with an int or a tuple for each example."""
    if target is None or target is LARGEST:
        return target
    if isinstance(target, Tensor | np.ndarray):
        labels = target.reshape(-1).tolist()
        if len(labels) != 1 and tuple(target.shape) not in ((len(labels),), (n_examples, 1)):
            raise ValueError(
                f"target is a matrix of shape {tuple(target.shape)}. Pass one label for each "
                "example, such as target.argmax(1), or None to explain every output."
            )
        target = labels[0] if len(labels) == 1 else labels
    if not isinstance(target, list):
        return _check_index(target)
    if len(target) != n_examples:
        raise ValueError(f"target has {len(target)} labels for {n_examples} example(s). {_FORMS}")
    return [_check_index(index) for index in target]


def _check_index(index: Any) -> Any:
    return tuple(map(_check_part, index)) if isinstance(index, tuple) else _check_integer(index)


def _check_part(part: Any) -> Any:
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*(None if bound is None else _check_integer(bound) for bound in bounds))
    return part if part is Ellipsis else _check_integer(part)


def _check_integer(index: Any) -> int:
    if not isinstance(index, bool):
        with suppress(TypeError):
            return operator.index(index)
    raise TypeError(f"target holds {index!r}, which is no integer. {_FORMS}")


def largest_outputs(output: Tensor, n_examples: int) -> Any:
    """The target that picks each example's largest output, or None if it has only one."""
    if len(output) != n_examples or output[0].numel() == 1:
        return None
    flat = output.reshape(n_examples, -1).cpu().double().argmax(1)
    indices = torch.stack(torch.unravel_index(flat, output.shape[1:]), 1).tolist()
    targets = [index[0] if len(index) == 1 else tuple(index) for index in indices]
    target = targets[0] if n_examples == 1 else targets
    warnings.warn(
        f"No target was given, so each example's largest output is explained: target={target}. "
        "Pass target= to choose.",
        stacklevel=2,
    )
    return target


def target_positions(target: Any, shape: torch.Size, device: torch.device) -> Tensor:
    """Where the explained outputs lie in a flattened output of this shape."""
    positions = torch.arange(shape.numel(), device=device).view(shape)
    if target is None:
        return positions
    try:
        if isinstance(target, list):
            chosen = torch.stack([row[i] for row, i in zip(positions, target, strict=True)])
        else:
            chosen = positions[(slice(None), *(target if isinstance(target, tuple) else [target]))]
        if chosen.numel() == 0:
            raise IndexError("it selects nothing")
    except (IndexError, RuntimeError, ValueError) as error:
        remedy = (
            f"Pass indices into the shape {tuple(shape[1:])}."
            if len(shape) > 1
            else "The output has no columns to choose from, so pass target=None."
        )
        raise ValueError(
            f"target={target} is out of range for an output of shape {tuple(shape)}. {remedy}"
        ) from error
    return chosen.clone(memory_format=torch.contiguous_format)

"""Captum's forms of `target`, turned into positions in the flattened output."""

import operator
import warnings
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor


class _Choice(Enum):
    LARGEST = "each example's largest output"


LARGEST = _Choice.LARGEST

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
    if isinstance(index, tuple):
        return tuple(part if part is Ellipsis else _check_part(part) for part in index)
    return _check_integer(index)


def _check_part(part: Any) -> int | slice:
    if isinstance(part, slice):
        bounds = (part.start, part.stop, part.step)
        return slice(*(None if bound is None else _check_integer(bound) for bound in bounds))
    return _check_integer(part)


def _check_integer(index: Any) -> int:
    if not isinstance(index, bool):
        try:
            return operator.index(index)
        except TypeError:
            pass
    raise TypeError(f"target holds {index!r}, which is no integer. {_FORMS}")


def largest_outputs(output: Tensor, n_examples: int) -> Any:
    """The target that picks each example's largest output, or None if it has only one."""
    if len(output) != n_examples or output[0].numel() == 1:
        return None
    flat = output.reshape(n_examples, -1).double().argmax(1)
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

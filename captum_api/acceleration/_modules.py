"""Small helpers on modules and on their nested arguments and outputs."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in nested tuples, lists, mappings and objects with ``logits``."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(part)
    elif hasattr(value, "logits"):
        yield from tensors_in(value.logits)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """``value``, with ``function`` applied to each of ``tensors_in(value)``."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple | list):
        parts = [map_tensors(function, part) for part in value]
        return getattr(value, "_make", type(value))(parts)
    if isinstance(value, dict):
        value = copy.copy(value)
        for key, part in list(value.items()):
            value[key] = map_tensors(function, part)
    elif hasattr(value, "logits"):
        value = copy.copy(value)
        value.logits = map_tensors(function, value.logits)
    return value


def is_customised(module: nn.Module) -> bool:
    """Whether hooks, or a ``forward`` set on the instance, would notice a rewrite."""
    return "forward" in vars(module) or bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def replace_module(model: nn.Module, old: nn.Module, new: nn.Module) -> None:
    """Put ``new`` under every name that ``old`` has."""
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module is old and name:
            model.set_submodule(name, new.eval())

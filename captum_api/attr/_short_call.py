"""Lets `attribute(inputs, baselines, feature_mask)` stand beside Captum's third argument."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from torch import Tensor

from ..game import LARGEST

Method = TypeVar("Method", bound=Callable[..., Any])


def short_call(method: Method) -> Method:
    """Reads a third positional argument as the mask when it cannot be the target."""

    @wraps(method)
    def wrapper(self: object, *args: Any, **kwargs: Any) -> Any:
        has_mask = kwargs.get("feature_mask") is not None or len(args) > 4
        if len(args) < 3 or has_mask or not ("target" in kwargs or _is_mask(args[2], args[0])):
            return method(self, *args, **kwargs)
        kwargs["feature_mask"] = args[2]
        return method(self, *args[:2], kwargs.pop("target", LARGEST), *args[3:], **kwargs)

    return cast(Method, wrapper)


def _is_mask(argument: object, inputs: Any) -> bool:
    if isinstance(argument, tuple):
        return any(_is_mask(part, inputs) for part in argument)
    first = inputs[0] if isinstance(inputs, tuple) and inputs else inputs
    batch = tuple(getattr(first, "shape", ())[:1])
    target_shapes = ((), (1,), batch, (*batch, 1))
    return isinstance(argument, Tensor | np.ndarray) and tuple(argument.shape) not in target_shapes

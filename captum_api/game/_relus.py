"""Backward passes in which each ReLU has another slope than 0 or 1.

The slopes are hooks on the graph of one forward pass, so neither the model nor its values change.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Of a ReLU's input on the image, and its input on the baseline.
Slope = Callable[[Tensor, Tensor], Tensor]
# The width of a soft step, in deviations of a channel: see docs/results/class-maps.md.
SOFTNESS = 1 / 2
_RELUS = (torch.nn.functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_)


def secant(z: Tensor, z0: Tensor) -> Tensor:
    """(relu z − relu z₀) / (z − z₀), DeepLIFT's rule, in a form that holds at z = z₀ too."""
    return z.relu().add_(z0.relu()).div_(z.abs().add_(z0.abs())).nan_to_num_()


def soft_step(z: Tensor, z0: Tensor) -> Tensor:
    """A unit that is nearly on passes some credit, and one that is barely on not all."""
    if z.ndim != 4:
        return secant(z, z0)
    deviation = (z - z.mean((2, 3), keepdim=True)).square_().mean((2, 3), keepdim=True).sqrt()
    return (z / (SOFTNESS * deviation)).sigmoid_().nan_to_num_()


class Relus(TorchFunctionMode):
    """While it is entered, it keeps each ReLU's input and its node in the graph."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Tensor] = []
        self._nodes: list[Any] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not (func in _RELUS and args):
            return func(*args, **(kwargs or {}))
        self.inputs.append(args[0].detach().clone())  # It may be overwritten in place.
        result = func(*args, **(kwargs or {}))
        self._nodes.append(result.grad_fn)
        return result

    def match(self, other: "Relus") -> bool:
        """Whether both passes met the same ReLUs, and any at all."""
        ours, theirs = ([z.shape for z in one.inputs] for one in (self, other))
        return bool(ours) and ours == theirs

    @contextmanager
    def sloped(self, slope: Slope, baseline: "Relus") -> Iterator[None]:
        def backward(z: Tensor, z0: Tensor, _: Any, incoming: Any) -> Any:
            return None if incoming[0] is None else (incoming[0] * slope(z, z0),)

        with ExitStack() as hooks:
            for node, z, z0 in zip(self._nodes, self.inputs, baseline.inputs, strict=True):
                if node is not None and node.name() == "ReluBackward0":
                    hooks.enter_context(node.register_hook(partial(backward, z, z0)))
            yield

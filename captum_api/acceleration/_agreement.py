"""Whether a rewritten model computes what the original does."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from .._base import agree
from ._folding import map_tensors, tensors_in


class Reference:
    """A model's outputs and input gradients on an example, and on a batch made from it."""

    def __init__(self, model: nn.Module, arguments: tuple[Any, ...]) -> None:
        floats = (t for t in (*model.parameters(), *tensors_in(arguments)) if t.is_floating_point())
        first = next(floats, torch.zeros(()))
        self.dtype, self.device = first.dtype, first.device
        try:
            self.cases = [(arguments, _respond(model, arguments))]
        except Exception as error:
            raise ValueError(
                f"The model fails on example ({type(error).__name__}: {error}). Pass an input as "
                "the model takes it: with its batch dimension, dtype and device."
            ) from error
        # One row, or a blank one, hides some faults. But a model may take only one batch size.
        with suppress(Exception):
            pair = map_tensors(_with_noisy_row, arguments)
            self.cases.append((pair, _respond(model, pair)))

    def agrees_with(self, model: nn.Module, dtype: torch.dtype | None = None) -> bool:
        """Whether ``model`` responds alike, up to the rounding of ``dtype``."""
        is_half = min((dtype or self.dtype).itemsize, self.dtype.itemsize) < 4
        # Rounding flips some ReLUs and maxima, so only most of a gradient stays the same.
        tolerance = 0.75 if is_half else 0.05 if self.device.type == "cpu" else 0.25
        for arguments, (outputs, gradients) in self.cases:
            found, slopes = _respond(model, arguments)
            if not (
                outputs
                and _all_pairs(partial(_same_output, is_half=is_half), found, outputs)
                and _all_pairs(partial(_same_gradient, tolerance=tolerance), slopes, gradients)
            ):
                return False
        return True


def _respond(model: nn.Module, arguments: tuple[Any, ...]) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs, and the gradients of the inputs."""
    leaves = map_tensors(
        lambda t: t.detach().clone().requires_grad_(t.is_floating_point()), arguments
    )
    # The clones let the model change its inputs in place.
    outputs = list(tensors_in(model(*map_tensors(torch.clone, leaves))))
    inputs = [t for t in tensors_in(leaves) if t.requires_grad]
    ends = [t for t in outputs if t.requires_grad]
    gradients: tuple[Tensor, ...] = ()
    if inputs and ends:
        with suppress(RuntimeError):  # Some models have outputs and no backward pass.
            directions = [_noise_like(t) for t in ends]
            gradients = torch.autograd.grad(ends, inputs, directions, materialize_grads=True)
    return [t.detach() for t in outputs], list(gradients)


def _noise_like(tensor: Tensor) -> Tensor:
    return torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0)).to(tensor)


def _with_noisy_row(tensor: Tensor) -> Tensor:
    if tensor.ndim == 0:
        return tensor
    row = tensor[:1].detach()
    return torch.cat([row, row + 0.1 * _noise_like(row) if row.is_floating_point() else row])


def _all_pairs(test: Callable[..., bool], actual: list[Tensor], expected: list[Tensor]) -> bool:
    alike = [(t.shape, t.dtype) for t in actual] == [(t.shape, t.dtype) for t in expected]
    return alike and all(map(test, actual, expected))


def _same_output(actual: Tensor, expected: Tensor, is_half: bool) -> bool:
    """A rewrite rounds anew in every layer, so it has more slack than another batch."""
    return agree(actual, expected, pad(expected.flatten(), (1, 0)), is_half, slack=4)


def _same_gradient(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    actual, expected = actual.cpu().double(), expected.cpu().double()
    if not torch.equal(actual.isfinite(), finite := expected.isfinite()):
        return False
    return bool((actual - expected)[finite].norm() <= tolerance * expected[finite].norm())

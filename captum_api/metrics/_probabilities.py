"""Whether a classifier's outputs are logits, and the logits behind those that are not."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..game import Model, unwrap

_RESHAPES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy")
_LINEAR = ("Addmm", "Mm", "Mv", "Linear", "Convolution")


def output_kind(outputs: Tensor, model: Model, inputs: Sequence[Tensor]) -> str | None:
    """Whether a model that gave these rows gives "logits" or "probabilities", if that shows."""
    if outputs.min() < 0 or outputs.max() > 1:
        return "logits"
    if are_probabilities(outputs):
        return "probabilities"
    step = _last_step(model, inputs)
    if step.startswith(("Sigmoid", "Softmax")):
        return "probabilities"
    return "logits" if step.startswith(_LINEAR) else None


def are_probabilities(outputs: Tensor) -> bool:
    """Whether each row shares out a probability of 1."""
    if outputs.ndim < 2 or outputs.shape[1] < 2:
        return False
    return bool((outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-3).all())


def logits_of(probabilities: Tensor, *, add_up: bool) -> Tensor:
    """Undoes a softmax if they `add_up`, and otherwise a sigmoid. 0 and 1 give finite logits."""
    limits = torch.finfo(probabilities.dtype)
    inside = probabilities.cpu().double().clamp(limits.tiny, 1 - limits.eps / 2)
    return inside.log() if add_up else inside.logit()


def _last_step(model: Model, inputs: Sequence[Tensor]) -> str:
    """The name of the last operation that changes the outputs, if autograd sees it."""
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [x.clone().requires_grad_(x.is_floating_point()).clone() for x in inputs]
        try:
            step = getattr(unwrap(model(leaves, 1)), "grad_fn", None)
        except RuntimeError:  # As from a model that turns to NumPy.
            return ""
    while step is not None and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    return "" if step is None else step.name()

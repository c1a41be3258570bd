"""What a model of a table takes and returns."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..game import unwrap


def weight_of(module: nn.Module) -> Tensor:
    """A tensor of the type and device that the module's input should have."""
    weights = chain(module.parameters(), module.buffers())
    return next((weight for weight in weights if weight.is_floating_point()), torch.empty(0))


def output_matrix(output: Any, n_rows: int) -> Tensor:
    """(rows, outputs), on the model's device and in its precision."""
    if isinstance(output := unwrap(output), tuple | dict):
        raise TypeError(
            f"The model gave a {type(output).__name__}. Wrap it so that it gives the one "
            "tensor or array to explain."
        )
    if isinstance(output, list) and output and getattr(output[0], "ndim", 0) == 2:
        raise TypeError(
            f"The model gave a list of {len(output)} tables, as a classifier of several label "
            "columns does. Pick one, as with `lambda rows: model.predict_proba(rows)[0]`."
        )
    try:
        output = output if torch.is_tensor(output) else torch.tensor(np.array(output, float))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"The model must give numbers ({error}). For a classifier, pass `predict_proba`."
        ) from error
    is_squeezed = n_rows == 1 and output.ndim < 2
    if not is_squeezed and (output.ndim > 2 or len(torch.atleast_1d(output)) != n_rows):
        raise ValueError(
            f"The model must give (rows,) or (rows, outputs), but gave {tuple(output.shape)} "
            f"for {n_rows} rows."
        )
    return output.reshape(n_rows, -1)

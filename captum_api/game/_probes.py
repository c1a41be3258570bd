"""Three first calls that show a model's outputs, its size, and whether it is noisy."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .._base import listed, value_dtype
from ._batching import Batches, choose_batches, record_footprint
from ._evaluation import Evaluator, forward_mode
from ._noise import is_noisy, watch_seed


@dataclass(frozen=True)
class Behaviour:
    """What forward passes show. `ends` holds the outputs at ∅ and at the input."""

    ends: Tensor
    noisy: bool
    dtype: torch.dtype
    forward: Batches
    backward: Batches


@forward_mode()
def probe_forward(evaluator: Evaluator, perturbations_per_eval: int | None) -> Behaviour:
    coalitions = probe_coalitions(evaluator)
    inputs = evaluator.perturb(coalitions[1:2])
    with nullcontext() if perturbations_per_eval else record_footprint(evaluator.inputs) as size:
        output = evaluator.call_on(inputs)
    evaluator.learn_layout(output)
    full = evaluator.read(output, 1)
    empty, sets_seed = watch_seed(partial(evaluator.values, coalitions[:1]))
    ends = torch.cat([empty, full])
    check_finite("output", ends, coalitions, evaluator)
    again, is_half = partial(evaluator.values, coalitions[1:2]), evaluator.half_precision
    if noisy := is_noisy(again, full, ends, is_half):
        # The first call was watched, which keeps a model off some of torch's fused paths.
        ends = torch.cat([empty, full := again()])
        noisy = is_noisy(again, full, ends, is_half)
    if noisy or sets_seed or evaluator.output_shape[0] != len(evaluator.inputs[0]):
        size = None  # No spot check could tell whether the model stacks.
    forward, backward = (
        choose_batches(size, evaluator.inputs, perturbations_per_eval, backward=backward)
        for backward in (False, True)
    )
    return Behaviour(ends, noisy, value_dtype(ends), forward, backward)


def probe_coalitions(evaluator: Evaluator) -> Tensor:
    """∅, all, and a half: (3, 1, n)."""
    rows = np.arange(len(evaluator.features)) % 2 < np.array([0, 2, 1])[:, None, None]
    return torch.from_numpy(rows).to(evaluator.device)


def check_finite(name: str, results: Tensor, coalitions: Tensor, evaluator: Evaluator) -> None:
    """Refuses results (K, ...) with NaN or infinity, and names the first such coalition."""
    if math.isfinite(results.sum()) or (finite := results.isfinite()).all():  # A sum may overflow.
        return
    row, example = (~finite).nonzero()[0, :2].tolist()
    coalition = coalitions[row].expand(max(coalitions.shape[1], example + 1), -1)[example:]
    remedy = "estimator='difference' or " if name == "gradient" else ""
    raise ValueError(
        f"The {name} is NaN or infinite {where(coalition, evaluator)}, in example {example}. "
        f"Pass {remedy}a baseline that the model can take."
    )


def where(coalition: Tensor, evaluator: Evaluator) -> str:
    ids = evaluator.features.ids[coalition[0]].tolist()
    if len(ids) in (0, len(evaluator.features)):
        return "at the input itself" if ids else "at the baseline"
    return f"at the coalition of the features {listed(ids)}"

"""One call of the model on stacked perturbations, for values or for slopes.

A perturbation is a coalition together with one reference row: the baseline, or a row of the
background.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._base import Features, widest_float
from ._arguments import LARGEST, ONE_EXAMPLE, largest_outputs, target_positions
from ._model import Model, as_output_tensor, unwrap
from ._precision import HALF_DTYPES
from ._switches import without_cudnn


class NoGradientError(ValueError):
    """The output is not connected to the inputs."""


@contextmanager
def forward_mode() -> Iterator[None]:
    """No graph, and no inference tensors, which a model might keep for a later backward pass."""
    outside = torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()
    with outside, torch.set_grad_enabled(False):
        yield


class Evaluator:
    """Builds perturbed inputs on their device, and picks the explained outputs.

    Args:
        references: For each input, the reference rows, of shape (R, 1 or B, ...).
    """

    def __init__(
        self,
        model: Model,
        inputs: tuple[Tensor, ...],
        references: tuple[Tensor, ...],
        features: Features,
        target: Any,
    ) -> None:
        self.model, self.inputs, self.references = model, inputs, references
        self.features, self.target = features, target
        self.device = inputs[0].device
        self.without_cudnn = False
        self._first_references = [reference[:1] for reference in references]

    def learn_layout(self, output: Any) -> None:
        """Takes the output's shape and dtype, and the target, from a call on the inputs."""
        output = unwrap(output)
        tensor = as_output_tensor(output)
        self.output_shape = tensor.shape
        self.output_dtype = tensor.dtype if hasattr(output, "dtype") else None
        n_examples = len(self.inputs[0])
        if self.target is LARGEST:
            self.target = largest_outputs(tensor, n_examples)
        with torch.inference_mode(False):
            self.positions = target_positions(self.target, tensor.shape, tensor.device)
            self._flat_positions = self.positions.flatten()
        if len(tensor) != n_examples and any(len(mask) > 1 for mask in self.features.masks):
            raise ValueError(
                f"The output has shape {tuple(tensor.shape)} for {n_examples} examples, so it "
                "belongs to the whole batch, but feature_mask differs by example. Pass a mask "
                "with a first dimension of 1, or return a row for each example. " + ONE_EXAMPLE
            )

    @property
    def half_precision(self) -> bool:
        return self.output_dtype in HALF_DTYPES or self.model.half_precision

    @property
    def resolution(self) -> float:
        """The relative rounding error of an output."""
        return torch.finfo(torch.bfloat16 if self.half_precision else torch.float32).eps

    @cached_property
    def distances(self) -> np.ndarray:
        """How far each feature of the first example lies from its baseline: (n,)."""
        pairs = zip(self.inputs, self.references, strict=True)
        gaps = [(x.float() - reference[0].float()).abs() for x, reference in pairs]
        total = self.features.total(gaps).numpy(force=True)[0]
        return np.where(np.isfinite(total), total, 1)

    def call(self, coalitions: Tensor, rows: Tensor | None = None) -> Any:
        """The model's own output for coalitions (K, 1 or B, n) and reference rows (K,)."""
        with forward_mode():
            return self.call_on(self.perturb(coalitions, rows))

    def values(self, coalitions: Tensor, rows: Tensor | None = None) -> Tensor:
        return self.read(self.call(coalitions, rows), coalitions.shape[0])

    def values_one_by_one(self, coalitions: Tensor, rows: Tensor | None) -> Tensor:
        with forward_mode():
            calls = zip(*self.perturb(coalitions, rows), strict=True)
            return torch.cat([self.read(self.model(inputs, 1), 1) for inputs in calls])

    def perturb(self, coalitions: Tensor, rows: Tensor | None = None) -> list[Tensor]:
        """The perturbed inputs, each of shape (K, B, ...)."""
        return self._perturb(coalitions, self._references(rows))

    def call_on(self, perturbed: Sequence[Tensor]) -> Any:
        return self.model([tensor.flatten(0, 1) for tensor in perturbed], perturbed[0].shape[0])

    def read(self, output: Any, copies: int) -> Tensor:
        """The explained outputs of a call, of shape (K, *shape)."""
        return self._here(self._select(output, copies))

    def slopes(
        self, coalitions: Tensor, rows: Tensor | None, *, coupled: bool
    ) -> tuple[Tensor, Tensor]:
        """The values (K, *shape) and the slopes (K, *shape, n).

        One backward pass serves the same output of every example, unless the examples are
        `coupled`: then an output depends on a feature in all of them.
        """
        references = self._references(rows)
        with torch.inference_mode(False), torch.enable_grad():
            values, leaves = self.call_with_graph(coalitions, references)
            columns = values.reshape(len(values) * (1 if coupled else values.shape[1]), -1)
            slopes = []
            for index, column in enumerate(columns.unbind(1), 1):
                gradients = self.gradients(column, leaves, keep=index < columns.shape[1])
                slopes.append(self._along_inputs(gradients, references))
        stacked = torch.stack(slopes, 2)
        stacked = stacked.sum(1) if coupled else stacked
        return self._here(values), stacked.reshape(*values.shape, -1)

    def call_with_graph(
        self, coalitions: Tensor, references: Sequence[Tensor]
    ) -> tuple[Tensor, dict[int, Tensor]]:
        """The explained outputs, and the inputs that hold features, by position."""
        perturbed = list(map(self.model.precision.widened, self._perturb(coalitions, references)))
        leaves = {index: perturbed[index].requires_grad_() for index in self.varied_inputs}
        # The model gets copies, which it may change in place.
        return self._differentiable(
            [t.flatten(0, 1).clone() for t in perturbed], len(coalitions)
        ), leaves

    def call_between(self, share: Tensor) -> Tensor:
        """The explained outputs when every feature is this share of the way from the baseline."""
        inputs = [self.model.precision.widened(tensor).clone() for tensor in self.inputs]
        for index in self.varied_inputs:
            moves, x = self.features.masks[index] >= 0, inputs[index]
            gap = torch.where(moves, x - self.references[index][0], 0)
            inputs[index] = x + (share.to(x.device) - 1).to(x.dtype) * gap
        return self._differentiable(inputs, 1)

    def _differentiable(self, inputs: Sequence[Tensor], copies: int) -> Tensor:
        with without_cudnn() if self.without_cudnn else nullcontext():
            return self._select(self.model(inputs, copies), copies)

    def _here(self, values: Tensor) -> Tensor:
        if values.dtype == torch.float64:
            values = values.to(widest_float(self.device))
        values = values.detach() if values.requires_grad else values
        return values if values.device == self.device else values.to(self.device)

    @staticmethod
    def gradients(outputs: Tensor, leaves: dict[int, Tensor], *, keep: bool) -> dict[int, Tensor]:
        """The gradient of the outputs' sum, for each input that it reaches."""
        if outputs.requires_grad:
            found = torch.autograd.grad(
                outputs.sum(), list(leaves.values()), retain_graph=keep, allow_unused=True
            )
            if reached := {i: g for i, g in zip(leaves, found, strict=True) if g is not None}:
                return reached
        raise NoGradientError("the output is detached from the inputs")

    @cached_property
    def varied_inputs(self) -> list[int]:
        return [index for index, mask in enumerate(self.features.masks) if (mask >= 0).any()]

    def _along_inputs(self, gradients: dict[int, Tensor], references: Sequence[Tensor]) -> Tensor:
        """gradient × (input − baseline), summed within features: (K, B, n)."""
        totals = []
        for index, gradient in gradients.items():
            dtype = torch.promote_types(gradient.dtype, torch.float32)
            direction = self.inputs[index].to(dtype) - references[index].to(dtype)
            totals.append(self.features.total_of(index, gradient * direction))
        return sum(totals[1:], totals[0])

    def _references(self, rows: Tensor | None) -> list[Tensor]:
        if rows is None:
            return self._first_references
        return [reference[rows.to(reference.device)] for reference in self.references]

    def _perturb(self, coalitions: Tensor, references: Sequence[Tensor]) -> list[Tensor]:
        parts = zip(self.features.present(coalitions), self.inputs, references, strict=True)
        return [torch.where(*part).contiguous() for part in parts]

    def _select(self, output: Any, copies: int) -> Tensor:
        tensor = as_output_tensor(unwrap(output))
        expected = (copies * self.output_shape[0], *self.output_shape[1:])
        if tensor.shape != expected:
            remedy = (
                "Pass perturbations_per_eval=1 or None, or return a row for each row of input."
                if copies > 1
                else "Pass a function whose output keeps its shape when features are absent."
            )
            raise ValueError(
                f"forward_func returned the shape {tuple(tensor.shape)} for {copies} "
                f"perturbation(s) of the batch, where {expected} was expected. {remedy}"
            )
        chosen = tensor.reshape(copies, -1).index_select(1, self._flat_positions)
        return chosen.view(copies, *self.positions.shape)

"""The part of a model that follows a layer, as a function of the layer's activations."""

from collections.abc import Sequence
from contextlib import nullcontext
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor, nn

from .._base import agree
from ._batching import is_out_of_memory
from ._evaluation import forward_mode
from ._model import Model, as_output_tensor, unwrap
from ._precision import HALF_DTYPES
from ._recording import Kept, Recording, record
from ._sites import BatchNotFirstError, Site
from ._switches import eagerly


class Route(Enum):
    """The ways to bring stacked activations to the layer, fastest first."""

    WIDENED = auto()
    """The model gets the batch once, earlier modules are replayed, and the layer widens it."""
    REPEATED = auto()
    """The replayed results are stacked too: for paths around the layer, and kept batch sizes."""
    PLAIN = auto()
    """The whole model runs on the stacked inputs."""


class Tail(nn.Module):
    """Takes activations for K stacked batches, and gives the model's output for them.

    The model is not cut, so a path around the layer keeps the input's values. A shortcut is
    taken only after it has reproduced the outputs of the way that it replaces.
    """

    def __init__(self, model: Model, inputs: Kept, recording: Recording, output: Tensor) -> None:
        super().__init__()
        # As a child, so that a game sees the dropout and the precision of the real model.
        self.module, self.training = model.module, False
        self.site, self.activations, self.output = recording.site, recording.activations, output
        self._model, self._inputs, self._recording = model, inputs, recording
        halved = [_every_other(tensor) for tensor in self.activations]
        alone = self._attempt(Route.WIDENED, halved)
        stacking = self._first_that_stacks([Route.WIDENED, Route.REPEATED], halved, alone)
        # A module with side effects, or with noise, cannot be replayed.
        replays = stacking or self.agree(self._attempt(Route.WIDENED, self.activations), output)
        alone = alone if replays else self._attempt(Route.PLAIN, halved)
        stacking = stacking or self._first_that_stacks([Route.PLAIN], halved, alone)
        # Single batches take the same route, so that their footprint holds for stacked ones.
        self.route = stacking or (Route.REPEATED if replays else Route.PLAIN)
        self.stacks = stacking is not None
        self._graph_starts_at_layer = True

    def forward(self, *activations: Tensor) -> Any:
        """A graph starts at the layer if it can.

        A checkpoint around the layer would run again in the backward pass, and without the edit.
        One that is entered without gradients does nothing.
        """
        if torch.is_grad_enabled() and self._graph_starts_at_layer:
            try:
                with torch.no_grad():
                    output = self._run(self.route, activations, starts_graph=True)
                if getattr(output, "requires_grad", False):
                    return output
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
            # The model sets the mode itself, or writes into a view from before the layer.
            self._graph_starts_at_layer = False
        return self._run(self.route, activations)

    def _first_that_stacks(
        self, routes: Sequence[Route], others: Sequence[Tensor], alone: Tensor | None
    ) -> Route | None:
        """Other activations, which gave `alone`, are stacked on the input's."""
        if alone is None or alone.shape != self.output.shape:
            return None
        stacked = [torch.cat(pair) for pair in zip(others, self.activations, strict=True)]
        separate = torch.cat([alone, self.output])
        return next(
            (one for one in routes if self.agree(self._attempt(one, stacked), separate)), None
        )

    @forward_mode()
    def _attempt(self, route: Route, activations: Sequence[Tensor]) -> Tensor | None:
        try:
            return as_output_tensor(self._run(route, [a.clone() for a in activations]))
        except Exception as error:  # The model's own code may object to a shortcut in any way.
            # A first dimension may be as long as the batch by chance, and then it does not grow.
            by_chance = route is Route.PLAIN and isinstance(error, BatchNotFirstError)
            if is_out_of_memory(error) or (by_chance and len(self.activations[0]) > 1):
                raise
            return None

    def agree(self, output: Tensor | None, expected: Tensor) -> bool:
        """Whether they differ only by rounding, on the scale of all the model's outputs."""
        seen = torch.cat([expected.flatten(), self.output.flatten()])
        is_half = self._model.half_precision or expected.dtype in HALF_DTYPES
        return output is not None and agree(output, expected, seen, is_half)

    def _run(self, route: Route, activations: Sequence[Tensor], starts_graph: bool = False) -> Any:
        def edit(_: object) -> Sequence[Tensor]:
            torch.set_grad_enabled(starts_graph or torch.is_grad_enabled())
            return activations

        rows = len(self.activations[0])
        repeats = None if route is Route.WIDENED else len(activations[0]) // rows
        copies = repeats or 1
        replay = nullcontext() if route is Route.PLAIN else self._recording.replayed(repeats)
        with eagerly(), replay, self.site.edited(edit, copies * rows):
            return unwrap(self._model(self._inputs(repeats), copies))


def _every_other(tensor: Tensor) -> Tensor:
    kept = torch.arange(tensor[0].numel(), device=tensor.device) % 2 == 0
    return tensor * kept.view(tensor.shape[1:])


def tails_after(model: Model, inputs: Sequence[Tensor], sites: Sequence[Site]) -> list[Tail]:
    """The tail of each site, from one forward pass."""
    recordings, output = record(model, inputs, sites)
    with forward_mode():
        kept = Kept(tuple(inputs), len(inputs[0]))
    return [Tail(model, kept, recording, output) for recording in recordings]

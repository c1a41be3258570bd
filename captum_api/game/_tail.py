"""The part of a model that follows some layers, as a function of their activations."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from enum import Enum, auto
from functools import partial
from itertools import accumulate, pairwise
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
    taken only after it has reproduced the outputs of the way that it replaces. Who names a `route`
    checks it, and passes one batch at a time.

    What reaches a layer after the first may differ from what was recorded there. So each of its
    tensors has a *gate*: where that is 1, the model keeps what it has computed afresh.

    Attributes:
        site: The one that the model reaches first.
        activations: What `forward` takes to give `output`: each site's tensors, and then the gates.
        places: For each site, the positions of its tensors among those.
        gated: For each gate, the position of its tensor.
    """

    def __init__(
        self,
        model: Model,
        inputs: Kept,
        recordings: Sequence[Recording],
        output: Tensor,
        route: Route | None = None,
    ) -> None:
        super().__init__()
        # As a child, so that a game sees the dropout and the precision of the real model.
        self.module, self.training = model.module, False
        self._first = min(recordings, key=lambda one: one.turn)
        self._model, self._inputs, self.site, self.output = model, inputs, self._first.site, output
        recorded = [tensor for one in recordings for tensor in one.activations]
        ends = pairwise(accumulate((len(one.activations) for one in recordings), initial=0))
        self.places = {one.site: range(*own) for one, own in zip(recordings, ends, strict=True)}
        self.gated = [i for i in range(len(recorded)) if i not in self.places[self.site]]
        self.activations = (*recorded, *(torch.ones_like(recorded[i]) for i in self.gated))
        self._graph_starts_at_layer = True
        self.route, self.stacks = (route, False) if route else self._fastest_route()

    def _fastest_route(self) -> tuple[Route, bool]:
        """And whether it takes stacked batches."""
        halved = [_every_other(tensor) for tensor in self.activations]
        alone = self._attempt(Route.WIDENED, halved)
        stacking = self._first_that_stacks([Route.WIDENED, Route.REPEATED], halved, alone)
        # A module with side effects, or with noise, cannot be replayed.
        replays = stacking or self.replays()
        alone = alone if replays else self._attempt(Route.PLAIN, halved)
        stacking = stacking or self._first_that_stacks([Route.PLAIN], halved, alone)
        # Single batches take the same route, so that their footprint holds for stacked ones.
        return stacking or (Route.REPEATED if replays else Route.PLAIN), stacking is not None

    def replays(self) -> bool:
        return self.agree(self._attempt(Route.WIDENED, self.activations), self.output)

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
        gates = dict(zip(self.gated[::-1], activations[::-1], strict=False))

        def edit(places: range, fresh: Sequence[Tensor]) -> Sequence[Tensor]:
            torch.set_grad_enabled(starts_graph or torch.is_grad_enabled())
            if places[0] not in gates:
                return [activations[i] for i in places]
            pairs = zip(places, fresh, strict=False)  # The site objects if they are too few.
            return [_through(gates[i], x, activations[i], self.activations[i]) for i, x in pairs]

        rows = len(self.activations[0])
        repeats = None if route is Route.WIDENED else len(activations[0]) // rows
        copies = repeats or 1
        replay = nullcontext() if route is Route.PLAIN else self._first.replayed(repeats)
        with eagerly(), replay, ExitStack() as hooks:
            for site, places in self.places.items():
                count = copies * rows if site is self.site else len(activations[0])
                hooks.enter_context(site.edited(partial(edit, places), count))
            return unwrap(self._model(self._inputs(repeats), copies))


def _through(gate: Tensor, fresh: Tensor, given: Tensor, recorded: Tensor) -> Tensor:
    """`given` is the recorded value as far as the gate is open, and else the baseline's."""
    if not gate.requires_grad:
        return torch.where(gate == 1, fresh, given)
    return given + gate * (fresh.unflatten(0, (-1, len(recorded))) - recorded).flatten(0, 1)


def _every_other(tensor: Tensor) -> Tensor:
    kept = torch.arange(tensor[0].numel(), device=tensor.device) % 2 == 0
    return tensor * kept.view(tensor.shape[1:])


def tails_after(
    model: Model, inputs: Sequence[Tensor], sites: Sequence[Site], *, jointly: bool = False
) -> list[Tail]:
    """The tail of each site, or `jointly` one tail of them all, from one forward pass."""
    recordings, output = record(model, inputs, sites)
    with forward_mode():
        kept = Kept(tuple(inputs), len(inputs[0]))
    groups = [recordings] if jointly else [[one] for one in recordings]
    return [Tail(model, kept, group, output) for group in groups]

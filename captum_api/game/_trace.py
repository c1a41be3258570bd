"""The hidden tensors of one forward pass, and how they lie between the input and the output."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from ._arguments import LARGEST, check_target, largest_outputs, target_positions
from ._evaluation import forward_mode
from ._model import Model, as_output_tensor, unwrap
from ._noise import generator_states, is_noisy
from ._recording import Kept, Recording, watching_calls
from ._sites import Site, activation_places, top_level
from ._switches import eagerly
from ._tail import Route, Tail

# Steps of the graph that leave each position where it is, or only coarsen the grid.
_KEEPS_PLACES = re.compile(
    r"(Add|Mul|Clone|Relu|Silu|Gelu|Hardswish|Hardtanh|Convolution|MaxPool2DWithIndices|AvgPool2D"
    r"|(Native|Cudnn)(Batch|Layer)Norm)Backward\d"
)


class _SeenAll(BaseException):
    """Ends a forward pass early. No handler of a model's errors catches it."""


@dataclass(eq=False)
class Hidden:
    """A tensor of three or four dimensions, which one module or several return.

    Attributes:
        values: A copy, with the batch moved from `batch_dim` to the front.
        follows_weights: Whether the model had met a parameter by then.
        layers: The modules that return it, each with its depth among the calls.
    """

    values: Tensor
    batch_dim: int
    edge: GradientEdge
    follows_weights: bool
    layers: dict[nn.Module, int] = field(default_factory=dict)

    def site(self, layer: nn.Module | None = None) -> Site:
        """At this layer, or else at the first of the outermost."""
        layer = min(self.layers, key=self.layers.__getitem__) if layer is None else layer
        return Site(layer, batch_dim=self.batch_dim)


class Trace:
    """One forward pass with its graph.

    Attributes:
        hidden: What the output depends on and a module returns in its only call, in order.
        bottlenecks: Those of them that no path goes around.
        calls: How often each module was called.
        has_gradient: Whether the graph leads from the inputs to the output.
        drew_at_random: Whether the pass moved torch's generator on.
        examples_differ: Whether `for_any` has decided something for all that held only for some.
        target: As given, or for None each example's largest output.
        positions: Where the explained outputs lie in the flattened output: (B,).
    """

    def __init__(self, model: Model, inputs: Tensor, target: Any) -> None:
        self.model, self.inputs = model, inputs
        self.calls: Counter[nn.Module] = Counter()
        # For each module, the outermost calls that ended before it began, and then its own.
        self._results: dict[nn.Module, list[tuple[nn.Module, Any]]] = {}
        self.examples_differ = False
        states = generator_states()
        with torch.inference_mode(False), torch.enable_grad():
            first = inputs.clone().requires_grad_().clone()
            source = first.grad_fn
            found, self.output = self._watch(first)
            self._find_target(target)
            self._total = self.output.flatten()[self.positions].sum()
        self.drew_at_random = generator_states() != states
        before = self._before = _graph(self.output.grad_fn)
        if any(node.name() == "CheckpointFunctionBackward" for node in before):
            raise ValueError(
                "The model uses reentrant gradient checkpointing, which hides its layers' "
                "gradients. Turn it off, or pass use_reentrant=False to checkpoint."
            )
        for hidden in found:
            hidden.layers = {m: depth for m, depth in hidden.layers.items() if self.calls[m] == 1}
        self.hidden = [hidden for hidden in found if hidden.layers and hidden.edge.node in before]
        passed = _on_every_path(before, source, self.output.grad_fn)
        self.bottlenecks = [hidden for hidden in self.hidden if hidden.edge.node in passed]
        self.has_gradient = source in before

    def _watch(self, inputs: Tensor) -> tuple[list[Hidden], Tensor]:
        found: dict[tuple[GradientEdge, int], Hidden] = {}
        finished: list[tuple[nn.Module, Any]] = []
        starts: list[int] = []
        met_weights = False

        def began(module: nn.Module) -> None:
            nonlocal met_weights
            starts.append(len(finished))
            self.calls[module] += 1
            met_weights = met_weights or any(True for _ in module.parameters(recurse=False))

        def ended(module: nn.Module, output: Any) -> None:
            finished[starts.pop() :] = [(module, output)]
            self._results[module] = list(finished)
            for dim in (0, 1):
                tensor = _sole_tensor(output, len(inputs), dim)
                if tensor is not None and tensor.grad_fn is not None and tensor.ndim in (3, 4):
                    edge = get_gradient_edge(tensor)
                    if (edge, dim) not in found:
                        values = tensor.detach().movedim(dim, 0).clone()
                        found[edge, dim] = Hidden(values, dim, edge, met_weights)
                    found[edge, dim].layers[module] = len(starts)

        output = self._run(inputs, began, ended)
        return list(found.values()), output

    def _run(self, inputs: Tensor, began: Callable, ended: Callable) -> Tensor:
        with eagerly(), watching_calls(began, ended, before_hooks=True):
            return as_output_tensor(unwrap(self.model([inputs], 1)))

    def _find_target(self, target: Any) -> None:
        count, output = len(self.inputs), self.output.detach()
        self.target = check_target(LARGEST if target is None else target, count)
        if self.target is LARGEST:
            self.target = largest_outputs(output, count)
        self.positions = target_positions(self.target, output.shape, output.device).flatten()
        if len(self.positions) != count:
            raise ValueError(
                f"target={self.target} picks {len(self.positions)} output(s) for {count} "
                "example(s). Pass a target that picks one for each."
            )

    @forward_mode()
    def changes(self, noise: Tensor, wanted: Sequence[Hidden]) -> dict[Hidden, Tensor]:
        """How noise in the inputs changes these tensors, where they keep their shapes.

        Modules that do not come again, as a slice of a `Sequential` does not, leave `layers`.
        """
        changes: dict[Hidden, Tensor] = {}
        called: set[nn.Module] = set()
        inputs = self.model.precision.widened(self.inputs)

        def ended(module: nn.Module, output: Any) -> None:
            for hidden in wanted:
                if module in hidden.layers and hidden not in changes:
                    tensor = _sole_tensor(output, len(inputs), dim := hidden.batch_dim)
                    if tensor is not None and tensor.movedim(dim, 0).shape == hidden.values.shape:
                        changes[hidden] = tensor.movedim(dim, 0) - hidden.values
            if len(changes) == len(wanted):
                raise _SeenAll

        with suppress(_SeenAll):
            self._run(inputs + noise.to(inputs), called.add, ended)
        for hidden in changes:
            hidden.layers = {m: depth for m, depth in hidden.layers.items() if m in called}
        return changes

    @forward_mode()
    def explained(self, inputs: Tensor) -> Tensor:
        """The explained outputs for other inputs: (B,)."""
        return as_output_tensor(unwrap(self.model([inputs.clone()], 1))).flatten()[self.positions]

    def gradients(self, wanted: Sequence[Hidden]) -> list[Tensor]:
        """Those of the explained outputs, shaped like the tensors' `values`."""
        with torch.inference_mode(False), eagerly():
            found = torch.autograd.grad(
                self._total, [one.edge for one in wanted], retain_graph=True
            )
        return [g.movedim(one.batch_dim, 0) for g, one in zip(found, wanted, strict=True)]

    def sources_of_positions(self, among: Sequence[Hidden]) -> dict[Hidden, Hidden]:
        """For some of these tensors, an earlier one whose positions reach theirs unmoved."""
        # Only with the batch first and several positions are an operation's dimensions known.
        plain = [one for one in among if one.batch_dim == 0 and min(one.values.shape[2:]) > 1]
        by_node, sources = {one.edge.node: one for one in plain}, {}
        for hidden in plain:
            pending, seen = [hidden.edge.node], set()
            while pending and hidden not in sources:
                if _KEEPS_PLACES.fullmatch((node := pending.pop()).name()) and node not in seen:
                    seen.add(node)
                    pending += self._before[node]
                    if source := next(filter(None, map(by_node.get, self._before[node])), None):
                        sources[hidden] = source
        return sources

    def tails(self, sites: dict[Site, Hidden]) -> list[Tail]:
        """What follows each site. Earlier modules give this pass's results, if that works."""
        rows, output = len(self.inputs), self.output.detach()

        @forward_mode()
        def tail(site: Site, route: Route) -> Tail:
            *earlier, (_, own) = ((one, Kept(out, rows)) for one, out in self._results[site.layer])
            recording = Recording(site, 0, (sites[site].values,), earlier, own)
            return Tail(self.model, Kept((self.inputs,), rows), [recording], output, route)

        tails = [tail(site, Route.REPEATED) for site in sites]
        # The deepest leaves out all that the others do, unless a path goes around one of them.
        deepest = max(sites.values(), key=self.hidden.index)
        is_chain = all(hidden in self.bottlenecks for hidden in sites.values())
        if all(one.replays() for one in tails if sites[one.site] is deepest or not is_chain):
            return tails
        self.require_steady()
        return [tail(site, Route.PLAIN) for site in sites]

    def for_any(self, verdicts: Iterable[Any]) -> bool:
        """Whether something holds for any example, given a verdict for each."""
        found = set(map(bool, verdicts))
        self.examples_differ |= len(found) > 1
        return True in found

    def require_steady(self) -> None:
        known = self.explained(self.inputs)
        if is_noisy(lambda: self.explained(self.inputs), known, self.output.detach().flatten()):
            raise ValueError(
                "The model gives other outputs each time for the same input, so it has no one map. "
                "Call model.eval(). If it is random on purpose, set its seed in each call."
            )


def _sole_tensor(output: Any, rows: int, batch_dim: int) -> Tensor | None:
    parts, _ = top_level(output)
    places = activation_places(parts, rows, batch_dim)
    return parts[places[0]] if len(places) == 1 else None


def _graph(sink: Any) -> dict[Any, list[Any]]:
    """Each node that leads to `sink`, with those right before it."""
    before: dict[Any, list[Any]] = {}
    pending = [] if sink is None else [sink]
    while pending:
        if (node := pending.pop()) not in before:
            before[node] = [other for other, _ in node.next_functions if other is not None]
            pending += before[node]
    return before


def _on_every_path(before: dict[Any, list[Any]], source: Any, sink: Any) -> set[Any]:
    """A node lies on every path if the paths to it times the paths from it are all the paths."""
    order = list(TopologicalSorter(before).static_order())
    to, onward = Counter({source: 1}), Counter({sink: 1})
    for node in order:
        to[node] += sum(to[other] for other in before[node])
    for node in reversed(order):
        for other in before[node]:
            onward[other] += onward[node]
    return {node for node in order if to[node] * onward[node] == to[sink] > 0}

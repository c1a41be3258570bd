"""The modules through which everything passes on its way from the input to the output."""

from collections import Counter
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import torch
from torch import Tensor, nn

from ._model import Model, as_output_tensor, unwrap
from ._recording import watching_calls
from ._sites import activation_places, top_level
from ._switches import eagerly


@dataclass(frozen=True)
class LayerCall:
    """A module that is called once and returns one tensor of activations.

    Attributes:
        is_bottleneck: Whether no path goes around it. Of the modules that return the very same
            activations, only the outermost of the first counts, and none before the first weight.
    """

    layer: nn.Module
    shape: torch.Size
    is_bottleneck: bool


def trace_layers(model: Model, inputs: Tensor) -> list[LayerCall]:
    """The layers in the order in which they end, from the graph of one forward pass."""
    counts: Counter[nn.Module] = Counter()
    calls: list[tuple[nn.Module, torch.Size, Any, int]] = []
    depth, met_weights = 0, False

    def began(module: nn.Module) -> None:
        nonlocal depth, met_weights
        depth += 1
        counts[module] += 1
        met_weights = met_weights or any(True for _ in module.parameters(recurse=False))

    def ended(module: nn.Module, output: Any) -> None:
        nonlocal depth
        depth -= 1
        parts, _ = top_level(output)
        places = activation_places(parts, len(inputs))
        if len(places) == 1:
            tensor = parts[places[0]]
            calls.append((module, tensor.shape, tensor.grad_fn if met_weights else None, depth))

    with torch.inference_mode(False), torch.enable_grad(), eagerly(), watching_calls(began, ended):
        first = inputs.clone().requires_grad_().clone()
        source = first.grad_fn
        output = as_output_tensor(unwrap(model([first], 1)))
    calls = [call for call in calls if counts[call[0]] == 1]
    passed = _on_every_path(source, output.grad_fn)
    outermost = {node: layer for layer, _, node, _ in sorted(calls, key=lambda c: c[3])[::-1]}
    return [
        LayerCall(layer, shape, node in passed and outermost[node] is layer)
        for layer, shape, node, _ in calls
    ]


def _on_every_path(source: Any, sink: Any) -> set[Any]:
    """A node lies on every path if the paths to it times the paths from it are all the paths."""
    before: dict[Any, list[Any]] = {}
    pending = [] if sink is None else [sink]
    while pending:
        if (node := pending.pop()) not in before:
            before[node] = [other for other, _ in node.next_functions if other is not None]
            pending += before[node]
    order = list(TopologicalSorter(before).static_order())
    to, onward = Counter({source: 1}), Counter({sink: 1})
    for node in order:
        to[node] += sum(to[other] for other in before[node])
    for node in reversed(order):
        for other in before[node]:
            onward[other] += onward[node]
    return {node for node in order if to[node] * onward[node] == to[sink] > 0}

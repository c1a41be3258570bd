"""Choose the hidden layers of an image model that a class map is made from."""

from collections.abc import Iterable, Sequence
from statistics import mode
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from ..game import Hidden, Site, Trace
from ._cells import Cells, locate_cells
from ._spill import Spill

Layers = nn.Module | str | Iterable[nn.Module | str]

# These were chosen by measurement: see docs/results/class-maps.md.
STAGES = 3
DEPTHS = (1 / 2, 2 / 3, 5 / 6)
# An output is about a region if it has no gradient in this share of the last layer's cells.
UNREAD_SHARE = 1 / 4
# Below this share of the largest gradient a cell is faint, and of the output's change, a loss.
FAINT = 0.1
LISTED_CANDIDATES = 30


class Layer(NamedTuple):
    hidden: Hidden
    site: Site
    cells: Cells
    is_bottleneck: bool

    def step_from(self, start: Tensor) -> Tensor:
        """From these activations to the image's. Tokens that are no cell stay as on the image."""
        end = self.hidden.values
        return torch.where(self.cells.mask(end.shape).to(end.device) < 0, 0, end - start)


def choose_layers(trace: Trace, baselines: Tensor, wanted: Layers | None) -> list[Layer]:
    """The layers that are `wanted`, or else those that suit the model."""
    if wanted is not None:
        return _given_layers(trace, wanted)
    bottlenecks = locate_cells(trace, [one for one in trace.bottlenecks if one.follows_weights])
    usable = _before_spill(trace, baselines, _up_to_last_usable(trace, baselines, bottlenecks))
    if not usable:
        _refuse(trace, f"The class map found no layer to use. {_cause(trace, bool(bottlenecks))}")
    return [
        Layer(one, one.site(), usable[one], True) for one in dict.fromkeys(_default_layers(usable))
    ]


def _up_to_last_usable(
    trace: Trace, baselines: Tensor, layers: dict[Hidden, Cells]
) -> dict[Hidden, Cells]:
    """Leaves out the last layers, as long as they cannot show what the output depends on.

    A head that reads the class token reads no cell of the last block. One that reads a region of
    a segmentation reads the decoder's cells in that region, wherever the cause may lie.
    """
    is_regional, order = False, list(layers.items())
    for count in range(len(order), 0, -1):
        hidden, cells = order[count - 1]
        pull = cells.total(trace.gradients([hidden])[0].abs())
        if trace.for_any(pull.any(1)):
            is_regional |= trace.for_any((pull == 0).float().mean(1) >= UNREAD_SHARE)
            if not (is_regional and _misses_a_cause(trace, baselines, pull, cells)):
                return dict(order[:count])
    if not is_regional:  # The output is saturated here, which says nothing of the way to it.
        return layers
    # The very first layer is as near to the pixels as any can be.
    first = next(hidden for hidden in trace.hidden if hidden.follows_weights)
    return {first: layers[first]} if first in layers else {}


def _misses_a_cause(trace: Trace, baselines: Tensor, pull: Tensor, cells: Cells) -> bool:
    """Whether the output needs pixels over which the layer's cells are faint."""
    is_faint = pull < FAINT * pull.amax(1, keepdim=True)
    under = cells.over_image(is_faint[:, None].float(), baselines.shape[2:], "nearest") > 0
    images = (
        trace.inputs,
        torch.where(under.to(baselines.device), baselines, trace.inputs),
        baselines,
    )
    whole, without, empty = map(trace.explained, images)
    return trace.for_any((whole - without).abs() > FAINT * (whole - empty).abs())


def _before_spill(
    trace: Trace, baselines: Tensor, layers: dict[Hidden, Cells]
) -> dict[Hidden, Cells]:
    """Leaves out the last stages, until a large change stays in its place in the default layers.

    A stage goes whole, as its layers that just pass are mostly noise. A lone one loses its end.
    """
    spill = Spill(trace, baselines, list(layers))
    kept = {one: cells for one, cells in layers.items() if one in spill.changes}
    while kept and any(spill.shows_in(one, kept[one]) for one in _default_layers(kept)):
        _, last = kept.popitem()
        kept = {one: cells for one, cells in kept.items() if cells.size != last.size} or kept
    return kept


def _default_layers(layers: dict[Hidden, Cells]) -> list[Hidden]:
    """The ends of the last stages, or some depths of a model that keeps one resolution."""
    ends = list({cells.size: hidden for hidden, cells in layers.items()}.values())
    last = layers[ends[-1]]
    if len(ends) > 1 and not last.others:
        return ends[-STAGES:]
    shape = mode(hidden.values.shape for hidden, cells in layers.items() if cells.size == last.size)
    blocks = [hidden for hidden in layers if hidden.values.shape == shape]
    if layers[blocks[0]].others:  # Near the end, a class token already holds what the patches had.
        return [blocks[int(depth * len(blocks))] for depth in DEPTHS]
    return [blocks[int(depth * (len(blocks) - 1))] for depth in (*DEPTHS[:-1], 1)]


def _given_layers(trace: Trace, wanted: Layers) -> list[Layer]:
    given = [wanted] if isinstance(wanted, str | nn.Module) else list(wanted)
    if not given:
        _refuse(trace, "layers is empty.")
    modules = {_module(trace, one): one for one in given}
    named = [one for one in trace.hidden if one.layers.keys() & modules]
    located = locate_cells(trace, [*named, *trace.bottlenecks])  # They hand their readings on.
    layers = []
    for module, label in modules.items():
        if (hidden := next((one for one in located if module in one.layers), None)) is None:
            _refuse(trace, f"The layer {_label(label)!r} does not suit: {_fault(trace, module)}.")
        layers.append(
            Layer(hidden, hidden.site(module), located[hidden], hidden in trace.bottlenecks)
        )
    return layers


def _module(trace: Trace, given: object) -> nn.Module:
    """A name may leave out the modules that wrap the model, so the least nested match counts."""
    if isinstance(given, nn.Module):
        return given
    if not isinstance(given, str):
        raise TypeError(f"layers holds {given!r}. Pass modules of the model, or their names.")
    names = _names(trace)
    matches = [module for module, name in names.items() if f".{name}".endswith(f".{given}")]
    depths = [names[module].count(".") for module in matches]
    if not matches or depths.count(min(depths)) > 1:
        count = "several layers" if matches else "no layer"
        _refuse(trace, f"The model has {count} called {given!r}.")
    return matches[depths.index(min(depths))]


def _names(trace: Trace) -> dict[nn.Module, str]:
    """Within the model, or for a function within the outermost modules that it calls."""
    names: dict[nn.Module, str] = {}
    for outer in (trace.model.module, *trace.calls):
        if outer is not None and outer not in names:
            names = {module: name for name, module in outer.named_modules()} | names
    return names


def _label(layer: nn.Module | str) -> str:
    return layer if isinstance(layer, str) else type(layer).__name__


def _fault(trace: Trace, layer: nn.Module) -> str:
    if (calls := trace.calls[layer]) != 1:
        return f"the model calls it {calls} times, and must call it once"
    if any(layer in hidden.layers for hidden in trace.hidden):
        return "its positions do not follow the image row by row"
    return "it returns no single tensor of positions or tokens that the output has a gradient in"


def _cause(trace: Trace, has_cells: bool) -> str:
    if not trace.has_gradient:
        return (
            "No gradient leads from the output to the image: the model is quantised, detaches a "
            "tensor, or runs a part under torch.no_grad(). Take that out of its forward."
        )
    if has_cells:
        return "The output depends on pixels far from the positions that it reads."
    if trace.bottlenecks:
        return "None follows the image row by row."
    if any(n > 1 and any(True for _ in layer.parameters()) for layer, n in trace.calls.items()):
        return (
            "The model calls its layers more than once, as a Siamese network does. Wrap it in a "
            "module that calls them on the image alone, and holds the other results ready."
        )
    return (
        "It needs a module outside TorchScript that returns positions or tokens, and that no path "
        "goes around."
    )


def _refuse(trace: Trace, reason: str) -> NoReturn:
    """Offers only layers that pass the probe, and so first rules out that noise has upset it."""
    trace.require_steady()
    found: Sequence[Hidden] = list(
        locate_cells(trace, trace.bottlenecks) or locate_cells(trace, trace.hidden)
    )
    if not found:
        raise ValueError(f"{reason} explain_image needs neither layers nor gradients.")
    layers, names = (hidden.site().layer for hidden in found[-LISTED_CANDIDATES:]), _names(trace)
    listed = ", ".join(dict.fromkeys(names.get(layer) or _label(layer) for layer in layers))
    more = "..., " if len(found) > LISTED_CANDIDATES else ""
    raise ValueError(f"{reason} Pass layers= with some of these candidates: {more}{listed}.")

"""A causal graph, coloured by attribution."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import networkx as nx
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text

from .._base import FIRST
from ..explanation import Explanation, row_index
from ._figures import figure_and_axes, set_alerts, set_caption
from ._labels import literal
from ._palette import BLUE, RED
from ._titles import alerts_on, notes_on

COLUMN, ROW, LARGEST = 1.15, 0.75, 40  # inches
NAME_WIDTH = 16
LINE_WIDTH = 0.35  # what an edge takes up in a layer that it passes, as a share of a box
SWEEPS = 6

Point = tuple[float, float]
Graph = Any  # a `CausalGraph`, whose variables are in topological order


def plot_graph(
    graph: Graph, explanation: Explanation, *, example: int | None = FIRST, ax: Axes | None = None
) -> Figure:
    """The causal graph: red for a variable that raises the outcome, blue for one that lowers it.

    The outcome has a thick frame, and a hidden confounder is a dashed arc.

    Args:
        graph: The `CausalGraph`.
        explanation: What `DoShapley.explain` returned.
        example: The row, or None for the mean absolute value over all rows.
        ax: The axes to draw on; by default those of a new figure.
    """
    values = _values(graph, explanation, example)
    points, routes = _layout(graph)
    is_own, (figure, ax) = ax is None, figure_and_axes(ax, *graph_size(graph))
    if is_own:
        set_alerts(figure, alerts_on(explanation))
        set_caption(figure, notes_on(explanation, () if example is None else (example,)))
    xs, ys = zip(*points.values(), strict=True)
    ax.set_xlim(min(xs) - 0.7, max(xs) + 0.7)
    ax.set_ylim(max(ys) + 0.5, -0.5)
    ax.set_axis_off()

    largest = max(map(abs, values.values())) or 1.0
    font = 9 * min(1, LARGEST / max(_natural_size(points)))
    boxes = {}
    for name in graph.variables:
        value = values.get(str(name))
        number = "" if value is None else "\n" + _number(value, signed=example is not None)
        share = None if value is None else value / largest
        boxes[name] = _box(ax, points[name], literal(name, NAME_WIDTH) + number, share, font)
    for route in routes:
        for start, end in pairwise(route):
            head = "-|>" if end in boxes else "-"
            _line(ax, points, boxes, start, end, arrowstyle=head, color="0.35")
    for first, second in graph.confounders:
        arc = {"connectionstyle": "arc3,rad=0.4", "linestyle": (0, (3, 3))}
        _line(ax, points, boxes, first, second, arrowstyle="<|-|>", color="#7b4fa3", **arc)
    return figure


def graph_size(graph: Graph) -> Point:
    """The width and height, in inches, at which the boxes do not overlap."""
    width, height = _natural_size(_layout(graph)[0])
    return min(max(width, 3), LARGEST), min(max(height, 2), LARGEST)


def _natural_size(points: dict[Any, Point]) -> Point:
    xs, ys = zip(*points.values(), strict=True)
    return COLUMN * (max(xs) - min(xs) + 1.4) * 1.15, ROW * (max(ys) + 1)


def _values(graph: Graph, explanation: Explanation, example: int | None) -> dict[str, float]:
    if not hasattr(graph, "confounders"):
        raise TypeError(f"The graph is a {type(graph).__name__}. Pass a CausalGraph.")
    index = row_index(explanation, 0 if example is None else example, None)
    row = explanation.values.abs().nanmean(0) if example is None else explanation.values[index]
    if row.isnan().any():
        raise ValueError(f"Row {example} was not explained, so it has no values. Choose another.")
    values = dict(zip(explanation._labels(), row.flatten().tolist(), strict=True))
    if unknown := sorted(values.keys() - map(str, graph.variables)):
        raise ValueError(
            f"The explanation has the feature {unknown[0]!r}, which is not in the graph. Pass the "
            "graph that DoShapley used."
        )
    return values


def _number(value: float, signed: bool) -> str:
    sign = "+" if signed and value else ""
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e9 else f"{value:{sign}.3g}"


def _box(ax: Axes, point: Point, label: str, share: float | None, font: float) -> Text:
    strength = abs(share or 0)
    tint = to_rgb(BLUE if (share or 0) < 0 else RED)
    frame = {
        "boxstyle": "round,pad=0.35",
        "facecolor": tuple(1 - strength * (1 - channel) for channel in tint),
        "edgecolor": "black" if share is None else "0.45",
        "linewidth": 2 if share is None else 0.8,
    }
    ink = "white" if strength > 0.7 else "black"
    return ax.text(*point, label, ha="center", va="center", size=font, color=ink, bbox=frame)


def _line(
    ax: Axes, points: dict[Any, Point], boxes: dict[Any, Text], start: Any, end: Any, **style: Any
) -> None:
    for node, side in (start, "A"), (end, "B"):
        style[f"patch{side}"] = boxes[node].get_bbox_patch() if node in boxes else None
        style[f"shrink{side}"] = 1 if node in boxes else 0
    # After the boxes, since a box has no size to stop at until it has been drawn.
    ax.annotate("", points[end], points[start], arrowprops=style, zorder=4).set_in_layout(False)


def _layout(graph: Graph) -> tuple[dict[Any, Point], list[list[Any]]]:
    """Causes above their effects. A long edge has a point of its own in each layer it passes."""
    depths = _depths(graph)
    routes = []
    for cause, effect in graph.edges:
        between = {(cause, effect, d): d for d in range(depths[cause] + 1, depths[effect])}
        depths |= between
        routes.append([cause, *between, effect])
    links = nx.DiGraph(pair for route in routes for pair in pairwise(route))
    links.add_nodes_from(depths)
    layers: list[list[Any]] = [[] for _ in range(max(depths.values()) + 1)]
    for node, depth in depths.items():
        layers[depth].append(node)

    x = {node: position for layer in layers for node, position in _spread(layer).items()}
    for sweep in range(SWEEPS):  # fewer crossings: order each layer by its neighbours' mean
        neighbours, order = (links.succ, layers[::-1]) if sweep % 2 == 0 else (links.pred, layers)
        for layer in order:
            pull = {n: [x[other] for other in neighbours[n]] or [x[n]] for n in layer}
            layer.sort(key={n: sum(xs) / len(xs) for n, xs in pull.items()}.__getitem__)
            x |= _spread(layer)
    return {node: (x[node], depth) for node, depth in depths.items()}, routes


def _depths(graph: Graph) -> dict[Any, int]:
    """The longest path from a root, except that a root sits just above its first child."""
    digraph = nx.DiGraph(list(graph.edges))
    depths = dict.fromkeys(graph.variables, 0)
    for depth, names in enumerate(nx.topological_generations(digraph)):
        depths |= dict.fromkeys(names, depth)
    for root in [name for name in digraph if not digraph.pred[name]]:
        depths[root] = min(depths[child] for child in digraph.succ[root]) - 1
    return depths


def _spread(layer: Sequence[Any]) -> dict[Any, float]:
    widths = [LINE_WIDTH if isinstance(node, tuple) else 1 for node in layer]
    centres = [end - w / 2 for w, end in zip(widths, accumulate(widths), strict=True)]
    return {node: x - sum(widths) / 2 for node, x in zip(layer, centres, strict=True)}

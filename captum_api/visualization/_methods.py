"""Several methods side by side: their insertion and deletion curves, and their maps."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .._base import check_example
from ._figures import new_figure
from ._image import as_picture
from ._labels import LABEL_INCHES, fitted
from ._palette import MAP_COLOURS

CONTROLS = {"Random": {"color": "0.45", "ls": ":"}, "Centre": {"color": "0.45", "ls": "--"}}
# A divergence ends at exactly 0, which a logarithmic axis cannot show.
LOG_FLOOR = 1e-4
MOST_TICKS = 40


def plot_curves(curves: Any, *, example: int | None = None, log: Collection[str] = ()) -> Figure:
    """Curves from `metrics.insertion` and `metrics.deletion`.

    Args:
        curves: A `Curve`; a dict from label to curve; or a dict of such dicts, each of which gets
            a panel with its key as the title.
        example: The row of the batch; by default the mean over the batch.
        log: The titles of the panels that get a logarithmic axis, cut off at 0.0001.
    """
    panels = _as_panels(curves)
    labels = list(dict.fromkeys(label for panel in panels.values() for label in panel))
    styles = {label: CONTROLS.get(label, {"color": f"C{k}"}) for k, label in enumerate(labels)}
    figure = new_figure(3.6 * len(panels) + 2.3, 3.3)
    axes = figure.subplots(1, len(panels), squeeze=False)[0]
    lines = {}
    for ax, (title, panel) in zip(axes, panels.items(), strict=True):
        for label, curve in panel.items():
            check_example(example or 0, len(curve.outputs))
            outputs = (curve.outputs.mean(0) if example is None else curve.outputs[example]).cpu()
            if title in log:
                outputs = outputs.clamp(min=LOG_FLOOR)
                ax.set_yscale("log")
            (lines[label],) = ax.plot(curve.fractions.cpu(), outputs, **styles[label])
        ax.set_title(fitted(title, 3, 2, size="medium"), fontsize="medium")
        ax.set_xlabel("share of the features")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.spines[["top", "right"]].set_visible(False)
    if labels != [""]:
        names = [fitted(label, 1.9, 2) for label in lines]
        figure.legend(list(lines.values()), names, loc="outside right upper", frameon=False)
    return figure


def _as_panels(curves: Any) -> Mapping[str, Mapping[str, Any]]:
    panels = curves if isinstance(curves, Mapping) else {"": curves}
    if not all(isinstance(panel, Mapping) for panel in panels.values()):
        panels = {"": panels}
    members = [curve for panel in panels.values() for curve in panel.values()]
    if not members or not all(hasattr(curve, "fractions") for curve in members):
        raise TypeError(
            f"Expected a Curve or a dict of curves, but received {type(curves).__name__}. Pass "
            "what metrics.insertion returns; a comparison has its own `plot_curves()`."
        )
    return panels


def plot_maps(
    image: Any,
    maps: Mapping[str, np.ndarray],
    parts: Mapping[str, Mapping[str, tuple[np.ndarray, str]]],
) -> Figure:
    """A column for each method: its map (H, W), then the image with only some pixels kept.

    `parts` gives, for each method and row, the kept pixels (H, W) and a caption.
    """
    picture = as_picture(image, next(iter(maps.values())).shape) / 255
    rows = ["map", *next(iter(parts.values()))]
    figure = new_figure(1.55 * (len(maps) + 1), 1.7 * len(rows))
    axes = figure.subplots(len(rows), len(maps) + 1, squeeze=False)
    _show(axes[0, 0], picture, "input")
    for column, (name, values) in zip(axes.T[1:], maps.items(), strict=True):
        _show(
            column[0],
            _scaled(values),
            fitted(name, 1.4, 2, size="small"),
            cmap=MAP_COLOURS,
            vmin=-1,
            vmax=1,
        )
        for ax, (kept, caption) in zip(column[1:], parts[name].values(), strict=True):
            _show(ax, np.where(kept[..., None], picture, 0.5), caption)
    for ax, row in zip(axes[1:, 0], rows[1:], strict=True):
        ax.set_axis_off()
        ax.text(1, 0.5, row, ha="right", va="center", fontsize="small", transform=ax.transAxes)
    return figure


def plot_score_rows(scores: Mapping[str, np.ndarray], ids: Sequence[int]) -> Figure:
    """A row of colours for each method, on a scale of its own."""
    figure = new_figure(8, 1.2 + 0.32 * len(scores))
    ax = figure.subplots()
    rows = np.stack([_scaled(row) for row in scores.values()])
    cells = ax.imshow(
        rows, cmap=MAP_COLOURS, vmin=-1, vmax=1, aspect="auto", interpolation="nearest"
    )
    ticks = range(0, len(ids), 1 + len(ids) // MOST_TICKS)
    ax.set_xticks(ticks, [str(ids[k]) for k in ticks], fontsize="x-small")
    ax.set_yticks(range(len(scores)), [fitted(name, LABEL_INCHES) for name in scores])
    ax.set_xlabel("feature")
    figure.colorbar(cells, label="share of the row's largest")
    return figure


def _show(ax: Axes, pixels: np.ndarray, title: str, **style: Any) -> None:
    ax.imshow(pixels, interpolation="nearest", **style)
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, fontsize="small")


def _scaled(values: np.ndarray) -> np.ndarray:
    return values / (np.abs(values).max() or 1)

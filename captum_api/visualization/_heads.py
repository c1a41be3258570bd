"""A transformer's heads as a grid, beside what patching one head at a time shows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm
from matplotlib.patches import FancyArrowPatch
from torch import Tensor

from ..explanation import Backup, Explanation, entry_at
from ._figures import Room, set_heading
from ._labels import literal
from ._palette import MAP_COLOURS
from ._titles import Index, output_name, title_of

_CELL_INCHES, _MOST_INCHES, _MOST_JOINED = 0.32, 7, 12
_RING: dict[str, Any] = {"marker": "o", "ls": "", "mfc": "none", "mec": "k", "mew": 1.2}


def draw_heads(e: Explanation, index: Index, room: Room) -> None:
    """Both grids have one scale, by the square root, so that the small heads show."""
    subject: Any = e.subject
    heads, layers = max(subject.head_counts), len(subject.layer_names)
    columns = [*map(str, range(heads)), *["mlp"] * bool(subject.mlp_layers)]
    cells = np.array([(heads if h is None else h, layer) for layer, h in subject.cells()])
    side = min(_CELL_INCHES, _MOST_INCHES / max(layers, len(columns)))
    figure = room(max(2 * side * len(columns) + 2, 7), side * layers + 1.7)
    which = f", mean of {subject.n_examples} examples" * (subject.n_examples > 1)
    set_heading(figure, f"Heads for {output_name(e, index)}", which)

    assert e.leave_one_out is not None
    maps = {title_of(e): e.values[index], "Patching one at a time": e.leave_one_out[index]}
    limit = max(float(values.abs().max()) for values in maps.values()) or 1
    root = FuncNorm((lambda x: np.sign(x) * np.sqrt(abs(x)), lambda x: x * abs(x)), -limit, limit)
    axes = figure.subplots(1, 2, sharey=True)
    for ax, (title, values) in zip(axes, maps.items(), strict=True):
        grid = _as_grid(values, cells, layers, len(columns))
        image = ax.imshow(
            grid, cmap=MAP_COLOURS.with_extremes(bad="0.85"), norm=root, aspect="auto"
        )
        ax.set_title(title, fontsize="medium")
        ax.set_xlabel("head")
        ax.set_xticks(range(len(columns)), columns, size=min(8, 32 * side))
        ax.set_yticks(range(layers), map(literal, subject.layer_names), size=min(8, 40 * side))
        ax.tick_params(length=0)
    axes[0].set_ylabel("layer")
    ticks = [float(f"{limit * share:.1g}") for share in (-0.6, -0.1, 0, 0.1, 0.6)]
    figure.colorbar(image, ax=axes, ticks=ticks, format="{x:g}", fraction=0.04)

    if e.screened_out:
        axes[0].plot(*cells[e.screened_out].T, ".", ms=2, color="0.6")
        axes[0].set_xlabel("head (a dot: screened out)")
    if backups := entry_at(e.backups, index):
        _join(axes[0], backups, cells, 50 * side)
        axes[1].plot(*cells[[one.feature for one in backups]].T, ms=50 * side, **_RING)
        figure.legend(loc="outside lower center", frameon=False, fontsize="small")


def _as_grid(values: Tensor, cells: np.ndarray, rows: int, columns: int) -> np.ndarray:
    grid = np.full((rows, columns), np.nan)
    grid[cells[:, 1], cells[:, 0]] = values.numpy(force=True)
    return grid


def _join(ax: Axes, backups: list[Backup], cells: np.ndarray, points: float) -> None:
    some = f" (for the {_MOST_JOINED} largest)" * (len(backups) > _MOST_JOINED)
    label = f"backup, with arrows to the heads that it backs up{some}"
    ax.plot(*cells[[one.feature for one in backups]].T, ms=points, label=label, **_RING)
    style: dict[str, Any] = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.2", "color": "k"}
    style |= {"mutation_scale": 8, "lw": 0.7, "alpha": 0.6, "shrinkA": points / 2}
    for one in backups[:_MOST_JOINED]:
        for member in one.cover:
            ax.add_patch(FancyArrowPatch(tuple(cells[one.feature]), tuple(cells[member]), **style))

"""One bar for each feature: of one explanation, or of an importance table."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._base import FIRST, check_count
from ..explanation import Explanation, row_index
from ._figures import (
    Room,
    caption,
    figure_and_axes,
    new_figure,
    set_alerts,
    set_caption,
    set_heading,
)
from ._labels import LABEL_INCHES, fitted, tick_labels
from ._palette import BLUE, RED
from ._rows import MOST_FEATURES, draw_rows
from ._titles import Index, alerts_on, notes_on, output_name, title_of, titled_maps

if TYPE_CHECKING:
    import pandas as pd

FIELDS = ("values", "margin", "shapley", "solo", "positive", "negative", "refit_values")
ROW_HEIGHT = 0.78
_WIDTH, _AXES_WIDTH = 7.5, 3.4  # inches; the second is what the longest names leave


def plot_bars(
    explanation: Explanation,
    *,
    example: int = FIRST,
    output: int | None = None,
    top: int = 12,
    ax: Axes | None = None,
) -> Figure:
    """The largest values as bars, each with its 95% interval, `margin`, if it has one.

    Where the explanation has them, each feature also gets its Shapley value and a bar of its solo,
    positive and negative parts. A long negative part marks a feature that others make redundant.
    Each refit of a causal model is a dot.

    Args:
        explanation: What `explain` returned.
        example: The row of the batch. The default is the first, with a warning if there are
            others; `plot_importance` covers all.
        output: Which output, if the explanation has several.
        top: The most features to show, by absolute value.
        ax: The axes to draw on; by default those of a new figure.
    """
    index = row_index(explanation, example, output)
    shown = _largest(explanation, index, check_count("top", top))
    figure, axes = figure_and_axes(ax, _WIDTH, _height(explanation, len(shown)))
    draw_bars(axes, explanation, index, shown)
    title, tail = explanation.target_name or "", _selection(explanation, len(shown))
    tail = tail if title else tail.strip(" ()")
    axes.set_title(fitted(title, _AXES_WIDTH, 2, tail, size="medium"), size="medium")
    notes = notes_on(explanation, index)
    if ax is None:
        set_alerts(figure, alerts_on(explanation))
        set_caption(figure, notes)
    elif notes:  # The foot of the figure is its owner's.
        ax.set_xlabel(f"{ax.get_xlabel()}\n{caption(notes, _AXES_WIDTH)}", size="small")
    return figure


def draw_chart(e: Explanation, index: Index, room: Room) -> None:
    """Bars for one example, or dots for many, under a heading."""
    count = min(len(e.feature_ids), MOST_FEATURES)
    figure = room(8.5, 0.2 + _height(e, count) if len(e) == 1 else 1.6 + 0.32 * count)
    if len(e) == 1:
        ends = f": {e.output[index]:.4g}, from {e.baseline_output[index]:.4g} at the baseline"
        set_heading(figure, output_name(e, index), ends + _selection(e, count))
        draw_bars(figure.subplots(), e, index, _largest(e, index, count))
    else:
        varies = isinstance(e.target, list) and any(other != e.target[0] for other in e.target)
        name = e.target_name or "each example's target" if varies else output_name(e, index)
        set_heading(figure, name, _selection(e, count))
        draw_rows(figure.subplots(), e, index[1:])


def _largest(explanation: Explanation, index: Index, count: int) -> list[int]:
    return explanation.values[index].abs().argsort(descending=True, stable=True)[:count].tolist()


def _has_shapley_lane(explanation: Explanation) -> bool:
    return len(titled_maps(explanation)) > 1


def _height(explanation: Explanation, count: int) -> float:
    lanes = 1 + _has_shapley_lane(explanation) + (explanation.positive is not None)
    return 1.3 + count * (0.16 + 0.1 * lanes)


def _selection(explanation: Explanation, count: int) -> str:
    n = len(explanation.feature_ids)
    return f" (top {count} of {n:,} features)" * (count < n)


def draw_bars(
    ax: Axes, explanation: Explanation, index: Index, shown: list[int], with_parts: bool = True
) -> None:
    """The features `shown`, from the top down."""
    tensors = {field: getattr(explanation, field) for field in FIELDS}
    rows = {k: t[index][..., shown].cpu().numpy() for k, t in tensors.items() if t is not None}
    name = title_of(explanation).replace("Shapley", "Shapley value")
    with_shapley, with_parts = _has_shapley_lane(explanation), with_parts and "positive" in rows
    lanes = 1 + with_shapley + with_parts
    height = ROW_HEIGHT / lanes
    y = np.arange(len(shown)) - (lanes - 1) * height / 2
    ax.use_sticky_edges = False

    ax.barh(y, rows["values"], height, color=np.where(rows["values"] < 0, BLUE, RED), label=name)
    errors = np.nan_to_num(rows["margin"], nan=0, posinf=0)
    if errors.any():
        ax.errorbar(rows["values"], y, xerr=errors, fmt="none", ecolor="k", lw=1, capsize=2)
    if with_shapley:
        ax.barh(y + height, rows["shapley"], height, color="#555555", label="Shapley value")
    if with_parts:
        _draw_parts(ax, y + (lanes - 1) * height, height, rows)
    if (refits := rows.get("refit_values")) is not None:
        across = y + height * np.linspace(-0.35, 0.35, len(refits))[:, None]
        ax.scatter(refits, across, s=9, c="w", edgecolors="k", lw=0.6, zorder=3, label="refits")
    if lanes > 1 or refits is not None:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")

    ax.set_yticks(range(len(shown)), tick_labels(explanation, shown, index[0]))
    ax.set_ylim(len(shown) - 0.5, -0.5)
    unknown = " (error not known)" * (not np.isfinite(rows["margin"]).all())
    ax.set_xlabel(name + ", with 95% intervals" * bool(errors.any()) + unknown)
    ax.axvline(0, color="k", lw=0.8)
    ax.spines[["top", "right"]].set_visible(False)


def _draw_parts(ax: Axes, y: np.ndarray, height: float, rows: dict[str, np.ndarray]) -> None:
    solo = rows["solo"]
    ax.barh(y, solo, height, color="#e9c46a", label="solo")
    ax.barh(y, rows["positive"], height, solo.clip(min=0), color="#f2a59a", label="positive")
    ax.barh(y, rows["negative"], height, solo.clip(max=0), color="#9dc0e6", label="negative")


def plot_importance(table: "pd.DataFrame", *, top: int = 15) -> Figure:
    """Bars for the features' mean absolute values, with a dot at each signed mean.

    A dot at the end of its bar marks a feature that always raises the output. A dot near 0 on a
    long bar marks one that pushes both ways.

    Args:
        table: A result of :func:`~captum_api.importance`. Filter or sort it first as you like.
        top: How many of its first rows to draw.
    """
    if not {"count", "mean", "mean_abs"} <= set(getattr(table, "columns", ())):
        raise TypeError(
            f"Got a {type(table).__name__} without the columns count, mean and mean_abs. "
            "Pass the table that importance(explanations) returns."
        )
    if table.empty:
        raise ValueError("The table has no rows. Pass one with at least one feature.")

    shown = table.head(check_count("top", top))
    differ = table["count"].nunique() > 1
    counted = zip(shown.index, shown["count"], strict=True)
    labels = [fitted(name, LABEL_INCHES, tail=f" ({count}×)" * differ) for name, count in counted]
    rows = range(len(shown))

    figure = new_figure(6.4, 1.2 + 0.28 * len(shown))
    axes = figure.subplots()
    bars = axes.barh(rows, shown["mean_abs"], color="#9db4c8", label="mean absolute value")
    dots = axes.scatter(shown["mean"], rows, s=22, color="black", zorder=3, label="mean")
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.set_xlabel("attribution")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=[bars, dots], loc="outside upper right", ncols=2, frameon=False)
    return figure

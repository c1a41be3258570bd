"""One bar for each feature: of one explanation, or of an importance table."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._base import FIRST, check_count
from ..explanation import Explanation, row_index
from ._figures import figure_and_axes, literal, new_figure, tick_labels, title_of
from ._palette import BLUE, RED

if TYPE_CHECKING:
    import pandas as pd

FIELDS = ("values", "margin", "shapley", "solo", "positive", "negative", "refit_values")
ROW_HEIGHT = 0.78


def plot_bars(
    explanation: Explanation,
    *,
    example: int = FIRST,
    output: int | None = None,
    top: int = 12,
    ax: Axes | None = None,
) -> Figure:
    """The largest values as bars, each with its 95% interval of sampling error, if it has one.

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
    top = check_count("top", top)
    tensors = {field: getattr(explanation, field) for field in FIELDS}
    rows = {field: t[index].cpu().numpy() for field, t in tensors.items() if t is not None}
    shown = np.argsort(-np.abs(rows["values"]), kind="stable")[:top]
    rows = {field: row[..., shown] for field, row in rows.items()}

    name = title_of(explanation).replace("Shapley", "Shapley value")
    with_shapley, with_parts = name != "Shapley value" and "shapley" in rows, "solo" in rows
    lanes = 1 + with_shapley + with_parts
    height = ROW_HEIGHT / lanes
    y = np.arange(len(shown)) - (lanes - 1) * height / 2
    figure, ax = figure_and_axes(ax, 7, 1.3 + len(shown) * (0.16 + 0.1 * lanes))
    ax.use_sticky_edges = False

    colours = np.where(rows["values"] < 0, BLUE, RED) if lanes == 1 else RED
    ax.barh(y, rows["values"], height, color=colours, label=name)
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

    ax.set_yticks(range(len(shown)), tick_labels(explanation, shown.tolist(), example))
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_xlabel(name + ", with 95% sampling intervals" * bool(errors.any()))
    ax.set_title(_title(explanation, len(shown)), fontsize="medium")
    ax.axvline(0, color="k", lw=0.8)
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_parts(ax: Axes, y: np.ndarray, height: float, rows: dict[str, np.ndarray]) -> None:
    solo = rows["solo"]
    ax.barh(y, solo, height, color="#e9c46a", label="solo")
    ax.barh(y, rows["positive"], height, solo.clip(min=0), color="#f2a59a", label="positive")
    ax.barh(y, rows["negative"], height, solo.clip(max=0), color="#9dc0e6", label="negative")


def _title(explanation: Explanation, shown: int) -> str:
    n, target = explanation.values.shape[-1], explanation.target_name
    parts = [literal(target, 48)] if target else []
    return ", ".join(parts + [f"top {shown} of {n:,} features"] * (shown < n))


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
    labels = [literal(name, width=32) for name in shown.index]
    if table["count"].nunique() > 1:
        labels = [f"{name} ({count}×)" for name, count in zip(labels, shown["count"], strict=True)]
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

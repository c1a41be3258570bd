"""The picture of an importance table."""

from numbers import Integral
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from ._figure import new_figure
from ._labels import literal

if TYPE_CHECKING:
    import pandas as pd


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
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top={top!r} is no number of rows. Pass a whole number of at least 1.")
    if table.empty:
        raise ValueError("The table has no rows. Pass one with at least one feature.")

    shown = table.head(top)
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

"""Many examples in one picture."""

import numpy as np
from matplotlib.axes import Axes

from ..explanation import Explanation
from ._labels import tick_labels
from ._titles import title_of

MOST_FEATURES, _MOST_DOTS = 12, 500


def draw_rows(ax: Axes, e: Explanation, output: tuple[int, ...]) -> None:
    """The features with the largest mean absolute value, each with a dot for each example."""
    chosen = e.values[:, output[0]] if output else e.values
    values = chosen.double().numpy(force=True)
    sizes = np.nanmean(np.abs(values), 0)  # A row that could not be explained is NaN.
    shown = np.argsort(-sizes, kind="stable")[:MOST_FEATURES].tolist()
    rows = np.linspace(0, len(e) - 1, min(len(e), _MOST_DOTS)).round().astype(int)
    ax.barh(range(len(shown)), sizes[shown], 0.8, color="0.88")

    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (len(rows), 1))
    x, y = values[np.ix_(rows, shown)], np.arange(len(shown)) + jitter
    levels = np.stack([_levels(e, rows, feature) for feature in shown], 1)
    known = ~np.isnan(levels)
    ax.scatter(x[~known], y[~known], 12, "0.35", lw=0)
    if known.any():
        dots = ax.scatter(x[known], y[known], 12, levels[known], vmin=0, vmax=1, lw=0)
        bar = ax.figure.colorbar(dots, ax=ax, aspect=40, label="the feature's own value")
        bar.set_ticks([0, 1], labels=["low", "high"])

    ax.use_sticky_edges = False
    ax.set_yticks(range(len(shown)), tick_labels(e, shown, None))
    ax.set_ylim(len(shown) - 0.5, -0.5)
    some = f"{len(rows)} of the " if len(rows) < len(e) else "each of the "
    ax.set_xlabel(
        f"{title_of(e)}: a dot for {some}{len(e):,} examples,\nand a bar for the mean size"
    )
    ax.axvline(0, color="k", lw=0.8)
    ax.spines[["top", "right"]].set_visible(False)


def _levels(e: Explanation, rows: np.ndarray, feature: int) -> np.ndarray:
    """Each row's place among the column's numbers, from 0 to 1; NaN where it has no number."""
    cells = [e.feature_values and e.feature_values[row][feature] for row in rows]
    numbers = np.array([c if isinstance(c, int | float) else np.nan for c in cells], float)
    known = ~np.isnan(numbers)
    ranks = np.unique(numbers[known], return_inverse=True)[1]
    numbers[known] = ranks / max(ranks.max(initial=0), 1)
    return numbers

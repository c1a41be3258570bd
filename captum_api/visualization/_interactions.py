"""Which features are redundant with which, and which need each other."""

from itertools import chain, zip_longest
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from .._base import FIRST
from ..explanation import Explanation, pair_matrices, top_pairs
from ._figures import new_figure, set_caption
from ._labels import text_width, tick_labels
from ._palette import MAP_COLOURS
from ._titles import run_note

MOST_WITH_NUMBERS = 12


def plot_interactions(
    explanation: Explanation,
    *,
    example: int | Literal["mean"] = FIRST,
    output: int | None = None,
    top: int = 10,
) -> Figure:
    """The redundancies $N_{ij}$ and the synergies $P_{ij}$, as two matrices on one scale.

    Args:
        explanation: Made with `pairs=True`.
        example: The row of the batch, or `"mean"` for the mean over all rows. The default is the
            first, with a warning if there are others.
        output: Which output, if the explanation has several.
        top: The most features to show; those of the strongest pairs of either kind come first.
    """
    negative, positive = pair_matrices(explanation, example, output)
    shown = _most_involved(negative, positive, top)
    labels = tick_labels(explanation, shown, None if example == "mean" else example)
    matrices = [matrix[shown][:, shown].numpy() for matrix in (negative, positive)]
    limit = float(np.abs(matrices).max()) or 1.0
    side, margin = 2.2 + 0.3 * len(shown), max(map(text_width, labels))
    figure = new_figure(2 * side + 0.6 + margin, side + 0.7 * margin)
    axes = figure.subplots(1, 2, sharey=True)
    titles = ("Redundant: negative interactions", "Synergy: positive interactions")
    for ax, matrix, title in zip(axes, matrices, titles, strict=True):
        cells = ax.imshow(matrix, cmap=MAP_COLOURS, vmin=-limit, vmax=limit, aspect="auto")
        ax.set_title(title, fontsize="medium")
        ax.set_xticks(range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(shown)), labels)
        if len(shown) <= MOST_WITH_NUMBERS:
            _write_numbers(ax, matrix, limit)
    figure.colorbar(cells, ax=axes, shrink=0.8)
    set_caption(figure, [run_note(explanation)])
    return figure


def _most_involved(negative: Tensor, positive: Tensor, top: int) -> list[int]:
    ranked = zip_longest(top_pairs(-negative, top), top_pairs(positive, top), fillvalue=())
    in_pairs = chain.from_iterable(chain.from_iterable(ranked))
    by_total = (positive - negative).sum(1).argsort(descending=True, stable=True).tolist()
    return sorted(list(dict.fromkeys([*in_pairs, *by_total]))[:top])


def _write_numbers(ax: Axes, matrix: np.ndarray, limit: float) -> None:
    for (i, j), value in np.ndenumerate(matrix):
        if abs(value) >= 0.05 * limit:
            colour = "w" if abs(value) > 0.6 * limit else "k"
            number = f"{value:.0f}" if 10 <= abs(value) < 1e4 else f"{value:.2g}"
            ax.text(j, i, number, ha="center", va="center", color=colour, fontsize=6.5)

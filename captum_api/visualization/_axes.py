"""What the charts share."""

from collections import Counter
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._pairs import feature_labels
from ..explanation import Explanation
from ._figure import new_figure
from ._labels import literal

RED, BLUE = "#c9372c", "#2f6db5"


def figure_and_axes(ax: Axes | None, width: float, height: float) -> tuple[Figure, Axes]:
    if ax is None:
        figure = new_figure(width, height)
        return figure, figure.subplots()
    return cast(Figure, ax.figure.figure), ax


def tick_labels(explanation: Explanation, features: list[int]) -> list[str]:
    """The features' names. One that occurs twice, as a word may, is followed by its id."""
    names, ids = feature_labels(explanation), explanation.feature_ids.tolist()
    counts = Counter(names)
    return [literal(names[i], 32) + (f" [{ids[i]}]" * (counts[names[i]] > 1)) for i in features]

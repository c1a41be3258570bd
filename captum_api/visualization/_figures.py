"""Figures that need no pyplot, alone or one below the other, with their headings and captions."""

import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.text import Text

from ._fonts import font_for
from ._labels import fitted

# Gives a picture a place of this width and height, in inches. `new_figure` is the plainest.
Room = Callable[[float, float], FigureBase]
_CAPTION_LINE = 0.16  # inches


class NotebookFigure(Figure):
    """A figure that shows in a notebook even if pyplot has never set up the inline backend."""

    def draw(self, renderer: Any) -> None:
        """First each label gets the fonts that its letters need."""
        for label in self.findobj(Text):
            if not (text := label.get_text()).isascii():
                label.set_fontproperties(font_for(text, label.get_fontproperties()))
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """An empty figure with constrained layout; the size is in inches."""
    return NotebookFigure(figsize=(width, height), layout="constrained")


def figure_and_axes(ax: Axes | None, width: float, height: float) -> tuple[Figure, Axes]:
    if ax is None:
        figure = new_figure(width, height)
        return figure, figure.subplots()
    return cast(Figure, ax.figure.figure), ax


def stacked(
    pictures: Sequence[Callable[[Room], object]],
    notes: Iterable[str] = (),
    alerts: Sequence[str] = (),
) -> Figure:
    """One figure of the pictures, from the top down, over a caption. Each asks once for room."""
    figure, sizes, is_whole = new_figure(1, 1), [], len(pictures) == 1 and not alerts
    grid = figure.add_gridspec(len(pictures))

    def room(width: float, height: float) -> FigureBase:
        sizes.append((width, height))
        widths, heights = zip(*sizes, strict=True)
        figure.set_size_inches(max(widths), sum(heights))
        grid.set_height_ratios([*heights, *[1] * (len(pictures) - len(sizes))])
        return figure if is_whole else figure.add_subfigure(grid[len(sizes) - 1])

    for draw in pictures:
        draw(room)
    set_alerts(figure, alerts)
    set_caption(figure, notes)
    return figure


def set_heading(figure: FigureBase, text: object, tail: str = "") -> None:
    """A title that fits the figure's width, however long the user's names are."""
    font: dict[str, Any] = {"size": "large", "weight": "bold"}
    inches = figure.get_window_extent().width / cast(Figure, figure.figure).dpi
    figure.suptitle(fitted(text, inches - 0.2, 2, tail, **font), **font)


def set_alerts(figure: Figure, alerts: Iterable[str]) -> None:
    """Adds room for a box of warnings at the top. It takes the place of the figure's title."""
    if text := caption(alerts, figure.get_figwidth() - 0.4):
        box = {"facecolor": "#fff3cd", "edgecolor": "#d99a00", "pad": 2}
        figure.suptitle(text, size="small", color="#5c3d00", bbox=box)
        figure.set_figheight(figure.get_figheight() + _CAPTION_LINE * (text.count("\n") + 2))


def set_caption(figure: Figure, notes: Iterable[str]) -> None:
    """Adds room for the sentences below the figure."""
    if text := caption(notes, figure.get_figwidth() - 0.2):
        figure.supxlabel(text, size="small", color="0.3")
        figure.set_figheight(figure.get_figheight() + _CAPTION_LINE * (text.count("\n") + 1))


def caption(notes: Iterable[str], inches: float) -> str:
    return "\n".join(fitted(note, inches, 6, size="small") for note in dict.fromkeys(notes) if note)

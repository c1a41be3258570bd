"""Figures that need no pyplot."""

import io

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A figure that shows in a notebook even if pyplot has never set up the inline backend."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_figure(width: float, height: float) -> Figure:
    """An empty figure with constrained layout; the size is in inches."""
    return NotebookFigure(figsize=(width, height), layout="constrained")

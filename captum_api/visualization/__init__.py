"""Pictures of explanations. Each plot returns a matplotlib figure that pyplot does not track."""

from ._bars import plot_bars
from ._curves import plot_curves
from ._graph import plot_graph
from ._image import plot_image, plot_partners
from ._importance import plot_importance
from ._interactions import plot_interactions
from ._text import text_html, text_record

__all__ = [
    "plot_bars",
    "plot_curves",
    "plot_graph",
    "plot_image",
    "plot_importance",
    "plot_interactions",
    "plot_partners",
    "text_html",
    "text_record",
]

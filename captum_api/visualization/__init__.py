"""Pictures of explanations. Each plot returns a matplotlib figure that pyplot does not track."""

from ._answer import answer_html, source_names, source_sections
from ._bars import plot_bars, plot_importance
from ._figures import literal, new_figure, set_heading, titled_maps
from ._graph import graph_size, plot_graph
from ._image import on_pixels, plot_image, plot_partners
from ._interactions import plot_interactions
from ._methods import plot_curves, plot_maps, plot_score_rows
from ._noise import noise_note, single_maps
from ._page import html_legend, html_page, html_text, html_warning
from ._palette import MAP_COLOURS, MAP_OPACITY, text_colours
from ._signal import plot_signal
from ._text import text_html, text_pieces, text_record

__all__ = [
    "answer_html",
    "plot_bars",
    "plot_curves",
    "plot_graph",
    "plot_image",
    "plot_importance",
    "plot_interactions",
    "plot_partners",
    "plot_signal",
    "text_html",
    "text_record",
]

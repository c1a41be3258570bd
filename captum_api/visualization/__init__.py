"""Pictures of explanations. Each plot returns a matplotlib figure that pyplot does not track."""

from ._answer import NOT_TRUTH, VERDICTS, answer_html, verdict_badge
from ._backups import plot_backups
from ._bars import plot_bars, plot_importance
from ._figures import new_figure, set_alerts, set_caption, set_heading
from ._findings import NO_VERDICT, finding, relied_on, sets_note, source_sections
from ._graph import graph_size, plot_graph
from ._image import heat_map, on_pixels, plot_image, plot_partners
from ._interactions import plot_interactions
from ._labels import literal, source_names
from ._methods import plot_curves, plot_maps, plot_score_rows
from ._noise import noise_note, single_maps
from ._overview import overview_page
from ._page import html_badge, html_legend, html_page, html_text, html_warning
from ._palette import MAP_COLOURS, MAP_OPACITY, text_colours
from ._show import explanation_html, plot_explanation
from ._signal import plot_signal
from ._text import text_html, text_pieces, text_record
from ._titles import alerts_on, notes_on, run_note, titled_maps

__all__ = [
    "answer_html",
    "plot_backups",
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

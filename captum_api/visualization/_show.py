"""The picture that suits an explanation, and what a notebook shows for it."""

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from ..explanation import Explanation, entry_at
from ._answer import answer_html
from ._backups import draw_backups
from ._bars import draw_chart
from ._figures import Room, stacked
from ._heads import draw_heads
from ._image import draw_image
from ._page import html_page, html_text
from ._sources import draw_sources
from ._text import text_html
from ._titles import Index, alerts_on, notes_on, picture_of
from ._words import draw_text

_MOST_OUTPUTS = 6
# By the name that a subject gives. Any other gets bars.
_PICTURES: dict[str, Callable[[Explanation, Index, Room], object]] = {
    "photograph": draw_image,
    "text": draw_text,
    "answer": draw_sources,
    "heads": draw_heads,
}
_PAGES: dict[str, Callable[[Explanation], Any]] = {"text": text_html, "answer": answer_html}


def plot_explanation(explanation: Explanation) -> Figure:
    """The picture that suits the explanation's subject; `explanation.plot()` calls it.

    Each output gets a picture, with its backups below it. Of more than six outputs, those that
    moved furthest from the baseline's are drawn.
    """
    e = explanation
    if not len(e):
        raise ValueError("This explanation holds no example. Choose at least one to plot.")
    outputs, notes = [()], notes_on(e)
    if e.output.ndim > 1:
        moves = (e.output - e.baseline_output).abs().mean(0)
        chosen = moves.argsort(descending=True, stable=True)[:_MOST_OUTPUTS].sort().values
        outputs, notes = [(k,) for k in chosen.tolist()], notes_on(e, (slice(None), chosen))
        if len(chosen) < len(moves):
            notes.append(f"These are the {len(chosen)} of {len(moves):,} outputs that moved most.")
    pictures: list[Callable[[Room], object]] = []
    for output in outputs:
        pictures.append(partial(_PICTURES.get(picture_of(e), draw_chart), e, (0, *output)))
        indices = ((example, *output) for example in range(len(e)))
        if index := next((index for index in indices if entry_at(e.backups, index)), None):
            pictures.append(partial(draw_backups, e, index))
    if e.backups is not None and len(pictures) == len(outputs):
        notes.append("No backups were found.")
    return stacked(pictures, notes, alerts_on(e))


def explanation_html(explanation: Explanation) -> str:
    """The page that a notebook shows: that of a text or an answer, or else the picture."""
    e = explanation
    if len(e) and (page := _PAGES.get(picture_of(e))):
        return page(e)._repr_html_()
    body = f"<pre>{html_text(e)}</pre>"
    if len(e):
        plot_explanation(e).savefig(buffer := io.BytesIO(), format="png", dpi=100)
        source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
        body = (
            f'<img alt="The explanation as a picture" style="max-width:100%" src="{source}">\n'
            f'<details><summary class="note">As text</summary>{body}</details>'
        )
    return html_page("Explanation", body, kind="picture")._repr_html_()

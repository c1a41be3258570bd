"""What the charts share: figures that need no pyplot, colours, and users' text as labels."""

import io
import textwrap
import unicodedata
from collections import Counter
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from torch import Tensor

from ..estimators import RULES
from ..explanation import Explanation

TITLES = {name: rule.title for name, rule in RULES.items()} | {"class": "Class map"}
_MOST_LETTERS_AN_INCH = 25


class NotebookFigure(Figure):
    """A figure that shows in a notebook even if pyplot has never set up the inline backend."""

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


def tick_labels(explanation: Explanation, features: list[int], example: int | None) -> list[str]:
    """The features' labels. One that occurs twice, as a word may, is followed by its id."""
    names, ids = explanation._labels(example), explanation.feature_ids.tolist()
    counts = Counter(names)
    return [literal(names[i], 40) + (f" [{ids[i]}]" * (counts[names[i]] > 1)) for i in features]


def literal(text: object, width: int | None = None) -> str:
    r"""``text`` on one line, escaped so that matplotlib draws it and does not typeset it.

    Args:
        text: A name, a word or a class label.
        width: The most characters to show; a longer text ends in an ellipsis.

    >>> print(literal("from $5\nto $10"))
    from \$5 to \$10
    """
    line = _one_line(text)
    if width is not None and len(line) > width:
        line = line[: width - 1] + "…"
    return line.replace("$", r"\$")


def fitted(text: object, inches: float, lines: int = 1, tail: str = "", **font: Any) -> str:
    """`literal`, broken into lines no wider than `inches`. The `tail` is never cut off."""
    whole, properties = _one_line(text), FontProperties(**font)
    width = min(len(whole + tail), round(inches * _MOST_LETTERS_AN_INCH))
    while True:
        rows = textwrap.wrap(whole[: (lines + 1) * width], max(width, 1)) or [""]
        last, room = " ".join(rows[lines - 1 :] or rows[-1:]), max(width - len(tail), 1)
        if len(rows) < lines and len(last) > room:
            rows, last = [*rows, ""], ""
        last = last if len(last) <= room else last[: room - 1] + "…"
        rows = [*rows[: min(lines, len(rows)) - 1], (last + tail).strip()]
        if width <= 1 or all(text_width(row, properties) <= inches for row in rows):
            return "\n".join(map(literal, rows))
        width = int(0.92 * width)


def text_width(text: str, font: FontProperties) -> float:
    """In inches, with a little to spare, since hinting widens the letters on a screen."""
    return 1.05 * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def set_heading(figure: FigureBase, text: object, tail: str = "") -> None:
    """A title that fits the figure's width, however long the user's names are."""
    font: dict[str, Any] = {"size": "large", "weight": "bold"}
    figure.suptitle(fitted(text, figure.bbox.width / figure.dpi - 0.2, 2, tail, **font), **font)


def _one_line(text: object) -> str:
    return "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in str(text))


def title_of(explanation: Explanation) -> str:
    """What its values are. Unclipped slopes give no Shapley values, but the paper's Approx. SV."""
    if (explanation.rule, explanation.estimator) == ("shapley", "gradient"):
        return "Approx. SV"
    return TITLES[explanation.rule]


def titled_maps(explanation: Explanation) -> dict[str, Tensor]:
    """The values, and the Shapley values where those are others, by title."""
    maps = {title_of(explanation): explanation.values}
    if explanation.shapley is not None:
        maps.setdefault(RULES["shapley"].title, explanation.shapley)
    return maps


def output_name(explanation: Explanation, index: tuple[int, ...]) -> str:
    """What the values at an example, or at an example's output, explain."""
    e, (example, *output) = explanation, index
    if e.answer is not None and e.answer_spans is not None:
        return e.answer[slice(*e.answer_spans[output[0] if output else 0])]
    target = e.target[example] if isinstance(e.target, list) else e.target
    name = e.target_name or ("the output" if target is None else f"output {target}")
    if output:
        return f"{name}, output {output[0]}" if e.target_name else f"output {output[0]}"
    return name

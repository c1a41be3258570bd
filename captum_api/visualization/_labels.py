"""Users' text as the labels of a figure: never typeset, and never wider than its room."""

import textwrap
from collections import Counter
from typing import Any

from matplotlib.textpath import text_to_path

from ..explanation import Explanation
from ._fonts import drawable, font_for
from ._titles import picture_of

LABEL_INCHES = 2.6
_MOST_LETTERS_AN_INCH = 25


def literal(text: object, width: int | None = None) -> str:
    r"""``text`` on one line, escaped so that matplotlib draws it and does not typeset it.

    Args:
        text: A name, a word or a class label.
        width: The most characters to show; a longer text ends in an ellipsis.

    >>> print(literal("from $5\nto $10"))
    from \$5 to \$10
    """
    return _shortened(one_line(text), width).replace("$", r"\$")


def fitted(text: object, inches: float, lines: int = 1, tail: str = "", **font: Any) -> str:
    """`literal`, in lines no wider than `inches`. What is cut off is never the `tail`."""
    whole, tail = one_line(text), one_line(tail)
    width = max(min(len(whole + tail), round(inches * _MOST_LETTERS_AN_INCH)), 1)
    while True:
        rows = textwrap.wrap(whole[: (lines + 1) * width], width) or [""]
        if len(rows) < lines and len(rows[-1] + tail) > width:
            rows.append("")
        full = min(len(rows), lines) - 1
        last = _shortened(" ".join(rows[full:]), max(width - len(tail), 1))
        rows = [*rows[:full], (last + tail).strip()]
        if width == 1 or all(text_width(row, **font) <= inches for row in rows):
            return "\n".join(map(literal, rows))
        width = int(0.92 * width)


def text_width(line: str, **font: Any) -> float:
    """In inches, with a little to spare, since hinting widens the letters on a screen."""
    points = text_to_path.get_text_width_height_descent(line, font_for(line, **font), False)[0]
    return 1.05 * points / 72


def one_line(text: object) -> str:
    return "".join(map(drawable, str(text)))


def _shortened(line: str, width: int | None) -> str:
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def source_names(explanation: Explanation) -> list[str]:
    """Each source's name, or its number where it has no name but its text."""
    named = zip(explanation.feature_names or [], explanation.texts or [], strict=True)
    return [f"Source {i}" if name == text else name for i, (name, text) in enumerate(named, 1)]


def short_names(explanation: Explanation) -> list[str]:
    """The features' names, as plain text. One that occurs twice, as a word may, gets its id."""
    names = (
        source_names(explanation) if picture_of(explanation) == "answer" else explanation._labels()
    )
    counts, ids = Counter(names), explanation.feature_ids.tolist()
    return [name + f" [{i}]" * (counts[name] > 1) for name, i in zip(names, ids, strict=True)]


def tick_labels(explanation: Explanation, features: list[int], example: int | None) -> list[str]:
    """`short_names`, with an example's cells, or with how the sources begin."""
    e, short = explanation, short_names(explanation)
    if picture_of(e) == "answer":
        return [fitted(f"{short[i]}: {e.texts[i]}", LABEL_INCHES) for i in features]
    names, with_cells = e._labels(), e._labels(example)

    def tail(i: int) -> str:
        return short[i].removeprefix(names[i]) + _shortened(
            with_cells[i].removeprefix(names[i]), 16
        )

    return [fitted(names[i], LABEL_INCHES, tail=tail(i)) for i in features]

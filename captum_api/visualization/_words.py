"""A text with its words coloured by their values, as a figure."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import NamedTuple
from unicodedata import bidirectional

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ..explanation import Explanation
from ._figures import Room, set_heading
from ._labels import literal, one_line, text_width
from ._palette import text_colours
from ._text import text_pieces
from ._titles import Index, output_name, probability_note, titled_maps

_WIDTH, _LINE, _FONT_SIZE = 8.3, 0.27, 11  # inches, inches, points
_MOST_LINES = 12
_LEFTWARDS = {"L": False, "R": True, "AL": True}
# A line break, a blank, or a piece of a word that is short enough for a line.
_TOKEN = re.compile(r"\n|[^\S\n]+|\S{1,40}")


class _Word(NamedTuple):
    text: str
    feature: int | None
    width: float


def draw_text(e: Explanation, index: Index, room: Room) -> None:
    """Each map below the other. Of a long text, the lines with the largest values are shown."""
    lines = [
        _from_the_left(line, bool(_runs_leftwards(text)))
        for text, pieces in zip(e.texts, text_pieces(e), strict=True)
        for line in _wrapped(pieces)
        if line
    ]
    maps, count = titled_maps(e), min(len(lines), _MOST_LINES)
    figure = room(_WIDTH + 0.2, 0.5 + len(maps) * (0.4 + _LINE * count))
    set_heading(figure, output_name(e, index), probability_note(e))
    panels = figure.subplots(len(maps), squeeze=False)[:, 0]
    for ax, (title, values) in zip(panels, maps.items(), strict=True):
        sizes = values[index].abs().tolist()
        peaks = [max(0 if w.feature is None else sizes[w.feature] for w in line) for line in lines]
        shown = sorted(np.argsort(np.negative(peaks), kind="stable")[:count])
        _draw_lines(ax, [lines[k] for k in shown], text_colours(values[index]))
        scale = f"red is for and blue against, up to {max(sizes):.3g}"
        part = f"; the {count} strongest of {len(lines)} lines" * (count < len(lines))
        ax.set_title(f"{title}: {scale}{part}", loc="left", size="small", color="0.3")


def _wrapped(pieces: list[tuple[str, int | None]]) -> Iterator[list[_Word]]:
    line, left = list[_Word](), 0.0
    # By letters, of which a long text has few kinds. The bars give a blank its width.
    width_of = cache(lambda letter: text_width(f"|{letter}|", size=_FONT_SIZE) - bars)
    bars = text_width("||", size=_FONT_SIZE)
    for piece, feature in pieces:
        for token in _TOKEN.findall("\n".join(map(one_line, piece.split("\n")))):
            text = " " if token.isspace() else token
            width = sum(map(width_of, text))
            if token == "\n" or left + width > _WIDTH:
                yield line
                line, left = [], 0.0
            if line or not token.isspace():
                line.append(_Word(text, feature, width))
                left += width
    yield line


def _runs_leftwards(text: str) -> bool | None:
    """By its first letter, as Hebrew and Arabic do. None if it has no letter."""
    return next((_LEFTWARDS[k] for k in map(bidirectional, text) if k in _LEFTWARDS), None)


def _from_the_left(line: list[_Word], base: bool) -> list[_Word]:
    """The words as they stand on the page, in a text that runs leftwards if `base`."""
    ways = [_runs_leftwards(word.text) for word in line]

    def is_turned(k: int) -> bool:
        """A blank or a number is, if the words on both sides of it are."""
        sides = ways[k::-1], ways[k:]
        return all(next((w for w in side if w is not None), base) != base for side in sides)

    runs = (
        (turned, [line[k] for k in run]) for turned, run in groupby(range(len(line)), is_turned)
    )
    words = [word for turned, run in runs for word in (run[::-1] if turned else run)]
    gap = _Word(" ", None, _WIDTH - sum(word.width for word in line))
    return [gap, *words[::-1]] if base else words


def _draw_lines(ax: Axes, lines: list[list[_Word]], colours: list[tuple[int, ...]]) -> None:
    boxes, fills = [], []
    for y, line in enumerate(lines):
        right = 0.0
        for text, feature, width in line:
            left, right = right, right + width
            if feature is not None:
                boxes.append(
                    [(left, y - 0.42), (right, y - 0.42), (right, y + 0.42), (left, y + 0.42)]
                )
                fills.append(np.divide(colours[feature], 255))
            if not text.isspace():
                place = (left + right) / 2, y + 0.15
                ax.text(*place, literal(text), size=_FONT_SIZE, ha="center", in_layout=False)
    ax.add_collection(PolyCollection(boxes, facecolors=fills, linewidths=0, snap=True))
    ax.set(xlim=(0, _WIDTH), ylim=(len(lines) - 0.5, -0.5))
    ax.set_axis_off()

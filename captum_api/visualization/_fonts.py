"""Letters that matplotlib's own font lacks, which it would draw as boxes that all look alike."""

import unicodedata
from functools import cache
from typing import Any

from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ft2font import FT2Font

# These draw nothing, and turn the text that follows them around.
_OVERRIDES = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def drawable(letter: str) -> str:
    r"""The letter, or its code, such as ``\u597d``, if no installed font can show it."""
    if unicodedata.category(letter) in ("Cc", "Cs"):
        return " "
    is_shown = letter.isascii() or _family_with(letter) is not None
    return letter if is_shown else letter.encode("unicode_escape").decode()


def font_for(text: str, font: FontProperties | None = None, **properties: Any) -> FontProperties:
    """The font, followed by installed ones that have the letters which it lacks."""
    font = FontProperties(**properties) if font is None else font.copy()
    others = {_family_with(letter) for letter in set(text) if not letter.isascii()}
    font.set_family(list(dict.fromkeys([*font.get_family(), *sorted(filter(None, others))])))
    return font


@cache
def _family_with(letter: str) -> str | None:
    if unicodedata.bidirectional(letter) in _OVERRIDES:
        return None
    usual = FontProperties().get_name()
    plain = [f for f in fontManager.ttflist if f.style == "normal" and f.weight in (400, "normal")]
    plain.sort(key=lambda entry: (entry.name != usual, entry.name))
    # That font has a box for every letter.
    plain = [entry for entry in plain if "lastresort" not in entry.name.lower().replace(" ", "")]
    return next((entry.name for entry in plain if ord(letter) in _codes(entry.fname)), None)


@cache
def _codes(path: str) -> frozenset[int]:
    return frozenset(FT2Font(path).get_charmap())

"""Evidence, drawn on a photograph, on a text and on passages."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ..explanation import Evidence, Explanation, evidence_at
from ._page import html_text

_VEIL, _OPACITY = 235, 0.88
_SHOWN_SETS = 3
_STYLES = {
    # For the members of a set, and for the other features.
    "sufficient": ("font-weight:700;background:#ffe9a8;border-radius:3px", "color:#999"),
    "necessary": ("text-decoration:line-through 2px #c9372c;background:#fde3e0", ""),
}


def evidence_pictures(
    explanation: Explanation,
    picture: np.ndarray,
    index: tuple[int, ...],
    by_pixel: Callable[[Tensor], Tensor],
) -> dict[str, np.ndarray]:
    """By title, the smallest sufficient set alone and the picture without a necessary one."""
    if (evidence := evidence_at(explanation, index)) is None:
        return {}
    features, pictures = torch.arange(len(explanation.feature_ids)), {}
    kinds = (
        (f"Enough for {100 * evidence.share:g}%", evidence.sufficient, False),
        ("Lost without", evidence.necessary, True),
    )
    for title, sets, hides_members in kinds:
        if sets:
            hidden = torch.isin(features, torch.tensor(sets[0])) == hides_members
            veil = _OPACITY * by_pixel(hidden).numpy()[..., None]
            veiled = (picture + veil * (_VEIL - picture.astype(float))).astype(np.uint8)
            pictures[f"{title}: {len(sets[0])} of {len(features)}"] = veiled
    return pictures


def evidence_html(
    explanation: Explanation, index: tuple[int, ...], texts: Iterable[list[tuple[str, int | None]]]
) -> str:
    """The text once for each of the first sets. `texts` are its pieces, with their features."""
    if (evidence := evidence_at(explanation, index)) is None:
        return ""
    pieces = [piece for text in texts for piece in (*text, ("\n", None))][:-1]

    def marked(members: tuple[int, ...], inside: str, outside: str) -> str:
        return "".join(
            f'<span style="{inside if feature in members else outside}">{html_text(piece)}</span>'
            for piece, feature in pieces
        )

    return _listed(evidence, marked)


def named_evidence_html(explanation: Explanation, index: tuple[int, ...], names: list[str]) -> str:
    """The first sets, by their members' names."""
    if (evidence := evidence_at(explanation, index)) is None:
        return ""

    def marked(members: tuple[int, ...], *_: str) -> str:
        return " + ".join(f"<bdi>{html_text(names[i])}</bdi>" for i in members)

    is_rise = explanation.output[index] >= explanation.baseline_output[index]
    return _listed(evidence, marked, "rise" if is_rise else "fall")


def _listed(
    evidence: Evidence, marked: Callable[[tuple[int, ...], str, str], str], change: str = "change"
) -> str:
    titles = {
        "sufficient": f"Any of these is enough for {100 * evidence.share:g}% of the {change}",
        "necessary": f"Remove any one of these sets, and the rest is not enough for that {change}",
    }
    html = ""
    for kind, title in titles.items():
        sets = getattr(evidence, kind)
        items = "".join(
            '<li dir="auto" style="white-space:pre-wrap;overflow-wrap:anywhere">'
            f"{marked(members, *_STYLES[kind])}</li>\n"
            for members in sets[:_SHOWN_SETS]
        )
        notes = [f"Further sets found: {len(sets) - _SHOWN_SETS}."] * (len(sets) > _SHOWN_SETS)
        notes += ["None was found."] * (not sets)
        notes += ["The search may have missed some."] * (not evidence.complete)
        html += (
            f'<div class="{kind}" style="margin-top:10px;border-top:1px solid #ddd">'
            f'<b>{title}</b>\n<ul style="margin:4px 0">{items}</ul>'
            f'<div class="note">{" ".join(notes)}</div></div>\n'
        )
    return html

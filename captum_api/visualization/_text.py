"""A text with its words coloured by their values."""

import math
from collections.abc import Iterator

import numpy as np
from captum.attr import visualization
from torch import Tensor

from ..explanation import Explanation, check_explanation, row_index
from ._backups import backups_html
from ._evidence import evidence_html
from ._page import html_legend, html_page, html_text
from ._palette import relative, text_colours
from ._titles import Index, output_name, run_note, side_note, titled_maps

_STYLE = """
& {max-width:56em}
& .map {margin-top:10px;padding-top:8px;border-top:1px solid #ddd}
& .map > b {display:inline-block;min-width:5em}
& .map .words {font-size:18px;line-height:1.9;margin:4px 0}
& .map .words > * {border-radius:3px}
& strong, & .top {font-weight:700;border-bottom:3px solid #111}
& .output + .output {margin-top:28px}
"""


def text_html(explanation: Explanation, *, top: float | None = None) -> str:
    """A self-contained page with the API map above the Shapley map.

    Red words raise the explained output and blue words lower it. Each map has its own scale,
    given by its legend, and a word shows its value under the pointer. As the last line of a
    notebook cell, the result shows as a page. Any evidence follows the maps. Several outputs, such
    as the spans of an answer, stand one below the other.

    Args:
        explanation: A result of :func:`~captum_api.text.explain_text`.
        top: Underline this share of the features, those with the highest values. The paper's
            figure uses ``0.2``.
    """
    _check_text(explanation)
    if top is not None and (isinstance(top, bool) or not 0 < top <= 1):
        raise ValueError(f"top={top!r} is no share. Pass a number in (0, 1], such as 0.2.")
    body = "".join(
        _output(explanation, index, top) for index in np.ndindex(explanation.output.shape)
    )
    title = f"Why {explanation.target_name or 'this output'}"
    return html_page(title, body, kind="text", style=_STYLE, warnings=[run_note(explanation)])


def text_record(
    explanation: Explanation, true_label: object = "", *, output: int | None = None
) -> visualization.VisualizationDataRecord:
    """A row for Captum's ``visualize_text``, with the words and labels escaped.

    Captum clips colours at ±1, so the values are divided by the largest absolute value. Its
    columns "Predicted Label" and "Attribution Label" both show the explained class.

    Args:
        explanation: A result of :func:`~captum_api.text.explain_text`.
        true_label: What to show as "True Label".
        output: Which output, if the explanation has several.
    """
    _check_text(explanation)
    index = row_index(explanation, 0, output)
    values = explanation.values[index].cpu()
    label = html_text(output_name(explanation, index))
    probability = math.nan if explanation.probability is None else explanation.probability
    gap = explanation.output[index] - explanation.baseline_output[index]
    return visualization.VisualizationDataRecord(
        word_attributions=relative(values),
        pred_prob=probability,
        pred_class=label,
        true_class=html_text(true_label),
        attr_class=label,
        attr_score=float(values.sum()),
        raw_input_ids=[html_text(name) for name in explanation.feature_names or []],
        convergence_score=float(values.sum()) - float(gap),
    )


def _check_text(explanation: Explanation) -> None:
    check_explanation(explanation)
    if explanation.texts is None:
        raise ValueError("This explanation holds no text. Pass a result of explain_text.")


def text_pieces(explanation: Explanation) -> Iterator[list[tuple[str, int | None]]]:
    """Each text, cut into its features and what lies between them, as (piece, feature or None)."""
    assert explanation.texts is not None and explanation.spans is not None
    spans = explanation.spans.tolist()
    for index, text in enumerate(explanation.texts):
        pieces: list[tuple[str, int | None]] = []
        position = 0
        for feature, (owner, start, end) in enumerate(spans):
            if owner == index:
                pieces += [(text[position:start], None), (text[start:end], feature)]
                position = end
        yield [*pieces, (text[position:], None)]


def _output(e: Explanation, index: Index, top: float | None) -> str:
    facts = [
        f"output {e.output[index]:.2f}",
        f"{e.baseline_output[index]:.2f} with every part absent",
        f"{e.estimator} estimator, {e.n_evaluations:,} evaluations",
    ]
    if e.probability is not None:
        facts.insert(0, f"probability {e.probability:.3f}")
    maps = (_map(e, title, values[index].cpu(), top) for title, values in titled_maps(e).items())
    return (
        f'<div class="output">Why <b><bdi class="words">{html_text(output_name(e, index))}</bdi>'
        f'</b>\n<div class="note">{" · ".join(facts)}<br>{side_note(e, index)}</div>\n'
        f"{''.join(maps)}{evidence_html(e, index, text_pieces(e))}{backups_html(e, index)}</div>\n"
    )


def _map(explanation: Explanation, title: str, values: Tensor, top: float | None) -> str:
    n_marked = 0 if top is None else max(1, round(top * len(values)))
    marked = set(values.argsort(descending=True, stable=True)[:n_marked].tolist())
    colours, numbers = text_colours(values), values.tolist()

    def piece_html(piece: str, feature: int | None) -> str:
        if feature is None:
            return html_text(piece)
        tag = "strong" if feature in marked else "span"
        colour = f'style="background:rgb{colours[feature]}"'
        return f'<{tag} title="{numbers[feature]:+.3g}" {colour}>{html_text(piece)}</{tag}>'

    paragraphs = "".join(
        f'<p class="words" dir="auto">{"".join(piece_html(*piece) for piece in pieces)}</p>\n'
        for pieces in text_pieces(explanation)
    )
    mark = "" if top is None else f' · <span class="note top">top {100 * top:g}%</span>'
    legend = html_legend(float(values.abs().max()))
    return f'<div class="map">\n<b>{title}</b> {legend}{mark}\n{paragraphs}</div>\n'

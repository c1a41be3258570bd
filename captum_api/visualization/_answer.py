"""An answer beside its sources. Choosing a sentence shows the sources that it rests on."""

import math
from collections.abc import Iterable
from itertools import pairwise

from ..explanation import Explanation, check_explanation
from ._backups import backups_html
from ._evidence import named_evidence_html
from ._labels import source_names
from ._page import html_legend, html_page, html_text
from ._palette import text_colours
from ._sources import source_sections
from ._titles import run_note, side_note, titled_maps

_STYLE = """
& {max-width:76em}
& form {display:flex;flex-wrap:wrap;gap:8px 32px;align-items:flex-start}
& .side {flex:2 1 18em;min-width:0;position:sticky;top:0;max-height:100vh;overflow:auto;
         background:#fff}
& .panels {flex:3 1 22em;min-width:0}
& .answer {font-size:18px;line-height:1.8}
& label {display:inline;cursor:pointer;border-radius:3px;padding:2px 0;
         border-bottom:2px dotted #777}
& label:hover {background:#f0f0f0}
& label:has(:checked) {background:#ffe9a8;border-bottom:2px solid #111}
& label:has(:focus-visible) {outline:2px solid #111}
& input {position:absolute;opacity:0}
& .source {border:1px solid #ccc;border-radius:6px;padding:6px 10px;margin:6px 0}
& .head {display:flex;flex-wrap:wrap;justify-content:space-between;gap:0 16px;font-size:13px}
& .unused .source {color:#555;border-color:#e3e3e3}
& .copies {border-left:4px solid #111;padding-left:10px}
& .panel {display:none}
@media (max-width:46em) {& .side {position:static;max-height:none}}
"""
_CHOICE = '&:has([value="{0}"]:checked) [data-output="{0}"] {{display:block}}\n'
_SECTIONS = {
    "needed": ("Needed", "the answer suffers without it"),
    "copies": ("Copies", "each backs the others up"),
    "backed up": ("Backed up", "it supports the answer, and others can stand in for it"),
    "against": ("Against", "it makes the answer less likely"),
    "unused": ("Little effect", ""),
    "ranked": ("Sources", ""),
}


def answer_html(explanation: Explanation, *, warnings: Iterable[str] = ()) -> str:
    """A self-contained page, without scripts, that shows an answer beside its sources.

    Choosing a span of the answer lights up its sources: red for it and blue against it, with
    copies as a group. As the last line of a notebook cell, the result shows as a page.

    Args:
        explanation: A result of :func:`~captum_api.text.explain_answer`.
        warnings: Sentences to show above the answer.
    """
    check_explanation(explanation)
    e = explanation
    if e.answer is None or e.answer_spans is None:
        raise ValueError("This explanation holds no answer. Pass a result of explain_answer.")
    outputs = range(len(e.answer_spans))
    hint = "choose a part to see its sources" if len(outputs) > 1 else ""
    decoding = f" Decoding: {html_text(e.decoding)}." if e.decoding else ""
    body = (
        f'<form>\n<div class="side">\n{_title("Question")}'
        f'<p class="words" dir="auto">{html_text(e.question or "")}</p>\n'
        f"{_title('Answer', hint)}{_choices(e.answer, e.answer_spans)}"
        f'<p class="note">{e.estimator} estimator, {e.n_evaluations:,} evaluations. Values are '
        f"changes in the {'log ' * (e.scale == 'log')}probability.{decoding}</p>\n"
        f"{html_legend()}</div>\n"
        f'<div class="panels">\n{"".join(_panel(e, output) for output in outputs)}</div>\n</form>\n'
    )
    style = _STYLE + "".join(map(_CHOICE.format, outputs))
    warnings = [*warnings, run_note(e)]
    return html_page("Sources of an answer", body, kind="answer", style=style, warnings=warnings)


def _title(text: str, note: str = "") -> str:
    remark = f' <span class="note">· {note}</span>' if note else ""
    return f'<div class="title">{text}{remark}</div>\n'


def _choices(answer: str, spans: list[tuple[int, int]]) -> str:
    """The answer with its spans to choose from; these stand below it if they overlap."""

    def choice(output: int) -> str:
        button = f'<input type="radio" name="span" value="{output}"{" checked" * (output == 0)}>'
        return f"<label>{button}{html_text(answer[slice(*spans[output])])}</label>"

    order = sorted(range(len(spans)), key=spans.__getitem__)
    if any(spans[a][1] > spans[b][0] for a, b in pairwise(order)):
        pieces = [html_text(answer), *(f"\n{choice(output)}" for output in range(len(spans)))]
    else:
        pieces, position = [], 0
        for output in order:
            pieces += [html_text(answer[position : spans[output][0]]), choice(output)]
            position = spans[output][1]
        pieces.append(html_text(answer[position:]))
    return f'<p class="words answer" dir="auto">{"".join(pieces)}</p>\n'


def _panel(e: Explanation, output: int) -> str:
    maps = {title: values.flatten(0, -2)[output] for title, values in titled_maps(e).items()}
    values = e.values.flatten(0, -2)[output]
    sections, names, texts = source_sections(e, output), source_names(e), e.texts or []
    # A source may oppose the answer only beside others, which its API value does not show.
    opposed = [i for kind, members in sections if kind == "against" for i in members]
    shown = values.clone()
    if e.shapley is not None:
        shown[opposed] = e.shapley.flatten(0, -2)[output, opposed]
    colours, digits = text_colours(shown), "+.2f" if e.scale == "log" else "+.2g"

    def cards(members: Iterable[int], lit: bool, numbers: dict) -> str:
        return "".join(
            f'<div class="source" style="background:rgb{colours[i] if lit else (255,) * 3}">'
            f'<div class="head"><b><bdi>{html_text(names[i])}</bdi></b><span>'
            + " · ".join(f"{title} {row[i]:{digits}}" for title, row in numbers.items())
            + f'</span></div><p class="words" dir="auto">{html_text(texts[i])}</p></div>\n'
            for i in members
        )

    body = "".join(
        f'<div class="{kind.replace(" ", "-")}">{_title(*_SECTIONS[kind])}'
        f"{cards(members, kind != 'unused', maps)}</div>\n"
        for kind, members in sections
    )
    if e.screened_out:
        alone = {} if e.solo is None else {"alone": e.solo.flatten(0, -2)[output]}
        order = sorted(e.screened_out, key=lambda i: -float(values[i]))
        body += (
            f'<details class="unused"><summary class="title">{len(order)} screened out</summary>\n'
            f"{cards(order, False, alone)}</details>\n"
        )
    ends = (float(end.flatten()[output]) for end in (e.output, e.baseline_output))
    full, bare = (_probability(end, e.scale) for end in ends)
    chances = _title(f"Probability {full} with all sources, and {bare} with none")
    index = (0, output)[: e.values.ndim - 1]
    return (
        f'<div class="panel" data-output="{output}">\n{chances}'
        f'<div class="note">{side_note(e, index)}</div>\n'
        f"{named_evidence_html(e, index, names)}{body}{backups_html(e, index)}</div>\n"
    )


def _probability(output: float, scale: str | None) -> str:
    return f"{math.exp(output) if scale == 'log' else output:.2g}"

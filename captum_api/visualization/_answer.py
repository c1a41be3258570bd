"""The verdict on each part of an answer. Choosing a part shows the sources that it rests on."""

import math
from collections.abc import Iterable

import torch

from ..explanation import Explanation, check_explanation
from ._backups import backups_html
from ._evidence import named_evidence_html
from ._findings import NO_VERDICT, finding, sets_note, source_sections, verdict_of
from ._labels import short_names
from ._page import html_badge, html_legend, html_page, html_text
from ._palette import text_colours
from ._titles import output_name, run_note, side_note, titled_maps

_STYLE = """
& {max-width:76em}
& form {display:flex;flex-wrap:wrap;gap:8px 32px;align-items:flex-start}
& .side {flex:2 1 18em;min-width:0;position:sticky;top:0;max-height:100vh;overflow:auto}
& .panels {flex:3 1 22em;min-width:0}
& fieldset {border:0;margin:0;padding:0;min-width:0}
& label {display:block;position:relative;cursor:pointer;margin:0 0 6px;padding:6px 10px 6px 32px;
         border:2px solid #ddd;border-radius:6px}
& label:has(:checked) {border-color:#111;background:#f7f7f7}
& label input {position:absolute;left:8px;top:12px;margin:0;accent-color:#111}
& .finding {display:block;font-size:14px}
& .source {border:1px solid #ccc;border-radius:6px;padding:6px 10px;margin:6px 0}
& .head {display:flex;flex-wrap:wrap;justify-content:space-between;gap:0 16px;font-size:13px}
& .little-effect .source, & .not-relied-on .source {color:#555;border-color:#e3e3e3}
& .copies {border-left:4px solid #111;padding-left:10px}
& .panel {display:none}
& .legend {margin-top:16px;border-top:1px solid #ddd}
& .legend p {margin:4px 0}
@media (max-width:46em) {& .side {position:static;max-height:none}}
"""
_CHOICE = '&:has([value="{0}"]:checked) [data-output="{0}"] {{display:block}}\n'
_SECTIONS = {
    "needed": "without it, this part is clearly less likely",
    "copies": "they stand in for one another",
    "replaceable": "the model uses it, but other sources can stand in for it",
    "mixed": "it helps beside some sources, and hurts beside others",
    "against": "it makes this part less likely",
    "little effect": "beside that of the strongest source",
    "not relied on": "whatever it adds is too little to count as support",
    "helps": "no roles were checked",
    "does not help": "",
}
VERDICTS = {
    "unsupported": "the sources add little, and the model is not sure without them",
    NO_VERDICT: "an earlier version made this result, and did not test for support",
    "from memory": "the model says it without any source",
    "supported": "the sources make the model much surer of it",
}
NOT_TRUTH = "A verdict says what the model relies on, and not what is true."
_BACKS_UP = "A source backs up others if it takes over when they are gone. It verifies nothing. "
_NUMBERS = {
    "API": "the source's effect, with full credit even if another source repeats it",
    "Shapley": "its fair share of the whole change, which copies split between them",
    "Solo": "the effect of a source when it is the only one",
}


def answer_html(explanation: Explanation, *, warnings: Iterable[str] = ()) -> str:
    """A self-contained page, without scripts, with a verdict and a sentence on each part.

    Choosing a part of the answer lights up its sources: red for it and blue against it. A part
    that the sources do not support lights up none. As the last line of a notebook cell, the
    result shows as a page.

    Args:
        explanation: A result of :func:`~captum_api.text.explain_answer`.
        warnings: Sentences to show above the answer, besides those that the result holds.
    """
    check_explanation(explanation)
    e = explanation
    if e.answer is None or e.answer_spans is None:
        raise ValueError("This explanation holds no answer. Pass a result of explain_answer.")
    outputs = range(len(e.answer_spans))
    hint = "choose a part to see its sources" * (len(outputs) > 1)
    is_whole = e.answer.split() == " ".join(output_name(e, (0, k)) for k in outputs).split()
    written = f"Its own answer. Decoding: {e.decoding}." if e.decoding else ""
    body = (
        f'<form>\n<div class="side">\n<fieldset><legend>{_title("The answer", hint)}</legend>\n'
        f"{''.join(_choice(e, output) for output in outputs)}</fieldset>\n"
        f"{_passage('The whole answer', e.answer) * (not is_whole)}"
        f"{_passage('Question', e.question)}"
        f"{_passage('Model', e.model_name or 'Its name was not recorded.')}"
        f'<div class="note">{html_text(written)}</div></div>\n'
        f'<div class="panels">\n{"".join(_panel(e, output) for output in outputs)}{_legend(e)}'
        "</div>\n</form>\n"
    )
    style = _STYLE + "".join(map(_CHOICE.format, outputs))
    warnings = dict.fromkeys([*warnings, *(e.warnings or ()), run_note(e)])
    return html_page("Sources of an answer", body, kind="answer", style=style, warnings=warnings)


def verdict_badge(verdict: str) -> str:
    return html_badge(verdict.capitalize(), is_alert=verdict == "unsupported")


def _title(text: str, note: str = "") -> str:
    remark = f' <span class="note">· {note}</span>' if note else ""
    return f'<div class="title">{text}{remark}</div>\n'


def _passage(title: str, text: str) -> str:
    return f'{_title(title)}<p class="words" dir="auto">{html_text(text)}</p>\n'


def _choice(e: Explanation, output: int) -> str:
    return (
        f'<label><input type="radio" name="span" value="{output}"{" checked" * (output == 0)}>'
        f"{verdict_badge(verdict_of(e, output))} "
        f'<b><bdi class="words">{html_text(output_name(e, (0, output)))}</bdi></b> '
        f'<span class="finding">{html_text(finding(e, output))}</span></label>\n'
    )


def _panel(e: Explanation, output: int) -> str:
    index, names = (0, output)[: e.output.ndim], short_names(e)
    maps = {title: values[index] for title, values in titled_maps(e).items()}
    sections, digits = source_sections(e, output), "+.2f" if e.scale == "log" else "+.2g"
    # The role gives the colour, since a value may have the other sign. Values give its depth.
    sides = torch.zeros(len(names))
    for _, members, side in sections:
        sides[members] = float(side)
    colours = text_colours(sides * torch.stack(list(maps.values())).abs().amax(0).cpu())

    def cards(members: Iterable[int], numbers: dict) -> str:
        return "".join(
            f'<div class="source" style="background:rgb{colours[i]}">'
            f'<div class="head"><b><bdi>{html_text(names[i])}</bdi></b><span>'
            + " · ".join(f"{title} {row[i]:{digits}}" for title, row in numbers.items())
            + f'</span></div><p class="words" dir="auto">{html_text(e.texts[i])}</p></div>\n'
            for i in members
        )

    body = "".join(
        f'<div class="{kind.replace(" ", "-")}">{_title(kind.capitalize(), _SECTIONS[kind])}'
        f"{cards(members, maps)}</div>\n"
        for kind, members, _ in sections
    )
    listed = {i for section in sections for i in section.members}
    if hidden := [i for i in e.screened_out or [] if i not in listed]:
        hidden.sort(key=lambda i: -float(e.values[index][i]))
        alone = {} if e.solo is None else {"Solo": e.solo[index]}
        body += _folded(f"{len(hidden)} screened out by a quick first test", cards(hidden, alone))
    note = sets_note(e, output)
    body += _folded("Sets of sources that were tested", named_evidence_html(e, index, names), note)
    body += _folded("Which source takes over from which", backups_html(e, index), _BACKS_UP + note)
    full, bare = (_probability(float(end[index]), e.scale) for end in (e.output, e.baseline_output))
    gain = "" if e.gain is None else f" Gain {e.gain[index]:.2f}; support needs {e.min_gain:g}."
    return (
        f'<div class="panel" data-output="{output}">\n'
        f"{_passage('Sources of', output_name(e, index))}"
        f'<div class="note">Probability {full} with all sources, and {bare} with none.{gain} '
        f"{side_note(e, index) * bool(e.direction is not None and e.direction[index] < 0)}</div>\n"
        f"{body}</div>\n"
    )


def _folded(title: str, html: str, note: str = "") -> str:
    summary = f'<summary class="title">{title}</summary><div class="note">{note}</div>'
    return html and f"<details>{summary}\n{html}</details>\n"


def _legend(e: Explanation) -> str:
    verdicts = [NO_VERDICT] if e.support is None else [v for v in VERDICTS if v != NO_VERDICT]
    numbers = " ".join(f"<b>{t}</b> is {_NUMBERS[t]}." for t in titled_maps(e) if t in _NUMBERS)
    lines = [
        f"{html_legend()} the chosen part. Sources are compared only with each other.",
        *(f"{verdict_badge(verdict)} {VERDICTS[verdict]}." for verdict in verdicts),
        f"{NOT_TRUTH} The <b>gain</b> is how much surer the sources make it." * bool(e.support),
        f"The numbers are changes in the {'log ' * (e.scale == 'log')}probability. {numbers}",
        f"{e.estimator.capitalize()} estimator, {e.n_evaluations:,} evaluations.",
    ]
    paragraphs = "".join(f"<p>{line}</p>" for line in lines if line)
    return f'<div class="legend note">{_title("How to read this")}{paragraphs}</div>\n'


def _probability(output: float, scale: str | None) -> str:
    return f"{math.exp(output) if scale == 'log' else output:.2g}"

"""``report.html``: a contact sheet that needs no other file. A card opens to its figures."""

from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from typing import Any

from ...visualization import (
    MAP_OPACITY,
    html_badge,
    html_legend,
    html_text,
    html_warning,
    overview_page,
)
from .._output import DOWN
from .._terminal import printable
from ._maps import TITLES
from ._rows import Row, ranking_map, summary
from ._trust import ANSWERS, QUESTIONS, trust_html

MEANINGS = {
    "class": "The <b>class map</b> is meant to show why this class, and not another.",
    "api": "<b>API</b> (Aggregated Positive Interactions) gives a patch full credit, even where "
    "others repeat its evidence.",
    "shapley": "<b>Shapley</b> splits the credit between such patches.",
}
MASK_LEGEND = (
    " The outline is the mask, and “outside” is the share of a map's red that is off the object."
)


def page(model: str, rows: Sequence[Row], failures: dict[str, str]) -> str:
    """`rows` come with the mistakes first."""
    orders: dict[str, Callable[[Row], Any]] = {}
    if any(row.true for row in rows):
        orders["Mistakes first"] = lambda row: not row.is_mistake
    if has_masks := any(row.outside_mask for row in rows):
        ranked = ranking_map(rows)
        orders[f"{TITLES.get(ranked)} outside the mask"] = lambda row: row.by_share(ranked)
    orders["Name"] = lambda row: row.name
    if any(row.probability for row in rows):
        orders["Least confident first"] = lambda row: row.probability or 1
    kinds: dict[str, Callable[[Row], bool]] = {
        "Mistakes": lambda row: row.is_mistake,
        "Noisy maps": lambda row: any("noisy" in note for note in row.notes.values()),
        "Failed a check": lambda row: row.has_failed_test,
    }
    failed = _list(f"{name}: {why}" for name, why in failures.items())
    maps = [(row.titles[n], row.tests[n], row.caveats[n]) for row in rows for n in row.titles]
    meanings = [text for name, text in MEANINGS.items() if any(name in row.titles for row in rows)]
    intro = (
        f"<header><div>{_list(summary(rows))}"
        + f"<details><summary>{len(failures):,} failed</summary>{failed}</details>" * bool(failures)
        + f"<p>{html_legend()} the explained class. Each map has its own scale."
        + f"{MASK_LEGEND * has_masks}</p><p>{' '.join(meanings)}</p></div>"
        + trust_html(maps) * bool(maps)
        + "</header><p>Choose a photograph to enlarge it and see its figures.</p>"
    )
    tiles = 1 + max((len(row.titles) for row in rows), default=0)
    return overview_page(
        f"{printable(model)} on {len(rows):,} photograph{'s' * (len(rows) != 1)}",
        intro,
        rows,
        _card,
        orders=orders,
        kinds=kinds,
        frame=f'<main data-entries style="--tiles:{tiles};--opacity:{MAP_OPACITY}">{{}}</main>',
        style=files(__package__).joinpath("_page.css").read_text(encoding="utf-8"),
    )


def _card(row: Row) -> str:
    size, photograph, maps, outline = row.layers
    style = f"--shape:{size[0]}/{size[1]};--photograph:url({photograph})"
    style += f";--outline:url({outline})" if outline else ""
    area = row.area_outside_mask
    tiles = [("", "Photograph" + ("" if area is None else f"<br>{area:.0%} of it outside"))]
    figures = _list(row.facts)
    for name, title in row.titles.items():
        share, note = row.outside_mask.get(name), row.notes[name]
        outside = "" if share is None else f"<br><b>{share:.0%}</b> outside"
        picture = f'<img alt="" loading="lazy" src="{maps[name]}">'
        tiles.append((picture, title + (note and f" {html_warning(note)}") + outside))
        figures += f"<b>{title}</b>" + _list(
            f"{QUESTIONS[kind]} {ANSWERS[status].capitalize()} ({detail})."
            for kind, (status, detail) in row.tests[name].items()
        )
    lines = "".join(f'<span class="line">{line}</span>\n' for line in _lines(row))
    shown = "\n".join(f'<span><span class="tile">{one}</span>{text}</span>' for one, text in tiles)
    return (
        f'<details class="card"><summary><bdi class="note">{_text(row.name)}</bdi>\n{lines}'
        f'<span class="tiles" style="{style}">{shown}</span></summary>'
        f'<div class="figures">{figures}</div></details>'
    )


def _list(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(line)}</li>' for line in lines)}</ul>"


def _lines(row: Row) -> list[str]:
    lines, predicted = [], row.predicted
    is_plain = predicted is not None and predicted["name"] == row.explained
    if predicted:
        probability = predicted["probability"]
        certainty = f", output {row.output:.3g}" * is_plain
        certainty = certainty if probability is None else f", probability {probability:.3f}"
        verdict = f" {html_badge('Correct')}" * bool(row.true and not row.is_mistake)
        lines.append(f"Predicted <b>{_text(predicted['name'])}</b>{certainty}{verdict}")
    if row.true and row.is_mistake:
        true = f"The true class is <b>{_text(row.true['name'])}</b>"
        lines.append(f"{html_badge('Mistake', is_alert=True)} {true}")
    if not is_plain:
        lines.append(f"Explained: {_text(row.explained)}")
    lines += [html_badge("Failed a check", is_alert=True)] * row.has_failed_test
    return lines + [f"{DOWN}, so its blue counts."] * row.is_down


def _text(text: str) -> str:
    return html_text(printable(text))

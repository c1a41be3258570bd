"""``report.html``: a contact sheet that needs no other file and runs no script."""

import base64
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from statistics import fmean
from typing import Any
from urllib.parse import quote

from ...visualization import html_legend, html_page, html_text, html_warning
from .._output import DOWN
from .._terminal import printable
from ._maps import TITLES
from ._thumbnails import Strip

CONFUSIONS_SHOWN = 3
MASK_LEGEND = (
    " The outline is the mask, and “outside” is the share of a map's red that is off the object."
)


@dataclass(frozen=True, kw_only=True)
class Row:
    """One photograph. A class has an `index` and a `name`, and the predicted one a `probability`.

    Attributes:
        titles: For each map in order, its method. Maps of two methods do not compare.
        notes: For each map, the warning of its noise, which may be empty.
        outside_mask: For each map, the share of its credit that lies outside the mask.
    """

    name: str
    folder: str
    predicted: dict[str, Any] | None
    true: dict[str, Any] | None
    explained: str
    output: float
    is_down: bool
    titles: dict[str, str]
    notes: dict[str, str]
    outside_mask: dict[str, float | None]
    area_outside_mask: float | None
    strip: Strip

    @property
    def is_mistake(self) -> bool:
        return bool(self.true and self.predicted and self.true["index"] != self.predicted["index"])

    def by_share(self, name: str) -> tuple[bool, str, float]:
        """Sorts by this map's share outside the mask, the largest first, one method at a time."""
        share = self.outside_mask.get(name)
        return (True, "", 0) if share is None else (False, self.titles[name], -share)

    @property
    def by_confidence(self) -> float:
        """Sorts mistakes from the most confident, and leaves the others as they are."""
        return -(self.predicted["probability"] or 0) if self.predicted and self.is_mistake else 0

    def record(self) -> dict[str, Any]:
        kept = (
            "name",
            "folder",
            "predicted",
            "true",
            "titles",
            "outside_mask",
            "area_outside_mask",
        )
        mistake = self.is_mistake if self.true else None
        return {name: getattr(self, name) for name in kept} | {"mistake": mistake}


def ranking_map(rows: Sequence[Row]) -> str:
    """The first map that every photograph has, and if possible by one method."""
    shared = [name for name in rows[0].titles if all(name in row.titles for row in rows)]
    return min(shared, key=lambda name: len({row.titles[name] for row in rows}), default="")


def summary(rows: Sequence[Row]) -> list[str]:
    """A few sentences on the mistakes and the masks."""
    lines, mistakes = [], [row for row in rows if row.is_mistake]
    if labelled := sum(row.true is not None for row in rows):
        lines.append(f"Mistakes: {len(mistakes)} of {labelled} ({len(mistakes) / labelled:.0%}).")
    pairs = Counter(
        (r.true["name"], r.predicted["name"]) for r in mistakes if r.true and r.predicted
    )
    for (true, predicted), count in pairs.most_common(CONFUSIONS_SHOWN):
        lines.append(f"{count} of “{true}” taken for “{predicted}”.")
    if areas := [row.area_outside_mask for row in rows if row.area_outside_mask is not None]:
        lines.append(f"Outside the masks, on average: {fmean(areas):.0%} of the area.")
    for name, title in dict.fromkeys(pair for row in rows for pair in row.titles.items()):
        if overall := _mean_share(rows, name, title):
            wrong = _mean_share(mistakes, name, title)
            lines.append(f"{title}: {overall} outside{wrong and f'; in mistakes, {wrong}'}.")
    if len(methods := sorted({row.titles["api"] for row in rows if "api" in row.titles})) > 1:
        lines.append(f"An earlier release began this job: {' and '.join(methods)} rank apart.")
    return lines


def _mean_share(rows: Sequence[Row], name: str, title: str) -> str:
    alike = (row for row in rows if row.titles.get(name) == title)
    shares = [share for row in alike if (share := row.outside_mask.get(name)) is not None]
    return f"{fmean(shares):.0%}" if shares else ""


def page(model: str, rows: Sequence[Row], failures: dict[str, str]) -> str:
    """The rows stand in the first of the orders that the reader can choose."""
    orders: dict[str, Callable[[tuple[int, Row]], Any]] = {}
    if any(row.true for row in rows):
        orders["Mistakes first"] = lambda pair: pair[0]
    if has_masks := any(row.outside_mask for row in rows):
        ranked = ranking_map(rows)
        orders[f"{TITLES.get(ranked)} outside the mask"] = lambda pair: pair[1].by_share(ranked)
    orders["Name"] = lambda pair: pair[1].name
    places = [
        {index: place for place, (index, _) in enumerate(sorted(enumerate(rows), key=key))}
        for key in orders.values()
    ]
    choices = "".join(
        f'<input type="radio" name="order" id="order{i}"{" checked" * (i == 0)}>'
        f'<label for="order{i}">{title}</label>'
        for i, title in enumerate(orders)
    )
    cards = "\n".join(_card(row, [place[i] for place in places]) for i, row in enumerate(rows))
    failed = "".join(f"<li>{_text(name)}: {_text(why)}</li>" for name, why in failures.items())
    title = f"{printable(model)} on {len(rows):,} photograph{'s' * (len(rows) != 1)}"
    body = f"""<h1>{html_text(title)}</h1>
<ul>{"".join(f"<li>{_text(line)}</li>" for line in summary(rows))}</ul>
{failed and f"<details><summary>{len(failures):,} failed</summary><ul>{failed}</ul></details>"}
<p>{html_legend()} the explained class. Each map has its own scale.{MASK_LEGEND * has_masks}</p>
{f"Order: {choices}" * (len(orders) > 1)}
<main style="--width:{max(row.strip.width for row in rows)}px">
{cards}
</main>
"""
    style = files(__package__).joinpath("_page.css").read_text(encoding="utf-8")
    return html_page(title, body, kind="report", style=style)


def _card(row: Row, places: list[int]) -> str:
    order = ";".join(f"--order{i}:{place}" for i, place in enumerate(places))
    area = row.area_outside_mask
    captions = ["Photograph" + ("" if area is None else f"<br>{area:.0%} of it outside")]
    for name, note in row.notes.items():
        share = row.outside_mask.get(name)
        outside = "" if share is None else f"<br><b>{share:.0%}</b> outside"
        captions.append(row.titles[name] + (note and f" {html_warning(note)}") + outside)
    return (
        f'<article class="{"mistake" * row.is_mistake}" style="{order}">'
        f'<a href="{quote(row.folder)}/explanation.png">{_text(row.name)}</a>'
        + "".join(f"<p>{line}</p>" for line in _lines(row))
        + f'<img alt="The photograph and its maps" loading="lazy" width="{row.strip.width}" '
        f'height="{row.strip.height}" '
        f'src="data:image/webp;base64,{base64.b64encode(row.strip.webp).decode()}">'
        f"<footer>{''.join(f'<span>{caption}</span>' for caption in captions)}</footer></article>"
    )


def _lines(row: Row) -> list[str]:
    lines, predicted = [], row.predicted
    is_plain = predicted is not None and predicted["name"] == row.explained
    if predicted:
        probability = predicted["probability"]
        certainty = f", output {row.output:.3g}" * is_plain
        certainty = certainty if probability is None else f", probability {probability:.3f}"
        verdict = " <i>Correct</i>" * bool(row.true and not row.is_mistake)
        lines.append(f"Predicted <b>{_text(predicted['name'])}</b>{certainty}{verdict}")
    if row.true and row.is_mistake:
        lines.append(f"<i>Mistake</i> The true class is <b>{_text(row.true['name'])}</b>")
    if not is_plain:
        lines.append(f"Explained: {_text(row.explained)}")
    return lines + [f"{DOWN}, so its blue counts."] * row.is_down


def _text(text: str) -> str:
    return html_text(printable(text))

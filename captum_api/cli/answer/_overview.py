"""The end of a job: a row for each question, with the unsupported answers first."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...visualization import (
    NO_VERDICT,
    NOT_TRUTH,
    VERDICTS,
    html_text,
    html_warning,
    overview_page,
    verdict_badge,
)
from .._folder import Folder, read_summary
from .._inputs import Item
from .._terminal import printable

OVERVIEW_FILES = ("report.json", "report.html", "report.csv")
FAILED = "failed"
_ORDER = ("unsupported", FAILED, NO_VERDICT, "from memory", "supported")
_FORMULA_SIGNS = tuple("=+-@＝＋－＠")
_SHOWN_OF_A_LINE = 200
_FRAME = (
    "<table><thead><tr><th>Line<th>Verdict<th>Question<th>Answer<th>Relies on<th>Lowest gain"
    "</thead><tbody data-entries>{}</tbody></table>"
)
_STYLE = """
& table {border-collapse:collapse;width:100%;table-layout:fixed}
& th, & td {padding:6px 8px;text-align:start;vertical-align:top}
& th:is(:first-child, :last-child) {width:5.5em}
& th:nth-child(2) {width:8.5em}
& th:nth-child(5) {width:15%}
& tbody tr {border-top:1px solid #ddd}
& ul {list-style:none;padding:0}
& li {margin:2px 0}
& mark {background:#ffe9a8;text-decoration:underline dotted}
@media (max-width:46em) {
& thead, & td:empty {display:none}
& table, & tbody, & tr, & td {display:block;width:auto;padding:2px 0}
& td:nth-child(-n+2) {display:inline-block;margin-right:8px}
& td:nth-child(3) {font-weight:700}
& td:nth-child(5)::before {content:"Relies on "}
& td:nth-child(6)::before {content:"Lowest gain "}
}
"""


@dataclass(frozen=True, kw_only=True)
class Row:
    """One question. Its verdict and its gain are those of the answer's weakest sentence."""

    line: int
    verdict: str
    question: str
    answer: str = ""
    unsupported: list[str] = field(default_factory=list)
    relies_on: list[str] = field(default_factory=list)
    lowest_gain: float | None = None
    warnings: list[str] = field(default_factory=list)
    error: str = ""
    page: str = ""
    places: list[tuple[int, int]] = field(default_factory=list)  # of the unsupported sentences

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "places"}


def write_overview(
    model: str,
    lines: Sequence[Item[str]],
    out: Folder,
    folders: dict[str, Path],
    failures: dict[str, str],
) -> None:
    rows = [_row(line, folders.get(line.label), failures.get(line.label, "")) for line in lines]
    rows.sort(key=lambda row: _ORDER.index(row.verdict))
    files = {"report.html": _page(model, rows), "report.csv": _table(rows)}
    out.write("report.json", {"model": model, "questions": [row.record() for row in rows]}, files)
    counts = Counter(row.verdict for row in rows)
    print(f"Answers: {', '.join(f'{count:,} {verdict}' for verdict, count in counts.items())}.")
    print(printable(f"Open {out.path / 'report.html'} in a browser."), flush=True)


def _row(line: Item[str], folder: Path | None, error: str) -> Row:
    number = int(line.label.split()[-1])
    if folder is None:
        return Row(line=number, verdict=FAILED, question=_question_in(line.value), error=error)
    record = read_summary(folder)
    spans = record["spans"]
    unsupported = [span for span in spans if span.get("support") == "unsupported"]
    names = (name for span in spans for name in span.get("relies_on", ()))
    return Row(
        line=number,
        verdict=min((span.get("support", NO_VERDICT) for span in spans), key=_ORDER.index),
        question=record["question"],
        answer=record["answer"],
        unsupported=[span["text"] for span in unsupported],
        places=[(span["start"], span["end"]) for span in unsupported],
        relies_on=list(dict.fromkeys(names)),
        lowest_gain=min((span["gain"] for span in spans if "gain" in span), default=None),
        warnings=record["warnings"],
        page=f"{folder.name}/explanation.html",
    )


def _question_in(line: str) -> str:
    """The question of a line that failed, or else how the line begins."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        question = json.loads(line)["question"]
        line = question if isinstance(question, str) else question[-1]["content"]
    return printable(line)[:_SHOWN_OF_A_LINE]


def _table(rows: Sequence[Row]) -> str:
    """The first character tells a spreadsheet that the file is in UTF-8."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(rows[0].record())
    writer.writerows(map(_cell, row.record().values()) for row in rows)
    return "\ufeff" + text.getvalue()


def _cell(value: Any) -> Any:
    """A text goes on one line, behind an apostrophe if it would be taken for a formula."""
    if not isinstance(value, str | list):
        return value and round(value, 3)
    text = value if isinstance(value, str) else " | ".join(value)
    text = " ".join(text.replace("\0", " ").split())
    return "'" * text.startswith(_FORMULA_SIGNS) + text


def _page(model: str, rows: Sequence[Row]) -> str:
    meanings = VERDICTS | {FAILED: "the same command tries these again"}
    counts = Counter(row.verdict for row in rows)
    items = (f"<li>{verdict_badge(v)} {n:,}: {meanings[v]}.</li>" for v, n in counts.items())
    intro = (
        f"<ul>{''.join(items)}</ul><p>An answer has the verdict of its weakest sentence, and "
        f"<mark>unsupported sentences</mark> are marked. The gain is how much surer the sources "
        f"make the model. {NOT_TRUTH}</p>"
    )
    orders: dict[str, Callable[[Row], Any]] = {
        "Unsupported first": lambda row: _ORDER.index(row.verdict),
        "Line": lambda row: row.line,
        "Lowest gain first": lambda row: math.inf if row.lowest_gain is None else row.lowest_gain,
    }
    kinds: dict[str, Any] = {v.capitalize(): lambda row, v=v: row.verdict == v for v in _ORDER}
    kinds["With a warning"] = lambda row: bool(row.warnings)
    title = f"{printable(model)} on {len(rows):,} question{'s' * (len(rows) != 1)}"
    return overview_page(
        title, intro, rows, _draw, orders=orders, kinds=kinds, frame=_FRAME, style=_STYLE
    )


def _draw(row: Row) -> str:
    name, answer, position = f"line {row.line}", "", 0
    for start, end in row.places:
        marked = f"<mark>{html_text(row.answer[start:end])}</mark>"
        answer, position = answer + html_text(row.answer[position:start]) + marked, end
    answer += html_text(row.answer[position:])
    cells = (
        f'<a href="{quote(row.page)}">{name}</a>' if row.page else name,
        verdict_badge(row.verdict),
        html_text(row.question),
        answer + "".join(html_warning(text, "div") for text in (*row.warnings, row.error)),
        ", ".join(f"<bdi>{html_text(source)}</bdi>" for source in row.relies_on),
        "" if row.lowest_gain is None else f"{row.lowest_gain:.2f}",
    )
    return "<tr>" + "\n".join(f'<td dir="auto">{cell}</td>' for cell in cells) + "</tr>"

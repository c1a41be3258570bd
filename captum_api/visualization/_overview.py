"""A page of many entries, which the reader can search, narrow and sort."""

from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any, TypeVar

from ._page import html_page, html_text

T = TypeVar("T")

_STYLE = """
& {font-size:14px}
& h1 {margin:0 0 8px;font-size:20px}
& ul {margin:8px 0;padding-left:20px}
& search {display:flex;flex-wrap:wrap;align-items:center;gap:8px 16px;margin:12px 0}
& input, & select {font:inherit;font-size:16px;padding:4px;max-width:100%;box-sizing:border-box}
& [hidden] {display:none !important}
"""


def overview_page(
    title: str,
    intro: str,
    entries: Sequence[T],
    draw: Callable[[T], str],
    *,
    orders: Mapping[str, Callable[[T], Any]],
    kinds: Mapping[str, Callable[[T], bool]],
    frame: str,
    style: str,
) -> str:
    """Where scripts do not run, as in a mail's preview, all entries show and no control does.

    Args:
        title: Plain text.
        intro: HTML, which stands above the controls.
        entries: What the page lists.
        draw: Gives an entry as one HTML element. If that has a `summary`, only this is searched.
        orders: Keys to sort by, under their titles. The page opens in the first order.
        kinds: Tests that narrow the list, under their titles. Only those that hold are offered.
        frame: HTML with `{}` for the entries, directly inside an element with `data-entries`.
        style: As for `html_page`.
    """
    entries = sorted(entries, key=next(iter(orders.values())))
    places = list(range(len(entries)))
    ranked = {name: sorted(places, key=lambda i: key(entries[i])) for name, key in orders.items()}
    found = {name: [i for i in places if test(entries[i])] for name, test in kinds.items()}
    shown = {
        f"{name} ({len(own):,})": own for name, own in ({"All": places} | found).items() if own
    }
    body = (
        f"<h1>{html_text(title)}</h1>\n{intro}\n"
        '<search hidden><label>Search <input type="search" id="query"></label>\n'
        f"{_choice('Show', shown or {'All': []})}{_choice('Order', ranked)}"
        '<output class="note"></output></search>\n' + frame.format("\n".join(map(draw, entries)))
    )
    script = files(__package__).joinpath("_overview.js").read_text(encoding="utf-8")
    return html_page(title, body, kind="overview", style=_STYLE + style, script=script)


def _choice(title: str, options: Mapping[str, list[int]]) -> str:
    listed = "".join(f'<option value="{v}">{html_text(k)}</option>' for k, v in options.items())
    return (
        f"<label{' hidden' * (len(options) < 2)}>{title} "
        f'<select id="{title.lower()}">{listed}</select></label>\n'
    )

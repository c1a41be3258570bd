"""What every HTML page shares: its shell, its legend and its warnings."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from html import escape
from typing import Any

import torch

from ._palette import AMBER, BLUE, RED, text_colours

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# `&` stands for the page's own class, so that no rule can leak into a notebook.
_STYLE = f"""
& {{font:16px/1.5 system-ui,sans-serif;color:#111;background:#fff;padding:12px;
   overflow-wrap:anywhere}}
& .title {{font-size:13px;font-weight:700;color:#555;margin:14px 0 4px}}
& .note {{font-size:13px;font-weight:400;color:#555}}
& .words {{white-space:pre-wrap;margin:0}}
& span.for {{color:{RED}}}
& span.against {{color:{BLUE}}}
& .scale {{display:inline-block;width:8em;height:.8em;border:1px solid #ccc}}
& .warning {{font-size:13px;font-style:normal;color:#5c3d00;background:#fff3cd;padding:0 6px;
            border-radius:4px}}
& div.warning {{border-left:4px solid #d99a00;padding:4px 10px;margin:6px 0}}
& .group {{border-left:4px solid #777;background:#f4f4f4;padding:4px 10px;margin:6px 0;
          font-size:14px}}
& .badge {{display:inline-block;padding:0 6px;border:1px solid #777;border-radius:4px;
          font-size:13px;font-weight:700;white-space:nowrap}}
& .badge.alert {{color:#111;background:{AMBER};border-color:{AMBER}}}
& summary {{cursor:pointer}}
"""


class Page(str):
    """A whole page as a string, of which a notebook shows the body."""

    def _repr_html_(self) -> str:
        return self.partition("<body>")[2].rpartition("</body>")[0]

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("<HTML page>")  # or the notebook would store the page a second time


def html_page(
    title: str,
    body: str,
    *,
    kind: str,
    style: str = "",
    warnings: Iterable[str] = (),
    script: str = "",
) -> Page:
    """A page that needs no other file.

    Args:
        title: Plain text, for the browser's tab.
        body: HTML, in which the user's text has been through `html_text`.
        kind: A word that tells this page's style from that of others in the same notebook.
        style: CSS to add to the shared rules. Each rule starts with `&`, the page's root.
        warnings: Plain text, shown above the body.
        script: JavaScript to run at the end. The page's policy lets no other run.
    """
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = _POLICY + f"; script-src 'sha256-{digest}'" * bool(script)
    boxes = "".join(html_warning(warning, "div") for warning in warnings)
    return Page(
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{html_text(title)}</title></head><body>\n"
        f"<style>{(_STYLE + style).replace('&', f'.captum-api-{kind}')}</style>\n"
        # The last two classes keep a notebook from typesetting what stands between dollar signs.
        f'<div class="captum-api-{kind} tex2jax_ignore mathjax_ignore">\n{boxes}{body}</div>\n'
        f"{script and f'<script>{script}</script>'}</body></html>\n"
    )


def html_text(text: object) -> str:
    """``text`` as HTML that shows it to the letter."""
    return escape(str(text)).replace("\r", "&#13;")  # A browser would make it a line feed.


def html_warning(text: str, tag: str = "em") -> str:
    """A few words of warning within a line, or as a "div" a box. Empty if `text` is."""
    return text and f'<{tag} class="warning">{html_text(text)}</{tag}>'


def html_badge(text: str, is_alert: bool = False) -> str:
    """A verdict in a word or two. It is never red or blue, which mean for and against."""
    return f'<span class="badge{" alert" * is_alert}">{html_text(text)}</span>'


def html_legend(largest: float | None = None) -> str:
    """The colours from against to for, with the value at their ends if the page has one scale."""
    stops = ",".join(f"rgb{colour}" for colour in text_colours(torch.tensor([-1.0, 0, 1])))
    low, high = ("", "") if largest is None else (f"−{largest:.3g}", f"+{largest:.3g}")
    return (
        f'<span class="note"><span class="against">against</span> {low} '
        f'<span class="scale" style="background:linear-gradient(to right,{stops})"></span> '
        f'{high} <span class="for">for</span></span>'
    )

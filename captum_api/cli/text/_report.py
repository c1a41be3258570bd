"""What ``captum-api text`` prints and writes."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import torch

from ...explanation import Explanation, importance
from ...visualization import plot_importance, text_colours, text_html, text_pieces, titled_maps
from .._folder import RECORD, Folder, read_summary
from .._migration import api_titles
from .._output import certainty, feature_table, finding_lines, json_rows, json_summary, run_line
from .._terminal import printable

N_SHOWN = 10
FILES = ("explanation.safetensors", RECORD, "explanation.html")
SUMMARY_FILES = ("importance.json", "importance.png")


def write_result(explanation: Explanation, folder: Folder, top: float | None) -> None:
    frame = feature_table(explanation).drop(columns="feature_id")
    frame[["text", "start", "end"]] = explanation.spans.numpy()
    record = {"texts": explanation.texts, **json_summary(explanation)}
    page = text_html(explanation, top=top)
    files = {"explanation.safetensors": explanation, "explanation.html": page}
    folder.write(RECORD, record | {"features": json_rows(frame)}, files)


def summarise(out: Folder, folders: dict[str, Path], failures: dict[str, str]) -> None:
    """Report the words that the model relies on most, whatever their case."""
    if not folders:
        return
    titles = api_titles([read_summary(folder) for folder in folders.values()])
    best = min(titles, key=len)
    others = [label for label, title in zip(folders, titles, strict=True) if title != best]
    kept = [folder for folder, title in zip(folders.values(), titles, strict=True) if title == best]
    loaded = (Explanation.load(folder / "explanation.safetensors") for folder in kept)
    table = importance(
        replace(e, feature_names=[name.lower() for name in e.feature_names or []]) for e in loaded
    )
    records = table.reset_index().to_dict("records")
    picture = {"importance.png": plot_importance(table)}
    out.write("importance.json", {"features": records, "left_out": others}, picture)
    if others:
        print(
            f"The summary leaves out {len(others)} text(s) that an earlier release explained by "
            "another method. A new --out explains all alike."
        )
    print(f"Relied on most, over {len(kept)} text(s):\n  mean |value|   mean  count  feature")
    for row in records[:N_SHOWN]:
        numbers = f"{row['mean_abs']:14.2f} {row['mean']:+6.2f} {row['count']:6}"
        print(f"{numbers}  {printable(row['feature'])}")


def print_summary(explanation: Explanation) -> None:
    print(printable(f"{_prediction(explanation)}; {run_line(explanation)}"))
    for title, (values,) in titled_maps(explanation).items():
        if _uses_colour():
            print(f"{title:8}{_coloured(explanation, values)}")
        top_words = printable(_top_words(explanation, values, 5))
        print(f"{'' if _uses_colour() else title:8}{top_words}")
    for line in finding_lines(explanation):
        print(printable(line))


def report_line(explanation: Explanation) -> str:
    """A job's line for one text. A terminal first gets the coloured words."""
    if _uses_colour():
        print(_coloured(explanation, explanation.values[0]))
    top_words = _top_words(explanation, explanation.values[0], 3)
    return "; ".join([_prediction(explanation), top_words, *finding_lines(explanation)])


def _prediction(explanation: Explanation) -> str:
    return f"{explanation.target_name} ({certainty(explanation)})"


def _top_words(explanation: Explanation, values: torch.Tensor, count: int) -> str:
    names = explanation.feature_names or []
    top = values.abs().argsort(descending=True, stable=True)[:count].tolist()
    return ", ".join(f"{names[i]} {values[i]:+.2f}" for i in top)


def _uses_colour() -> bool:
    wanted = sys.stdout.isatty() or os.environ.get("FORCE_COLOR")
    return bool(wanted) and not os.environ.get("NO_COLOR")


def _coloured(explanation: Explanation, values: torch.Tensor) -> str:
    """The text on one line, in black on the page's colours."""
    colours = text_colours(values)

    def paint(piece: str, feature: int | None) -> str:
        shown = " ".join(map(printable, re.split(r"\s+", piece)))
        if feature is None:
            return shown
        return "\x1b[38;5;16;48;2;{};{};{}m{}\x1b[0m".format(*colours[feature], shown)

    return " | ".join("".join(paint(*p) for p in pieces) for pieces in text_pieces(explanation))

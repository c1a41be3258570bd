"""Tables, as people save them. What is ambiguous gets a message, never a guess."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from ..._base import suggestion
from .._csv import find_separator
from .._inputs import read_text

HEADER_WITHIN = 30  # lines, for a title above the header
_reader = partial(csv.reader, skipinitialspace=True)


def read_encoded(path: Path, encoding: str) -> str:
    try:
        return read_text(
            path, encoding, advice=", or pass its --encoding, such as cp1252 or utf-16"
        )
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is not a text encoding. Try cp1252.") from error


def read_cells(
    path: Path, names: Sequence[str], encoding: str, advice: str = ""
) -> tuple[pd.DataFrame, str, list[str]]:
    """The named columns as text, indexed by line; the separator; and the other columns' names.

    `advice` ends the message about a name that the header lacks.
    """
    lines = read_encoded(path, encoding).split("\n")
    csv.field_size_limit(2**31 - 1)
    start, separator = _find_header(lines, names)
    records = _records(path, lines, start, separator)
    line, header = next(records, (0, []))
    if not header:
        raise ValueError(f"{path} is empty.")
    where = f"The header of {path} (line {line})"
    positions = [header.index(find_name(n, filter(None, header), where, advice)) for n in names]
    if twice := [n for n, p in zip(names, positions, strict=True) if positions.count(p) > 1]:
        raise ValueError(f"{twice} are one column of {path}. Spell them alike in the graph.")

    width, rows = max(p for p, name in enumerate(header) if name) + 1, {}
    for line, cells in records:
        if any(cells[width:]):
            raise ValueError(
                f"{path}, line {line} has more cells than the header. Put a cell that holds a "
                "separator in quotes."
            )
        rows[line] = [cells[p] if p < len(cells) else "" for p in positions]
        if rows[line] == [header[p] for p in positions]:
            raise ValueError(f"{path}, line {line} repeats the header. Remove it.")
    if not rows:
        raise ValueError(f"{path} has a header and no rows.")
    others = [name for p, name in enumerate(header) if name and p not in positions]
    return pd.DataFrame(rows.values(), list(rows), list(names)), separator, others


def find_name(name: str, known: Iterable[str], where: str, advice: str = "") -> str:
    """The one known name that is `name`, apart from spaces and letter case."""
    known = list(known)
    found = [other for other in known if other == name]
    found = found or [other for other in known if _plain(other) == _plain(name)]
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(f"{where} has {name!r} {len(found)} times: {found}. Rename all but one.")
    nearest = suggestion(name, (other[:40] for other in known))
    raise ValueError(f"{where} has no {name!r}. {nearest} {advice}".rstrip())


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name)).casefold()


def _find_header(lines: list[str], names: Sequence[str]) -> tuple[int, str]:
    """The first line in which most of the names appear as cells, and its separator."""
    wanted, scores = set(map(_plain, names)), {}
    for number, line in enumerate(lines[:HEADER_WITHIN]):
        separator = find_separator(lines[number:])
        cells = next(_reader([line], delimiter=separator))
        found = len(wanted.intersection(map(_plain, cells)))
        scores[number, separator] = (found, bool(line.strip()), -number)
    return max(scores, key=scores.__getitem__)


def _records(path: Path, lines: list[str], start: int, mark: str) -> Iterator[tuple[int, list]]:
    """The first line and the trimmed cells of each row that is not empty, from `start` on."""
    reader = _reader((f"{line}\n" for line in lines[start:]), delimiter=mark)
    first, n_marks = start, 0
    for cells in reader:
        last, n_marks = start + reader.line_num, n_marks or len(cells) - 1
        # A cell may hold line breaks, but its lines do not then have the cells of whole rows.
        whole = [line.count(mark) >= n_marks for line in lines[first:last] if line.strip()]
        if sum(whole) > max(1, len(whole) / 2):
            raise ValueError(
                f"{path}, line {first + 1} opens a quote that takes in the rows up to line {last}. "
                'Remove the stray quote, or write it as "" in a quoted cell.'
            )
        if any(cells := [cell.strip() for cell in cells]):
            yield first + 1, cells
        first = last

"""Read ``--labels``: one name a line, a table of indices and names, or JSON."""

import csv
import json
import re
from collections.abc import Iterable
from itertools import dropwhile, zip_longest
from pathlib import Path
from typing import Any

from .._csv import split_cells
from .._inputs import read_text

HEADER = re.compile(r"(class|label|name|category)(e?s)?([ _]?(name|label)s?)?", re.IGNORECASE)


def read_labels(path: Path) -> list[str]:
    """The names in the order of their classes."""
    text = read_text(path)
    try:
        # A name such as [background] starts no JSON list of names.
        is_json = path.suffix.lower() == ".json" or re.match(r"""\s*({|\[\s*["'\[])""", text)
        return _from_json(json.loads(text)) if is_json else _from_lines(text)
    except (ValueError, TypeError, csv.Error) as error:
        raise ValueError(
            f"--labels {path} cannot be read ({error}). Write one name a line, in the order of "
            "the classes."
        ) from error


def _from_json(value: Any) -> list[str]:
    value = value.get("id2label", value) if isinstance(value, dict) else value
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    if isinstance(value, dict) and all(isinstance(index, int) for index in value.values()):
        pairs = [(index, name) for name, index in pairs]  # ImageFolder.class_to_idx
    # Of ["n01440764", "tench"], the name is the last.
    return _in_order((i, v[-1] if v and isinstance(v, list) else v) for i, v in pairs)


def _from_lines(text: str) -> list[str]:
    """The lines are the names as typed, unless they form a table with a column of indices."""
    rows = split_cells(re.sub(r"(?m)^(\d+): ", "\\1\t", text))
    if len(rows) == 1 and len(rows[0]) > 1:
        return rows[0]
    below_title = dropwhile(lambda row: len(row) < 2, rows)
    columns = [column for column in zip_longest(*below_title, fillvalue="") if any(column)]
    if len(columns) > 1 and any(_are_indices(column[1:]) for column in columns):
        return _from_table(columns)
    names = [row[0] for row in split_cells(text, "\x1f")]
    return names[1:] if len(names) > 2 and HEADER.fullmatch(names[0]) else names


def _are_indices(cells: tuple[str, ...]) -> bool:
    return bool(cells) and all(cell.removesuffix(".0").isdecimal() for cell in cells)


def _from_table(columns: list[tuple[str, ...]]) -> list[str]:
    start = 0 if any(map(_are_indices, columns)) else 1
    indices = next(column for column in columns if _are_indices(column[start:]))
    others = [column for column in columns if column is not indices]
    names = others if len(others) == 1 else [c for c in others if start and HEADER.fullmatch(c[0])]
    if len(names) != 1 or not all(column[0] for column in others):
        raise ValueError("one column must be headed name, and a name with a comma be in quotes")
    return _in_order(zip(map(float, indices[start:]), names[0][start:], strict=True))


def _in_order(pairs: Iterable[tuple[Any, Any]]) -> list[str]:
    ordered = sorted(((int(index), name) for index, name in pairs), key=lambda pair: pair[0])
    for expected, (index, name) in enumerate(ordered):
        if index != expected or name == "" or not isinstance(name, str | int):
            raise ValueError(f"the index {min(index, expected)} needs one name; they count from 0")
    return [str(name) for _, name in ordered]

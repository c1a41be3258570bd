"""Read ``--truth``: each photograph's true class, from its subfolder or from a table."""

import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from .._csv import split_cells
from .._inputs import Item, read_text
from . import SUBFOLDERS

LABEL_HEADER = re.compile(r"(true[ _]?)?(class|label|category|target|truth)([ _]?name)?", re.I)
ADVICE = "Write a photograph's file name and its class on each line, separated by a comma."


def read_truth(
    source: str, items: Sequence[Item[Path]], find: Callable[[str], int], n_unnamed: int = 0
) -> dict[Path, int]:
    """The class of each photograph that has one.

    `find` gives the class that a label names. `n_unnamed` counts the classes, if they lack names.
    """
    items = [item for item in items if not item.error]
    try:
        labels = _from_folders(items) if source == SUBFOLDERS else _from_table(Path(source), items)
        if source == SUBFOLDERS:
            _check_numbers({label for _, label in labels}, n_unnamed)
        classes = _classes(labels, cache(find))
    except ValueError as error:
        raise ValueError(f"--truth {source}: {error}") from error
    if unlabelled := [item.name for item in items if item.value not in classes]:
        warnings.warn(
            f"--truth {source} gives no class for {len(unlabelled)} of {len(items)} photographs, "
            f"such as {unlabelled[0]}.",
            stacklevel=1,
        )
    return classes


def _classes(labels: list[tuple[Item[Path], str]], find: Callable[[str], int]) -> dict[Path, int]:
    classes: dict[Path, int] = {}
    for item, label in labels:
        try:
            found = find(unicodedata.normalize("NFC", label))
        except ValueError as error:
            raise ValueError(f"for {item.name}, {error} --labels names the classes.") from error
        if classes.setdefault(item.value, found) != found:
            raise ValueError(f"{item.name} has two classes. Keep one line for it.")
    return classes


def _from_folders(items: Sequence[Item[Path]]) -> list[tuple[Item[Path], str]]:
    labels = [(item, label) for item in items if (label := PurePosixPath(item.name).parent.name)]
    if not labels:
        raise ValueError("no photograph is in a subfolder. Make one for each class.")
    return labels


def _check_numbers(folders: set[str], n_classes: int) -> None:
    """A folder's number is its class's index, unless training sorted the folders as text."""
    if any(re.fullmatch(r"0\d+", folder) for folder in folders):  # Padded numbers sort alike.
        return
    for index, folder in enumerate(sorted(map(str, range(n_classes)))):
        if folder in folders and index != int(folder):
            raise ValueError(
                f"the folder {folder} is class {folder} by its number, but class {index} if the "
                "model was trained with ImageFolder, which sorts 10 before 2. Pass --labels with "
                "the folders' names in the model's order, or with its class_to_idx as JSON."
            )


def _from_table(path: Path, items: Sequence[Item[Path]]) -> list[tuple[Item[Path], str]]:
    """The files are in the column that names the most photographs. Other rows are passed over."""
    table, named = split_cells(read_text(path)), _by_any_name(items)

    def strength(column: Sequence[str]) -> tuple[int, int]:
        names = {cell for cell in column if _key(cell) in named}
        return len(names), sum("." in name for name in names)

    columns = [column for column in zip_longest(*table, fillvalue="") if any(column)]
    ranked = sorted(columns, key=strength, reverse=True)
    if len(ranked) < 2 or not strength(ranked[0])[0]:
        raise ValueError(f"no line gives the class of a photograph of this job. {ADVICE}")
    if strength(ranked[0]) == strength(ranked[1]):
        raise ValueError("two columns could be the file names. Write those with their extensions.")
    files, others = ranked[0], ranked[1:]
    rows = [row for row, cell in enumerate(files) if _key(cell) in named]
    others = [column for column in others if any(column[row] for row in rows)]
    if len(others) > 1 and any(columns[-1][: rows[0]]):  # Or a line is longer than the header.
        others = [c for c in others if any(map(LABEL_HEADER.fullmatch, c[: rows[0]]))]
    if len(others) != 1:
        raise ValueError("one column must be headed label, and a name with a comma be in quotes.")
    return [(_only(named, files[row]), others[0][row]) for row in rows if others[0][row]]


def _by_any_name(items: Sequence[Item[Path]]) -> dict[str, list[Item[Path]]]:
    """A photograph goes by each tail of its path, with or without the extension."""
    named = defaultdict(list)
    for item in items:
        whole = Path(os.path.abspath(item.value))
        for parts in {whole.parts, whole.with_suffix("").parts}:
            for start in range(len(parts)):
                named[_key(str(Path(*parts[start:])))].append(item)
    return dict(named)


def _key(name: str) -> str:
    return str(PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")))


def _only(named: dict[str, list[Item[Path]]], cell: str) -> Item[Path]:
    found = named[_key(cell)]
    found = [item for item in found if _key(item.name) == _key(cell)] or found
    if len(found) > 1:
        raise ValueError(f"{cell} may be {found[0].name} or {found[1].name}. Write it that way.")
    return found[0]

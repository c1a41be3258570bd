"""The inputs of a job: the lines of a file, or the files under a folder."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from .._base import listed
from ._terminal import report

T = TypeVar("T")


@dataclass(frozen=True)
class Item(Generic[T]):
    """One input of a job.

    Attributes:
        name: How messages name it, such as a relative path or ``"row 12"``; distinct in a job.
        content: A text that changes when the input does: the input itself, or its digest.
        value: What the job's ``work`` needs.
        error: Why the input cannot be read. It is reported when the item's turn comes.
        alias: The name in the job's files, if `name` is a path that they must not hold.
    """

    name: str
    content: str
    value: T
    error: OSError | None = None
    alias: str | None = None

    @property
    def label(self) -> str:
        return self.alias or self.name

    @property
    def folder(self) -> str:
        """The name of the result's folder, which no other input has on any file system."""
        readable = re.sub(r"[^\w-]+", "_", self.label).strip("_-")[-40:]
        digest = hashlib.sha256(json.dumps([self.name, self.content]).encode()).hexdigest()
        return f"{readable}-{digest[:12]}"


def file_item(name: str, path: Path, alias: str | None = None) -> Item[Path]:
    """Also takes the folders that `files_under` could not open, and keeps the reason."""
    try:
        return Item(name, fingerprint(path), path, alias=alias)
    except OSError as error:
        return Item(name, "", path, error, alias)


def namer(inputs: Sequence[Path]) -> Callable[[Path], str]:
    """How results name these files, or files in these folders, without telling where they lie.

    Paths that stay below the working folder are kept. Others start at the inputs' common folder.
    """
    if not any(path.is_absolute() or ".." in path.parts for path in inputs):
        return Path.as_posix
    folders = (path if os.path.isdir(path) else path.parent for path in inputs)
    common, home = Path(os.path.commonpath(list(map(os.path.abspath, folders)))), Path.home()

    def name(path: Path) -> str:
        path = Path(os.path.abspath(path))
        if path.is_relative_to(home) and not common.is_relative_to(home):
            return f"~/{path.relative_to(home).as_posix()}"  # Or it would hold the user's name.
        return path.relative_to(common).as_posix()

    return name


def fingerprint(path: Path) -> str:
    """A digest of a file, or of the files directly in a folder, such as a saved model."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]:
        with file.open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:16]


def files_under(folder: Path, skip: Iterable[Path | None] = ()) -> list[Path]:
    """The files, and every subfolder or link that cannot be opened.

    Hidden names and the paths in `skip` are left out. Each folder is entered once, and linked
    ones last, so that a file keeps its own name.
    """
    found: list[Path] = []
    seen = {os.path.realpath(path) for path in skip if path} - {os.path.realpath(folder)}
    roots = [folder]
    for root in roots:
        walk = os.walk(root, onerror=lambda error: found.append(Path(error.filename)))
        for parent, folders, names in walk:
            if os.path.realpath(parent) in seen:
                folders.clear()
                continue
            seen.add(os.path.realpath(parent))
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            roots.extend(filter(os.path.islink, (Path(parent, name) for name in folders)))
            paths = (Path(parent, name) for name in names if not name.startswith("."))
            found.extend(p for p in paths if os.path.realpath(p) not in seen and not p.is_fifo())
    return sorted(found)


def keep_only(
    files: list[Path], fits: Callable[[Path], bool], folder: Path, kind: str
) -> list[Path]:
    """The files that fit. The others are counted and named."""
    if others := {file for file in files if not fits(file)}:
        names = listed(sorted(file.relative_to(folder).as_posix() for file in others))
        report(
            "warning", f"{len(others)} file(s) in {folder} are not {kind}, and left out: {names}"
        )
    return [file for file in files if file not in others]


def read_text(
    path: Path, encoding: str = "utf-8-sig", errors: str = "strict", advice: str = ""
) -> str:
    """A text file. `advice` names a way to read one that is not in UTF-8."""
    with suppress(UnicodeError), path.open(encoding=encoding, errors=errors) as lines:
        if "\0" not in (text := "".join(lines)):  # UTF-16 may pass for UTF-8, but for its zeros.
            return text
    name = encoding.removesuffix("-sig").upper()
    raise ValueError(f"{path} is not {name} text. Save it as UTF-8{advice}.")


def read_texts(path: Path) -> list[Item[str]]:
    """The lines that are not blank. Bytes that are not UTF-8 are kept, and fail their line only."""
    lines = enumerate(map(str.strip, read_text(path, errors="surrogateescape").split("\n")), 1)
    items = [Item(f"line {number}", line, line) for number, line in lines if line]
    if not items:
        raise ValueError(f"{path} holds no text. Write one text on each line.")
    return items

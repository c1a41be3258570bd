"""The sources in files and folders, and the questions of a file of JSON lines."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ...text import name_sources, unit_spans
from .._folder import without_results
from .._inputs import Item, files_under, keep_only, read_text, read_texts
from .._terminal import report

# A file of the first kinds is meant to be read, so that another encoding is an error.
_TEXTS = (".txt", ".md", ".markdown", ".rst", ".tex", ".csv", ".tsv")
_MARKUP = (".pdf", ".rtf", ".htm", ".html", ".svg")
_KINDS = {
    "question": "a text, or a list of chat messages",
    "messages": "a list of chat messages",
    "answer": "a text",
    "sources": "a text, or a list or map of texts or documents",
}

Sources = list[Any] | dict[str, Any]


@dataclass(frozen=True)
class Question:
    text: str | list[dict[str, Any]]
    sources: Sources
    answer: str | None


def list_sources(paths: list[Path], skip: list[Path | None]) -> list[Path]:
    """The files, and the texts in the folders. A file that is named twice counts once."""
    files = (f for path in paths for f in (_texts_under(path, skip) if path.is_dir() else [path]))
    return list({os.path.realpath(file): file for file in files}.values())


def read_passages(files: list[Path], unit: str) -> dict[tuple[Path, str], str]:
    """The passages by their files and their places there, such as ``":12"`` for a line."""
    passages = {}
    for file in files:
        text, line, position, nth = read_text(file), 1, 0, 0
        for start, end in unit_spans(text, unit):
            passed = text.count("\n", position, start)
            line, position, nth = line + passed, start, 1 if passed else nth + 1
            passages[file, f":{line}" + (f" ({nth})" if nth > 1 else "")] = text[start:end]
    if not passages:
        raise ValueError("--sources holds no text. Pass text files, or folders of them.")
    if len(passages) == 1 and unit == "paragraph":
        report("warning", "--sources is one paragraph. Add blank lines, or pass --unit sentence.")
    return passages


def _texts_under(folder: Path, skip: list[Path | None]) -> list[Path]:
    files = without_results(files_under(folder, skip))
    return keep_only(files, _is_text, folder, "plain text in UTF-8")


def _is_text(file: Path) -> bool:
    if (suffix := file.suffix.lower()) in _TEXTS + _MARKUP:
        return suffix in _TEXTS
    try:
        read_text(file)
    except ValueError:
        return False
    return True


def read_questions(path: Path) -> list[Item[str]]:
    lines = read_texts(path)
    if lines[0].value == "{" or lines[0].value.startswith("["):
        raise ValueError(f"--file {path} is one JSON document. Write one whole object a line.")
    return lines


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f'the key "{key}" occurs twice. Give each source its own name.')
    return dict(pairs)


def parse_question(line: str, unit: str, default_sources: Sources | None) -> Question:
    try:
        record = json.loads(line, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error}). Write one whole object a line.") from None
    if not isinstance(record, dict):
        raise ValueError('it is no JSON object. Write {"question": ..., "sources": ...}.')
    for key in record:
        if key not in _KINDS and key.strip().lower() in _KINDS:
            raise ValueError(f'write the key "{key}" as "{key.strip().lower()}".')
    asked = "messages" if "messages" in record and "question" not in record else "question"
    fields: list[Any] = [record.get(key) for key in (asked, "answer", "sources")]
    question, answer, sources = fields
    if isinstance(sources, str):
        sources = [sources[start:end] for start, end in unit_spans(sources, unit)]
    sources = cast(Sources, default_sources if sources is None else sources)
    _require(asked, question, isinstance(question, str | list))
    _require("answer", answer, isinstance(answer, str | None))
    _require("sources", sources, isinstance(sources, list | dict))
    try:
        name_sources(sources)
    except TypeError as error:
        raise ValueError(str(error)) from None
    return Question(question, sources, answer)


def _require(key: str, value: Any, fits: bool) -> None:
    if not fits:
        found = "is missing" if value is None else f"is {json.dumps(value)[:40]}"
        raise ValueError(f'"{key}" {found}. It must be {_KINDS[key]}.')

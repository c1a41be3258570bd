"""The sources of an answer, from texts or from the documents of a retrieval library."""

import reprlib
from collections.abc import Iterable, Mapping, Set
from typing import Any

from ._deletion import list_texts
from ._units import check_text, unit_spans

# Where LangChain, LlamaIndex and Haystack keep a document's text, and what they know about it.
_TEXT, _METADATA = ("page_content", "text", "content"), ("metadata", "meta")


def name_sources(sources: Any) -> tuple[list[str], list[str]]:
    """The names and the passages. A passage without a name or a title is its own name."""
    if isinstance(sources, Mapping):
        if set(sources) == {"title", "text"}:
            raise ValueError("sources may be one document, or two named texts. Pass a list.")
        passages = [_passage(source, f"sources[{name!r}]") for name, source in sources.items()]
        return [str(name) for name in sources], list_texts(passages, "sources")
    if isinstance(sources, str):
        check_text(sources, "sources")
        sources = [sources[start:end] for start, end in unit_spans(sources, "sentence")]
    elif _text_field(sources, _TEXT) is not None:
        sources = [sources]
    if isinstance(sources, Iterable) and not isinstance(sources, bytes | Set):
        documents = list(sources)
        sources = [_passage(source, f"sources[{i}]") for i, source in enumerate(documents)]
    passages = list_texts(sources, "sources")
    return [_title(one) or text for one, text in zip(documents, passages, strict=True)], passages


def _passage(source: object, name: str) -> str:
    text = source if isinstance(source, str) else _text_field(source, _TEXT)
    if text is None:
        raise TypeError(
            f"{name} must be a str, a dict with 'text', or a document with page_content, text or "
            f"content. It is {reprlib.repr(source)}."
        )
    return text


def _title(source: object) -> str:
    holders = [source, *(_field(source, name) for name in _METADATA)]
    return next(filter(None, ((_text_field(one, ["title"]) or "").strip() for one in holders)), "")


def _text_field(source: object, names: Iterable[str]) -> str | None:
    fields = (_field(source, name) for name in names)
    return next((field for field in fields if isinstance(field, str)), None)


def _field(source: object, name: str) -> object:
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)

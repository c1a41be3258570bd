"""Chat messages, as the OpenAI interface and Hugging Face's templates write them."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from ._units import check_text

Messages = Sequence[Mapping[str, Any]]


def split_chat(question: object) -> tuple[list[dict[str, Any]], str]:
    """The messages before the last, and the text of the last. A plain text has none before it."""
    if isinstance(question, str):
        return [], question
    if not isinstance(question, list | tuple):
        kind = type(question).__name__
        raise TypeError(f"The question must be a str or a list of chat messages, but got {kind}.")
    *history, last = list_messages(question, "The question")
    if last["role"] != "user":
        raise ValueError(
            f"The chat's last message has the role {last['role']!r}. The sources go into it, so "
            "it must be the 'user' who asks. Give a reply that is to be explained as the answer."
        )
    return history, last.get("content") or ""


def list_messages(messages: Sequence[Any], name: str) -> list[dict[str, Any]]:
    """Copies, in which a content that came in parts is one text."""
    if not messages:
        raise ValueError(f"{name} is an empty list. A chat needs at least one message.")
    return [_message(one, f"{name}, at message {i}") for i, one in enumerate(messages, 1)]


def _message(given: object, place: str) -> dict[str, Any]:
    message = dict(given) if isinstance(given, Mapping) else {}
    content = message.get("content")
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
        if not all(isinstance(part, str) for part in parts):
            raise ValueError(f"{place}, has a part that is no text. Only texts can be explained.")
        message["content"] = content = "\n".join(map(str, parts))
    has_content = isinstance(content, str) or message.get("tool_calls")
    if not (isinstance(message.get("role"), str) and has_content):
        raise ValueError(
            f"{place}, is {reprlib.repr(given)}. A message is a dict such as "
            '{"role": "user", "content": "..."}.'
        )
    if isinstance(content, str) and content.strip():
        check_text(content, f"{place},")
    return message | {"role": message["role"].strip().lower()}  # A template would not know "User".

"""Variables' names, and what to say about one that is not known."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any

Name = Any  # a str or an int, as the label of a DataFrame's column


def as_name(value: object) -> Name:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Integral):
        return int(value)
    raise TypeError(f"A variable is named by a string or an integer, but got {value!r}.")


def as_names(values: Any, argument: str) -> list[Name]:
    if isinstance(values, str):
        raise TypeError(f"`{argument}` is a list of names, but got {values!r}. Pass [{values!r}].")
    return [as_name(value) for value in values]


def listed(values: Iterable[object], most: int = 10) -> str:
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def suggestion(name: object, known: Iterable[object]) -> str:
    """The nearest known name, or else all of them."""
    by_text = {str(other).casefold(): other for other in known}
    nearest = get_close_matches(str(name).casefold(), by_text, n=1)
    if nearest:
        return f"Did you mean {by_text[nearest[0]]!r}?"
    return f"There are: {listed(by_text.values())}."

"""Checks of single options, with errors that say what to pass."""

from collections.abc import Sequence
from numbers import Integral


def check_count(name: str, value: object) -> int:
    """A whole number of at least 1."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} is {value!r}. Pass a whole number of at least 1.")
    if int(value) < 1:
        raise ValueError(f"{name} is {value}. Pass a whole number of at least 1.")
    return int(value)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}. Pass one of {', '.join(map(repr, choices))}.")

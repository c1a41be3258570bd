"""Checks of single options, with errors that say what to pass."""

import warnings
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import torch


def check_count(name: str, value: Any, least: int = 1) -> int:
    is_whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if is_whole and value >= least:
        return int(value)
    error = ValueError if is_whole else TypeError
    raise error(f"{name} is {value!r}. Pass a whole number of at least {least}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} is {value!r}. Pass one of {listed(choices)}.")


def settle_seed(seed: int | None) -> int:
    """The seed itself, or for None one from the global generator."""
    if seed is None:
        return int(torch.randint(2**62, (), device="cpu"))
    if not isinstance(seed, Integral):
        raise TypeError(f"seed is {seed!r}. Pass an integer or None.")
    return int(seed) % 2**64


def listed(values: Iterable[object], most: int = 10) -> str:
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def suggestion(name: object, known: Iterable[object]) -> str:
    """The nearest known name, or else all of them."""
    by_text = {str(other).casefold(): other for other in known}
    nearest = get_close_matches(str(name).casefold(), by_text, n=1)
    if nearest:
        return f"Did you mean {by_text[nearest[0]]!r}?"
    return f"It has: {listed(by_text.values())}."


class _Unchosen(int):
    pass


# The default of a view's `example`: 0, and not the user's own choice.
FIRST = _Unchosen(0)


def check_example(example: int, size: int) -> None:
    if example is FIRST and size > 1:
        warnings.warn(
            f"There are {size} examples, and this shows only the first. Pass example= to choose.",
            stacklevel=2,
        )
    if not -size <= example < size:
        raise ValueError(f"example is {example}, but there are {size} example(s), from 0.")


def widest_float(device: torch.device) -> torch.dtype:
    """For long sums. Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64

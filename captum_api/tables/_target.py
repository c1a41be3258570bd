"""Which output a target means: by its position, or by the label of its class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base import listed
from .._task import find_class


def find_target(target: Any, labels: Sequence[Any], n_rows: int) -> int | list[int] | None:
    """An output's position, a list with one for each row, or None for all outputs."""
    if target is None:
        return None
    target = target.tolist() if hasattr(target, "tolist") else target
    if np.ndim(target) == 0:
        return _position(target, labels)
    if len(target) != n_rows:
        raise ValueError(
            f"target has {len(target)} labels for {n_rows} row(s). Pass one position or class "
            "name, or a list with one for each row."
        )
    return [_position(wanted, labels) for wanted in target]


def _position(wanted: Any, labels: Sequence[Any]) -> int:
    """Text and floats are labels. An integer may be either, unless the two readings differ."""
    wanted = wanted.item() if hasattr(wanted, "item") else wanted
    names, numbers = [str(label) for label in labels], [_number(label) for label in labels]
    if names.count(wanted) == 1:
        return names.index(wanted)
    number = _number(wanted)
    labelled = numbers.index(number) if number is not None and number in numbers else None
    if type(wanted) is int and -len(names) <= wanted < len(names):
        if labelled not in (None, wanted % len(names)):
            raise ValueError(
                f"target={wanted} is the label of one class, and the position of the class "
                f"{names[wanted]}. Say which as text: target={names[labelled]!r} or "
                f"target={names[wanted]!r}. For labels by row, pass `labels.astype(str)`."
            )
        return wanted % len(names)
    if labelled is not None:
        return labelled
    if number is not None and type(wanted) is not int and None not in numbers:
        raise ValueError(f"target {wanted!r} is not a class. There are {listed(names)}.")
    return find_class(wanted, names, "target")


def _number(label: Any) -> float | None:
    try:
        return float(label)
    except (TypeError, ValueError):
        return None

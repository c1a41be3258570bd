"""Versions 1 and 2 of the explanation file, which hold the fields of all tasks side by side."""

from dataclasses import MISSING, dataclass, fields
from typing import Any

import torch
from torch import Tensor

from ._evidence import Evidence
from ._file import decode
from ._layout import Layout
from ._run import Run
from .subjects import Answer, Outcome, Photograph, Subject, Table, Text

# With no walks, any error was do-Shapley's, from this many groups of draws.
_DRAW_GROUPS = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixed(Answer, Photograph, Outcome):
    """A record whose fields suit no single subject, as one put together by hand."""

    picture = "bars"


def migrate(record: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The fields of today's `Explanation`."""
    own = {name: decode(value, tensors) for name, value in record.items() if value is not None}
    if "evidence" in own:
        own["evidence"] = _evidence(own["evidence"], tensors)

    def take(kind: Any) -> dict[str, Any]:
        return {field.name: own.pop(field.name) for field in fields(kind) if field.name in own}

    run, layout, about = take(Run), take(Layout), take(Mixed)
    # Those releases had one direction only.
    sides = None if own["rule"] == "class" else torch.ones_like(own["output"], dtype=torch.int64)
    return own | {
        "direction": sides,
        "run": Run(**run, freedom=_freedom(**run)),
        "layout": Layout(**layout),
        "subject": _subject(about),
    }


def _evidence(nested: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(nested, list):
        return [_evidence(inner, tensors) for inner in nested]
    return Evidence(*decode(nested["evidence"], tensors))


def _freedom(estimator: str, n_samples: int, n_evaluations: int, **_: Any) -> int:
    if estimator in ("surrogate", "posterior"):
        return n_evaluations // 2
    return max(n_samples // 2 - 1, 0) if n_samples else _DRAW_GROUPS - 1


def _subject(about: dict[str, Any]) -> Subject | None:
    if not about:
        return None
    for kind in (Photograph, Text, Answer, Table, Outcome):
        if _required(kind) <= about.keys() <= {field.name for field in fields(kind)}:
            return kind(**about)
    unknown: dict[str, Any] = dict.fromkeys(_required(Mixed))
    return Mixed(**unknown | about)


def _required(kind: Any) -> set[str]:
    return {field.name for field in fields(kind) if field.default is MISSING}

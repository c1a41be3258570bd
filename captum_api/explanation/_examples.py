"""Some of an explanation's examples, and the examples of several explanations as one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ._values import Values

Record = TypeVar("Record", bound=Values)


def select(explanation: Record, index: Any) -> Record:
    rows = _positions(index, len(explanation.values))

    def pick(field: Any) -> Any:
        return field[rows] if isinstance(field, Tensor) else [field[row] for row in rows]

    layout = explanation.layout
    masks = tuple(pick(mask) if len(mask) > 1 else mask for mask in layout.feature_mask)
    shapes = tuple((len(rows), *shape[1:]) for shape in layout.input_shapes)
    layout = replace(layout, feature_mask=masks, input_shapes=shapes)
    return replace(_by_example(pick, [explanation]), layout=layout)


def concatenate(parts: Sequence[Record]) -> Record:
    """The parts must share their features and their mask. The run is that of the weakest."""

    def join(*fields: Any) -> Any:
        return torch.cat(fields) if isinstance(fields[0], Tensor) else list(chain(*fields))

    whole, runs = _by_example(join, parts), [part.run for part in parts]
    shapes = tuple((len(whole.values), *shape[1:]) for shape in whole.layout.input_shapes)
    weakest = min(runs, key=lambda run: (run.freedom, run.n_samples))
    run = replace(weakest, n_evaluations=max(run.n_evaluations for run in runs))
    return replace(whole, layout=replace(whole.layout, input_shapes=shapes), run=run)


def _by_example(change: Callable[..., Any], records: Sequence[Any]) -> Any:
    """The first record, with `change` of all records' fields that have an entry by example."""
    first = records[0]
    names = first.by_example + ("target",) * isinstance(getattr(first, "target", None), list)
    changes = {
        name: change(*(getattr(record, name) for record in records))
        for name in names
        if getattr(first, name) is not None
    }
    if getattr(first, "subject", None) is not None:
        changes["subject"] = _by_example(change, [record.subject for record in records])
    return replace(first, **changes)


def _positions(index: Any, size: int) -> list[int]:
    if isinstance(index, slice):
        return list(range(size)[index])
    chosen = np.asarray(index.cpu() if isinstance(index, Tensor) else index)
    is_flags = chosen.dtype.kind == "b" and chosen.ndim == 1
    is_numbers = chosen.ndim <= 1 and (chosen.dtype.kind in "iu" or not chosen.size)
    if isinstance(index, tuple) or not (is_flags or is_numbers):
        raise TypeError(
            f"The index is {index!r}. It chooses examples: pass a position, a slice, a list of "
            "positions or a bool for each. For features, use to_frame() or to_shap()."
        )
    if is_flags:
        return np.arange(size)[chosen].tolist()
    if outside := [row for row in chosen.flatten().tolist() if not -size <= row < size]:
        raise IndexError(f"The index is {outside[0]}, but there are {size} example(s), from 0.")
    return chosen.flatten().tolist()

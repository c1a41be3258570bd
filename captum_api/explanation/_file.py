"""Records as JSON and tensors, for the explanation file."""

from dataclasses import fields
from typing import Any, TypeVar

import torch
from torch import Tensor

Kind = TypeVar("Kind", bound=type)

_KINDS: dict[str, type] = {}


def saved(kind: Kind) -> Kind:
    """Lets a dataclass go into the file, under its name."""
    _KINDS[kind.__name__] = kind
    return kind


def encode(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """The JSON for a value. Its tensors are added to `tensors`."""
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if (kind := type(value).__name__) in _KINDS:
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
        own = {key: encode(part, f"{name}.{key}", tensors) for key, part in parts.items()}
        return {"record": kind, "fields": own}
    if isinstance(value, list | tuple):
        items = [encode(item, f"{name}.{i}", tensors) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    return {"ellipsis": None} if value is Ellipsis else value


def decode(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"record": kind, "fields": parts}:
            return _KINDS[kind](**{key: decode(part, tensors) for key, part in parts.items()})
        case {"tuple": items}:
            return tuple(decode(items, tensors))
        case {"slice": bounds}:
            return slice(*bounds)
        case {"ellipsis": _}:
            return Ellipsis
        case list():
            return [decode(item, tensors) for item in value]
    return value

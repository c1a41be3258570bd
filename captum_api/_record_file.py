"""The file of an explanation: safetensors, with whatever is no tensor as JSON in its header."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ._files import write_atomically

FORMAT = "captum_api.Explanation"
VERSION = 1


def write_record(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}
    encoded = {name: _encode(value, name, tensors) for name, value in fields.items()}
    header = {"format": FORMAT, "version": str(VERSION), "fields": json.dumps(encoded)}
    write_atomically(path, safetensors.torch.save(tensors, header))


def read_record(path: str | os.PathLike[str]) -> dict[str, Any]:
    Path(path).open("rb").close()  # The system's own error for a missing file or a folder.
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        if header["format"] != FORMAT:
            raise ValueError(f"it holds a {header['format']}")
        if int(header["version"]) <= VERSION:
            fields = json.loads(header["fields"])
            return {name: _decode(value, tensors) for name, value in fields.items()}
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged or was not written by Explanation.save ({error})."
        ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this release reads up to version "
        f"{VERSION}. Upgrade captum-api."
    )


def _encode(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}.{i}", tensors) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    return {"ellipsis": None} if value is Ellipsis else value


def _decode(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"tuple": items}:
            return tuple(_decode(items, tensors))
        case {"slice": bounds}:
            return slice(*bounds)
        case {"ellipsis": _}:
            return Ellipsis
        case list():
            return [_decode(item, tensors) for item in value]
    return value

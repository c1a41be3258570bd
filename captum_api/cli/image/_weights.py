"""Load ``--weights``, as training scripts save them, without running code from the file."""

import pickletools
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..._base import listed

Weights = dict[str, Tensor]

# The words with which training scripts name the moving average of a model's weights.
AVERAGE = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|shadow)(?![a-z])|EMA|Ema(?![a-z])")
# Heads that only training uses.
AUXILIARY = ("AuxLogits.", "aux1.", "aux2.")


class _Ignored:
    """Stands in for any other object in a checkpoint, such as a path, a score or a config."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def load_weights(model: nn.Module, path: Path, key: str | None = None) -> None:
    """Fill ``model`` from the file, which also gives the numbers of channels and of classes."""
    tensors, ignored = read_tensors(path)
    weights = _model_part(tensors, model, path, key)
    if ignored and not weights.keys() & model.state_dict().keys():
        _refuse(path, ignored)
    _resize_head(model, weights)
    _resize_stem(model, weights)
    expected = {k: v for k, v in model.state_dict().items() if "num_batches_tracked" not in k}
    faults = {
        "missing": [key for key in expected if key not in weights],
        "unexpected": [
            key
            for key, tensor in weights.items()
            if key not in expected and tensor.ndim and not key.startswith(AUXILIARY)
        ],
        "of another shape": [
            key for key in expected if key in weights and weights[key].shape != expected[key].shape
        ],
    }
    if found := [f"{len(keys)} {kind}, such as {keys[0]}" for kind, keys in faults.items() if keys]:
        raise ValueError(
            f"--weights {path} does not fit this architecture (tensors: {'; '.join(found)}). "
            "Check --model; for an altered one, call vision.explain_image from Python."
        )
    model.load_state_dict(model.state_dict() | {key: weights[key] for key in expected})


def read_tensors(path: Path) -> tuple[Weights, list[str]]:
    """Every tensor in the file, by its keys joined with dots, and the classes that were ignored."""
    if not path.is_file():
        raise ValueError(f"--weights {path} is not a file.")
    ignored: list[str] = []
    try:
        if path.suffix == ".safetensors":
            return dict(_flattened(load_file(path))), []
        ignored = _pickled_classes(path)
        stand_ins = torch.serialization.safe_globals([(_Ignored, name) for name in ignored])
        with stand_ins, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(path, map_location="cpu", weights_only=True)
        return dict(_flattened(saved)), ignored
    except Exception:  # A damaged file fails in many ways.
        _refuse(path, ignored)


def _pickled_classes(path: Path) -> list[str]:
    if zipfile.is_zipfile(path):
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    # torch cannot list those of its format before 1.6, in which the content is the fourth pickle.
    with path.open("rb") as file:
        *_, steps = (list(pickletools.genops(file)) for _ in range(4))
    return [".".join(str(name).split()) for step, name, _ in steps if step.name == "GLOBAL"]


def _refuse(path: Path, pickled: list[str]) -> NoReturn:
    cause = f"it holds a pickled {max(pickled)}" if pickled else "it is no checkpoint, or damaged"
    if pickled and not zipfile.is_zipfile(path):
        cause = "it is in torch's format from before 1.6, which the newest torch refuses"
    raise ValueError(
        f"--weights {path} cannot be loaded as weights only: {cause}. "
        "Save it with torch.save(model.state_dict(), FILE)."
    )


def _flattened(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield ".".join(path).replace("_orig_mod.", ""), value
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _flattened(part, (*path, str(key)))


def _model_part(tensors: Weights, model: nn.Module, path: Path, chosen: str | None) -> Weights:
    """The tensors under the prefix, like ``state_dict.module.``, that holds most of the model."""
    expected = {key for key in model.state_dict() if "num_batches_tracked" not in key}
    votes = Counter(
        key[:start]
        for key in tensors
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in expected
    )
    # A model may lack a few of the names, as when its head is wrapped.
    found = [prefix for prefix, count in votes.items() if 2 * count > max(votes.values())] or [""]
    if chosen is None:
        fitting = [prefix for prefix in found if not AVERAGE.search(prefix)] or found
    else:
        fitting = [prefix for prefix in found if prefix == f"{chosen}.".lstrip(".")]
        fitting = fitting or [prefix for prefix in found if prefix.startswith(f"{chosen}.")]
    parts = [
        {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
        for prefix in sorted(fitting, key=votes.__getitem__, reverse=True)
    ]
    is_model = 2 * max(votes.values(), default=0) > len(expected)
    if not parts or (is_model and not all(_are_equal(parts[0], part) for part in parts[1:])):
        raise ValueError(
            f"--weights {path} holds {len(found)} model(s), under the keys "
            f"{listed(prefix[:-1] for prefix in found)}. Pass one of them as --weights-key."
        )
    return parts[0]


def _are_equal(one: Weights, other: Weights) -> bool:
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def _resize_head(model: nn.Module, weights: Weights) -> None:
    """Also renames a head that was wrapped, as in ``Sequential(Dropout(), Linear())``."""
    layers = [pair for pair in model.named_modules() if isinstance(pair[1], nn.Linear | nn.Conv2d)]
    name, head = layers[-1]
    wrapped = [key for key in weights if re.fullmatch(rf"{re.escape(name)}\.\d+\.\w+", key)]
    if len({key.rpartition(".")[0] for key in wrapped}) == 1:
        weights.update({f"{name}.{key.rpartition('.')[2]}": weights.pop(key) for key in wrapped})
    saved = weights.get(f"{name}.weight")
    if saved is not None and saved.shape[1:] == head.weight.shape[1:]:
        head.weight = nn.Parameter(torch.empty(saved.shape))
        head.bias = nn.Parameter(torch.empty(len(saved))) if f"{name}.bias" in weights else None


def _resize_stem(model: nn.Module, weights: Weights) -> None:
    if stem := first_convolution(model):
        name, layer = stem
        saved = weights.get(f"{name}.weight", layer.weight)
        if (saved.shape[:1], saved.shape[2:]) == (layer.weight.shape[:1], layer.kernel_size):
            layer.weight, layer.in_channels = nn.Parameter(torch.empty(saved.shape)), saved.shape[1]


def first_convolution(model: nn.Module) -> tuple[str, nn.Conv2d] | None:
    return next(((name, m) for name, m in model.named_modules() if isinstance(m, nn.Conv2d)), None)

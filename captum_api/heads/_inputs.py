"""Brings inputs and baselines into one form, in which their positions match."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

# A model's arguments, by position or by name.
Arguments = dict[int | str, Any]
_MAIN = ("input_ids", "inputs_embeds", "pixel_values")
_BY_TOKEN = ("input_ids", "inputs_embeds", "attention_mask", "token_type_ids", "position_ids")


def arguments_of(name: str, given: Any) -> Arguments:
    """The main tensor comes first. Labels go, since a loss would need all the logits."""
    arguments: Arguments = {}
    if isinstance(given, Mapping):
        names = sorted(given, key=lambda key: key not in _MAIN)
        arguments = {key: given[key] for key in names if key != "labels"}
    elif isinstance(given, Tensor | tuple):
        arguments = dict(enumerate(given if isinstance(given, tuple) else [given]))
    first = next(iter(arguments.values()), None)
    if not isinstance(first, Tensor):
        raise TypeError(
            f"{name} is a {type(given).__name__} without tensors. Pass a tensor, or what "
            "`tokenizer(texts, padding=True, return_tensors='pt')` or a processor returns."
        )
    if first.ndim < 2 or not first.numel():
        raise ValueError(
            f"{name} has the shape {tuple(first.shape)}. Pass at least one example, with the batch "
            "first, such as x[None]."
        )
    if "attention_mask" in arguments and not arguments["attention_mask"].flatten(1).any(1).all():
        raise ValueError(f"{name} holds a prompt without a token. Leave it out.")
    return arguments


def writes_text(model: nn.Module) -> bool:
    return bool(getattr(model, "can_generate", bool)())


def takes(model: nn.Module, name: str) -> bool:
    """A wrapper hides the arguments of its model, whose `forward` transformers can name."""
    inner = next((one for one in model.modules() if "main_input_name" in dir(type(one))), model)
    return name in signature(inner.forward).parameters


def unpadded(model: nn.Module, arguments: Arguments, *, in_place: bool) -> Arguments:
    """Padding on the right changes nothing, so it goes there, and what is spare goes away.

    A `score` may read any position. For it the tokens stay `in_place`, and get the positions that
    they have in `generate`.
    """
    mask = arguments.get("attention_mask")
    if mask is None or mask.ndim != 2:
        return arguments
    if not in_place:
        order = (mask == 0).byte().argsort(dim=1, stable=True)[:, : int((mask != 0).sum(1).max())]
        rows = torch.arange(len(mask), device=mask.device)[:, None]
        by_token = [k for k in arguments if k in _BY_TOKEN and arguments[k] is not None]
        moved = {k: arguments[k].expand(len(mask), *arguments[k].shape[1:]) for k in by_token}
        return arguments | {name: tensor[rows, order] for name, tensor in moved.items()}
    if mask[:, 0].all() or "position_ids" in arguments:
        return arguments
    if not writes_text(model):
        raise ValueError(
            "The inputs are padded on the left, which shifts this model's positions, and score "
            "may read any of them. Pad on the right: tokenizer.padding_side = 'right'."
        )
    positions = (mask.long().cumsum(1) - 1).clamp(min=0)
    return arguments | ({"position_ids": positions} if takes(model, "position_ids") else {})


def matched(baselines: Arguments, inputs: Arguments) -> Arguments:
    """What the baselines lack, such as a decoder's tokens, is that of the inputs."""
    if list(baselines) == [0]:
        baselines = {next(iter(inputs)): baselines[0]}
    main = next(iter(inputs))
    if main not in baselines or baselines.keys() - inputs.keys() - {"attention_mask"}:
        raise ValueError(
            f"baselines holds {list(baselines)}, and inputs {list(inputs)}. Prepare both alike."
        )
    own, other = (_lengths(one, main) for one in (inputs, baselines))
    if len(own) == len(other) and own != other:
        row = next(i for i in range(len(own)) if own[i] != other[i])
        raise ValueError(
            f"Example {row} has the length {own[row]}, and its baseline {other[row]}. A head is "
            "replaced position by position, so pass baselines of the same lengths."
        )
    for name, tensor in inputs.items():
        given: Any = baselines.get(name, tensor)
        if isinstance(tensor, Tensor) and getattr(given, "shape", None) != tensor.shape:
            raise ValueError(
                f"baselines has the shape {tuple(getattr(given, 'shape', ()))}, and inputs "
                f"{tuple(tensor.shape)}. Pass a baseline for each example, of the same shape."
            )
        if name == "attention_mask" and not torch.equal(given.to(tensor), tensor):
            raise ValueError("baselines is padded on another side than inputs. Pad both alike.")
    return inputs | baselines


def _lengths(arguments: Arguments, main: int | str) -> list[int]:
    mask, first = arguments.get("attention_mask"), arguments[main]
    if mask is None or mask.ndim != 2:
        return [] if first.is_floating_point() else [first.shape[1]] * len(first)
    return (mask != 0).sum(1).tolist()

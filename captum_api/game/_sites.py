"""The place in a model where activations are read or replaced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

Edit = Callable[[tuple[Tensor, ...]], Sequence[Tensor] | None]


class BatchNotFirstError(ValueError):
    """A layer's tensors do not grow with the batch along their first dimension."""


@dataclass(frozen=True)
class Site:
    """A layer's output, or its input. Of a tuple, the tensors with a row for each example count.

    An edit gets and gives them with the batch first, wherever `batch_dim` says that it is.
    """

    layer: nn.Module
    at_input: bool = False
    batch_dim: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.layer, nn.Module):
            raise TypeError(
                f"layer is a {type(self.layer).__name__}. Pass a module of the model, such as "
                "model.get_submodule('layer4')."
            )
        if isinstance(self.layer, torch.jit.ScriptModule):
            raise TypeError(
                "The layer is TorchScript, whose activations cannot be reached. Pass the model as "
                "it was before scripting."
            )

    def __str__(self) -> str:
        return f"The layer ({type(self.layer).__name__})"

    @contextmanager
    def edited(self, edit: Edit, rows: int) -> Iterator[None]:
        """Shows `edit` the activations of one call of the model; it may return others."""
        calls = 0

        def visit(value: Any) -> Any:
            nonlocal calls
            calls += 1
            if calls > 1:
                raise ValueError(
                    f"{self} is called twice or more in one forward pass, so its activations are "
                    "ambiguous. Pass a module that is called once, such as the block around it."
                )
            return self._edit(value, edit, rows)

        def before(_: nn.Module, args: Any, kwargs: Any) -> Any:
            return (visit(args), kwargs) if args else (args, visit(kwargs))

        if self.at_input:
            hook = self.layer.register_forward_pre_hook(before, with_kwargs=True)
        else:
            # Before other hooks, since those of transformers collect the `hidden_states`.
            hook = self.layer.register_forward_hook(lambda *call: visit(call[2]), prepend=True)
        with hook:
            yield
        if not calls:
            raise ValueError(
                f"{self} is never called by the model. Pass a module of this very model, not of a "
                "copy. Of a ModuleList or a slice such as model[:2], pass the last member, or "
                "list(layer) for all. If its parent only reads its weights, as MultiheadAttention "
                "does with out_proj, pass the parent."
            )

    def _edit(self, value: Any, edit: Edit, rows: int) -> Any:
        parts, structure = top_level(value)
        places = activation_places(parts, rows, self.batch_dim)
        activations = tuple(parts[place].movedim(self.batch_dim, 0) for place in places)
        edited = edit(activations) if places else ()
        if edited is None:
            return value
        if not places or len(edited) != len(places):
            shapes = [tuple(part.shape) for part in parts if isinstance(part, Tensor)]
            raise BatchNotFirstError(
                f"{self} {'takes' if self.at_input else 'returns'} the shapes {shapes} for {rows} "
                "example(s). Pass a layer that has the batch first, such as the next module with "
                "attribute_to_layer_input=True."
            )
        for place, tensor in zip(places, edited, strict=True):
            parts[place] = _laid_out_like(parts[place], tensor.movedim(0, self.batch_dim))
        return pytree.tree_unflatten(parts, structure)


def top_level(value: Any) -> tuple[list[Any], Any]:
    """The members of a tuple, list or dict, or else the value itself, and how to rebuild it."""
    return pytree.tree_flatten(value, is_leaf=lambda part: part is not value)


def activation_places(parts: Sequence[Any], rows: int, batch_dim: int) -> list[int]:
    """Masks and indices that travel beside floats are no activations."""
    tensors = {i: part for i, part in enumerate(parts) if isinstance(part, Tensor)}
    places = [i for i, part in tensors.items() if part.shape[batch_dim:][:1] == (rows,)]
    return [i for i in places if parts[i].is_floating_point()] or places


def _laid_out_like(original: Tensor, tensor: Tensor) -> Tensor:
    """What follows a layer may `view` its output, or be fast only with channels last."""
    strides = original.stride()
    order = [0, *sorted(range(1, original.ndim), key=lambda dim: -strides[dim])]
    back = sorted(range(original.ndim), key=order.__getitem__)
    return tensor.permute(order).contiguous().permute(back)

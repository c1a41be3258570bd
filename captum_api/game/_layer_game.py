"""The game whose features are groups of hidden layers' activations."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from .._base import agree
from ..explanation import Layout
from ._arguments import check_background, check_baselines, check_inputs, check_mask, per_input
from ._batching import record_footprint
from ._evaluation import forward_mode
from ._model import Model
from ._model_game import ModelGame
from ._recording import read_sites
from ._sites import Site
from ._tail import tails_after


class LayerGame(ModelGame):
    """v(S): the model's output with S computed by the layers, and the rest from a baseline.

    The arguments are those of the layer classes' `attribute`. The model runs once here, and from
    then on only its part after the first layer.
    """

    fewer_features = "group the activations with a layer_mask"

    def __init__(
        self,
        forward_func: Callable[..., Any],
        layer: nn.Module | Sequence[nn.Module],
        inputs: Any,
        layer_baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        layer_mask: Any = None,
        attribute_to_layer_input: bool = False,
        *,
        baselines: Any = None,
        background: Any = None,
        perturbations_per_eval: int | None = None,
    ) -> None:
        absent = dict(layer_baselines=layer_baselines, baselines=baselines, background=background)  # noqa: C408
        if len(given := [name for name, value in absent.items() if value is not None]) > 1:
            raise ValueError(f"Both {given[0]} and {given[1]} were given. Pass one of them.")
        model, tensors = Model(forward_func, additional_forward_args), check_inputs(inputs)
        layers: Any = layer
        self._is_list = isinstance(layer, list | tuple)
        if not self._is_list:
            layers, layer_mask, layer_baselines = [layer], [layer_mask], [layer_baselines]
        sites = [Site(one, attribute_to_layer_input) for one in layers]
        if not 0 < len(set(sites)) == len(sites):
            raise ValueError("layer is an empty list, or repeats a module. Pass each layer once.")
        own_masks = _for_each_layer("layer_mask", layer_mask, len(sites))
        stand_ins = _for_each_layer("layer_baselines", layer_baselines, len(sites))
        (tail,) = tails_after(model, tensors, sites, jointly=True)
        self._places = list(tail.places.values())
        activations = [tuple(tail.activations[i] for i in own) for own in self._places]
        if baselines is not None:
            stand_ins, _ = read_sites(model, check_baselines(baselines, tensors), sites)
        if background is not None:
            rows = _background_at(sites, model, tensors, background)
            background = (*rows, *(torch.zeros_like(rows[i]) for i in tail.gated))
        with _in_terms_of_the_layer():
            masks = _masks(own_masks, activations)
            stand_ins = (*chain(*map(_baselines, stand_ins, activations)), *[0] * len(tail.gated))
            super().__init__(
                tail,
                tail.activations,
                stand_ins if background is None else None,
                target,
                feature_mask=(*masks, *(masks[i] for i in tail.gated)),
                background=background,
                perturbations_per_eval=perturbations_per_eval,
            )
        with forward_mode(), record_footprint(self.inputs[: len(masks)]) as footprint:
            tail(*(tensor.clone() for tensor in self.inputs))
        self.example_size = footprint.as_input_elements // len(tensors[0])
        for position, (site, own) in enumerate(tail.places.items()):
            gates = [len(masks) + k for k, i in enumerate(tail.gated) if i in own]
            if any((masks[i] >= 0).any() for i in own) and not self._is_read([*own, *gates]):
                part = "input" if site.at_input else "output"
                which = f"layer[{position}]" if self._is_list else "this layer"
                raise ValueError(
                    f"The explained output does not depend on {which}'s {part}, or on its part in "
                    "layer_mask. Pass a layer whose result the model reads. If it reads a "
                    "recurrent layer's last state, pass the next module, with "
                    "attribute_to_layer_input=True."
                )

    def describe_inputs(self) -> dict[str, Any]:
        features, count = self.features, self._places[-1].stop  # The gates follow.
        layout = Layout(features.ids, features.masks[:count], features.shapes[:count], count > 1)
        return {"layout": layout, "target": self.target}

    def by_layer(self, tensors: Sequence[Tensor]) -> Any:
        """A tensor for each of the activations, grouped as the layers were given."""
        parts = [tuple(tensors[i] for i in own) for own in self._places]
        each = [own if len(own) > 1 else own[0] for own in parts]
        return each if self._is_list else each[0]

    def _is_read(self, places: Sequence[int]) -> bool:
        """Whether the output moves when these tensors take the baseline's values, or wild ones."""
        evaluator, generator = self._evaluator, torch.Generator().manual_seed(0)

        def output(change: Callable[[int, Tensor], Tensor]) -> Tensor:
            changed = [
                (torch.where(mask >= 0, change(i, x), x) if i in places else x.clone())[None]
                for i, (x, mask) in enumerate(zip(self.inputs, self.features.masks, strict=True))
            ]
            with forward_mode():
                return evaluator.read(evaluator.call_on(changed), 1)

        def wild(scale: int, _: int, x: Tensor) -> Tensor:
            noise = torch.randn(x.shape, generator=generator, device="cpu").to(x)
            return x + scale * (1 + x.abs()) * noise

        if not all(self.inputs[i].is_floating_point() for i in places):
            return True
        full = output(lambda _, x: x)
        wilds = (partial(wild, scale) for scale in (1, -1, 100, -100))
        changes: list[Any] = [lambda i, _: evaluator.references[i][0], *wilds]
        try:
            return any(not torch.equal(output(change), full) for change in changes)
        except (ValueError, RuntimeError, AssertionError):  # To object, it had to read them.
            return True


def _for_each_layer(name: str, given: Any, count: int) -> Sequence[Any]:
    if given is None or isinstance(given, Real):
        return [given] * count
    if not isinstance(given, list | tuple) or len(given) != count:
        raise ValueError(f"layer is a list of {count}. Pass {name} as a list with one for each.")
    return given


def _masks(given: Sequence[Any], activations: Sequence[tuple[Tensor, ...]]) -> Sequence[Tensor]:
    """One for each tensor. A layer's lone mask is for its first, and the others stay fixed."""
    if len({mask is None for mask in given}) > 1:
        raise ValueError(
            "layer_mask lacks a mask. Pass one for each layer; -1 keeps a layer fixed."
        )
    parts: list[Any] = []
    for mask, own in zip(given, activations, strict=True):
        is_lone = not isinstance(mask, tuple | list)
        parts += per_input("layer_mask", (mask, *[-1] * (len(own) - 1)) if is_lone else mask, own)
    return check_mask(None if given[0] is None else tuple(parts), tuple(chain(*activations))).masks


def _baselines(given: Any, activations: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    is_lone = getattr(given, "ndim", 0)
    return check_baselines(
        (given, *[0] * (len(activations) - 1)) if is_lone else given, activations
    )


def _background_at(
    sites: Sequence[Site], model: Model, inputs: Sequence[Tensor], background: Any
) -> tuple[Tensor, ...]:
    """The activations of each background row, which all the examples share."""
    found = []
    for row in zip(*check_background(background, tuple(inputs)), strict=True):
        batch = [part.expand_as(tensor) for part, tensor in zip(row, inputs, strict=True)]
        if not model.has_batched_arguments:
            batch = [tensor[:1] for tensor in batch]
        activations = list(chain(*read_sites(model, batch, sites)[0]))
        if not all(agree(a, a[:1].expand_as(a), a.flatten()) for a in activations):
            raise ValueError(
                "A background row gives other activations for each example, since their "
                "additional_forward_args differ. Explain one example at a time."
            )
        found.append([tensor[0] for tensor in activations])
    return tuple(torch.stack(rows) for rows in zip(*found, strict=True))


_LAYER_TERMS = {
    "feature_mask": "layer_mask",
    "baselines": "layer_baselines",
    "input's": "layer's",
    "input": "layer tensor",
}


@contextmanager
def _in_terms_of_the_layer() -> Iterator[None]:
    """The checks of a `ModelGame` name its own arguments, which the user did not pass."""
    try:
        yield
    except (TypeError, ValueError) as error:
        words = rf"\b({'|'.join(_LAYER_TERMS)})\b"
        raise type(error)(re.sub(words, lambda word: _LAYER_TERMS[word[0]], str(error))) from None

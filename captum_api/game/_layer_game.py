"""The game whose features are groups of a hidden layer's activations."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .._base import agree
from ._arguments import check_background, check_baselines, check_inputs
from ._evaluation import forward_mode
from ._model import Model
from ._model_game import ModelGame
from ._probes import probe_coalitions
from ._recording import read_sites
from ._sites import Site
from ._tail import tails_after


class LayerGame(ModelGame):
    """v(S): the model's output with S from the layer's activations and the rest from a baseline.

    The arguments are those of the layer classes' `attribute`. The model runs once here, and from
    then on only its part after the layer.
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        layer: nn.Module,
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
        site = Site(layer, attribute_to_layer_input)
        (tail,) = tails_after(model, tensors, [site])
        if baselines is not None:
            (layer_baselines,), _ = read_sites(model, check_baselines(baselines, tensors), [site])
        if background is not None:
            background = _background_at(site, model, tensors, background)
        activations = tail.activations
        if layer_mask is not None and not isinstance(layer_mask, tuple | list):
            layer_mask = (layer_mask, *[-1] * (len(activations) - 1))
        if getattr(layer_baselines, "ndim", 0):
            layer_baselines = (layer_baselines, *[0] * (len(activations) - 1))
        with _in_terms_of_the_layer():
            super().__init__(
                tail,
                activations if len(activations) > 1 else activations[0],
                layer_baselines,
                target,
                feature_mask=layer_mask,
                background=background,
                perturbations_per_eval=perturbations_per_eval,
            )
        if not self._is_read():
            part = "input" if attribute_to_layer_input else "output"
            raise ValueError(
                f"The explained output does not depend on this layer's {part}, or on its part in "
                "layer_mask. Pass a layer whose result the model reads. If it reads a recurrent "
                "layer's last state, pass the next module, with attribute_to_layer_input=True."
            )

    def _is_read(self) -> bool:
        """Whether the output moves when the features take the baseline's values, or wild ones."""
        evaluator = self._evaluator
        # The game's own first call was watched, which may have changed its last bits.
        empty, full = self.behaviour.ends[0], evaluator.values(probe_coalitions(evaluator)[1:2])[0]
        if not torch.equal(empty, full) or not all(x.is_floating_point() for x in self.inputs):
            return True
        generator = torch.Generator().manual_seed(0)
        noise = [torch.randn(x.shape, generator=generator, device="cpu").to(x) for x in self.inputs]
        for scale in (1, -1, 100, -100):
            wild = [
                torch.where(mask >= 0, x + scale * (1 + x.abs()) * part, x)[None]
                for x, part, mask in zip(self.inputs, noise, self.features.masks, strict=True)
            ]
            try:
                with forward_mode():
                    if not torch.equal(evaluator.read(evaluator.call_on(wild), 1)[0], full):
                        return True
            except (ValueError, RuntimeError, AssertionError):  # To object, it had to read them.
                return True
        return False


def _background_at(
    site: Site, model: Model, inputs: Sequence[Tensor], background: Any
) -> tuple[Tensor, ...]:
    """The activations of each background row, which all the examples share."""
    found = []
    for row in zip(*check_background(background, tuple(inputs)), strict=True):
        batch = [part.expand_as(tensor) for part, tensor in zip(row, inputs, strict=True)]
        if not model.has_batched_arguments:
            batch = [tensor[:1] for tensor in batch]
        (activations,), _ = read_sites(model, batch, [site])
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

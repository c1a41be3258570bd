"""The class map as a Captum method: the credit of several hidden layers, blended."""

from collections.abc import Callable
from typing import Any

import torch
from captum.attr import Attribution
from torch import Tensor

from ..explanation import Explanation, Layout
from ..game import Model, ModelGame
from ._credit import Credit, credit_cells
from ._layers import Layers
from ._preprocessing import blurred

# The Gaussian's standard deviation, as a share of the short side: see docs/results/class-maps.md.
SMOOTHING = 1 / 28


class ClassMap(Attribution):
    """:func:`class_map` as a Captum method on tensors, which `compare` and `check` can run.

    Example:
        >>> from torch import nn
        >>> model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
        >>> ClassMap(model).attribute(torch.rand(5, 3, 8, 8), target=1).shape
        torch.Size([5, 3, 8, 8])
    """

    def __init__(self, forward_func: Callable[..., Any], layers: Layers | None = None) -> None:
        """
        Args:
            forward_func: The model, or a function that calls it on images.
            layers: Modules of the model, or their names. By default they are found for you.
        """
        super().__init__(forward_func)
        self.layers = layers

    def attribute(
        self,
        inputs: Any,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        n_samples: int | None = None,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
        *,
        seed: int | None = None,
    ) -> Any:
        """The map of each image, shaped like the inputs.

        Args:
            inputs: Images of shape (B, C, H, W), as the model takes them.
            baselines: A number, or a tensor that broadcasts to the images. The default is 0.
            target: The output to explain, as Captum takes it. None is each image's largest.
            additional_forward_args: Further arguments of `forward_func`.
            feature_mask: Ids of regions, each of which gets the mean of the map within it.
                Elements with a negative id keep the image's values in the baseline.
            n_samples: Asks for Integrated Gradients, with this many points on each layer's path.
                None takes the cheapest way that suits the model.
            perturbations_per_eval: Has no effect, since the images go into each call once.
            show_progress: Whether to show a bar on standard error.
            seed: Has no effect, since nothing is drawn at random.
        """
        arguments = inputs, baselines, target, additional_forward_args, feature_mask, n_samples
        return self.explain(
            *arguments, perturbations_per_eval, show_progress, seed=seed
        ).to_attribution()

    def explain(
        self,
        inputs: Any,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        n_samples: int | None = None,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
        *,
        seed: int | None = None,
    ) -> Explanation:
        """Like `attribute`, but gives the values by feature."""
        # The game only checks the arguments: no coalition of the image is evaluated.
        game = ModelGame(self.forward_func, inputs, baselines, feature_mask=feature_mask)
        model = Model(self.forward_func, additional_forward_args)
        question = game.inputs[0], baseline_images(game), target
        credit = credit_cells(model, *question, self.layers, n_samples, show_progress)
        return explanation_of(game, credit)


def baseline_images(game: ModelGame) -> Tensor:
    """They keep the pixels that belong to no feature."""
    inputs = game.inputs
    if len(inputs) > 1 or inputs[0].ndim != 4 or not inputs[0].is_floating_point():
        given = ", ".join(f"{tensor.dtype} of shape {tuple(tensor.shape)}" for tensor in inputs)
        raise ValueError(
            f"inputs holds {given}. Pass one float tensor of images (B, C, H, W), and anything "
            "else in additional_forward_args."
        )
    return torch.where(game.features.masks[0] < 0, inputs[0], game.baselines[0])


def explanation_of(game: ModelGame, credit: Credit) -> Explanation:
    """Each of the game's features gets the mean of the blend within it."""
    (images,), features = game.inputs, game.features
    wide = torch.promote_types(images.dtype, torch.float32)
    blend = _blend(credit, images.shape[2:]).to(images.device, wide)
    values = features.total([blend.expand_as(images)]) / features.sizes.clamp(min=1)
    return Explanation(
        values=values,
        std_error=torch.zeros_like(values),
        layout=Layout(features.ids, features.masks, features.shapes, game.tuple_input),
        output=credit.output.to(values),
        baseline_output=credit.baseline_output.to(values),
        rule="class",
        target=credit.target,
        run=credit.run,
    )


def _blend(credit: Credit, size: torch.Size) -> Tensor:
    """The sum of the layers' maps, scaled as if each layer had one: (B, 1, H, W).

    A layer that no path goes around carries the whole output, and counts in full. Another counts
    by its credit, as a share of the largest.
    """
    totals = torch.stack([cells.abs().sum(1).to(credit.output.device) for _, cells in credit.cells])
    weights = (totals / totals.amax(0)).nan_to_num()[..., None, None, None]
    maps = [
        _standardised(layer.cells.over_image(cells[:, None], size)).to(weight.device)
        * (1 if layer.is_bottleneck else weight)
        for (layer, cells), weight in zip(credit.cells, weights, strict=True)
    ]
    return sum(maps[1:], maps[0]) * len(dict(credit.cells)) / len(maps)


def _standardised(maps: Tensor) -> Tensor:
    """Smoothed, and in units of their root mean square.

    In units of its deviation, a nearly flat layer would drown the others in its constant.
    """
    maps = blurred(maps, SMOOTHING * min(maps.shape[2:]))
    maps = maps / maps.abs().amax((2, 3), keepdim=True)  # In this unit, no square underflows.
    return (maps / maps.square().mean((2, 3), keepdim=True).sqrt()).nan_to_num()

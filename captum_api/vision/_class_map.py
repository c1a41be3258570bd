"""The class map: which parts of a photograph speak for a class, by several hidden layers."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from captum.attr import Attribution
from torch import Tensor, nn
from tqdm import tqdm

from .._base import check_count, settle_seed
from .._task import ClassNames
from ..estimators import Settings, with_findings
from ..explanation import Explanation, Layout, Run
from ..game import LayerPaths, Model, ModelGame, Trace
from ._layers import Layer, Layers, choose_layers
from ._prepared import prepare_image
from ._preprocessing import blurred
from ._score import Score

# These were chosen by measurement: see docs/results/class-maps.md.
SAMPLES = 8
SMOOTHING = 1 / 28  # The Gaussian's standard deviation, as a share of the short side.


def class_map(
    model: nn.Module,
    image: Any,
    preprocess: Callable[..., Any],
    *,
    class_names: ClassNames | None = None,
    target: int | str | None = None,
    against: int | str | None = None,
    score: Score | None = None,
    grid: int | tuple[int, int] = 14,
    layers: Layers | None = None,
    superpixels: int | None = None,
    baselines: Any = None,
    outputs: str = "auto",
    feature_mask: Any = None,
    additional_forward_args: Any = None,
    evidence: bool | float = False,
    backups: bool | float = False,
    max_evaluations: int = 1_000_000,
    **options: Any,
) -> Explanation:
    """Show which patches of a photograph speak for a class, and which against it.

    The map blends Integrated Gradients of the positions of up to three hidden layers. It is
    neither API nor a Shapley value, and its values have no unit. It shows both sides, so it
    takes no ``direction``. The other arguments are those of :func:`explain_image`.

    Args:
        model: A convolutional network or a vision transformer in evaluation mode. It may be a
            :func:`~captum_api.fast_copy`.
        layers: Modules of the model, or their names. By default they are found for you.
        baselines: The image whose activations stand for "nothing": ``"zero"`` after normalisation
            (the default), ``"black"``, ``"mean"``, ``"blur"``, a number or a tensor.
        evidence: Whether to find patches that are enough for the class, and patches without which
            it is lost. The map leads the search, and forward passes of the model check each set.
        backups: Whether to find the patches that matter only once others are absent, likewise.
        max_evaluations: The most that these searches may bring ``n_evaluations`` to.
        **options: ``n_samples``, ``seed``, ``show_progress`` and ``perturbations_per_eval``, as
            :meth:`ClassMap.attribute` takes them.

    Returns:
        An explanation with ``rule="class"`` and values of shape (1, patches), ready for
        :func:`~captum_api.visualization.plot_image`.
    """
    progress = "Class map" if options.get("show_progress") else None
    search = Settings(
        evidence=evidence, backups=backups, max_evaluations=max_evaluations, progress=progress
    )
    prepared = prepare_image(
        model,
        image,
        preprocess,
        class_names=class_names,
        target=target,
        against=against,
        score=score,
        grid=grid,
        superpixels=superpixels,
        feature_mask=feature_mask,
        baselines=baselines,
        outputs=outputs,
        additional_forward_args=additional_forward_args,
    )
    arguments = {**prepared.arguments, "additional_forward_args": additional_forward_args}
    explanation = ClassMap(prepared.forward, layers).explain(**arguments, **options)
    batch = options.get("perturbations_per_eval")
    game = ModelGame(prepared.forward, **arguments, perturbations_per_eval=batch)
    explanation = with_findings(game, explanation, search)
    return prepared.described(replace(explanation, feature_names=prepared.feature_names))


class ClassMap(Attribution):
    """:func:`class_map` as a Captum method on tensors, which `compare` and `check` can run.

    Example:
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
        n_samples: int = SAMPLES,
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
            n_samples: The points on each layer's path.
            perturbations_per_eval: How many points go into one call. None lets the library choose.
            show_progress: Whether to show a bar on standard error.
            seed: Fixes the points. None draws from torch's global generator.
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
        n_samples: int = SAMPLES,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
        *,
        seed: int | None = None,
    ) -> Explanation:
        """Like `attribute`, but gives the values by feature, with their errors."""
        times = _times(check_count("n_samples", n_samples), settle_seed(seed))
        # The game only checks the arguments: no coalition of the image is evaluated.
        game = ModelGame(
            self.forward_func,
            inputs,
            baselines,
            feature_mask=feature_mask,
            perturbations_per_eval=perturbations_per_eval,
        )
        images, features = _check_images(game.inputs), game.features
        baseline = torch.where(features.masks[0] < 0, images, game.baselines[0])
        trace = Trace(Model(self.forward_func, additional_forward_args), images, target)
        layers = choose_layers(trace, baseline, self.layers)
        paths = LayerPaths(trace, baseline, [layer.site for layer in layers])
        target = trace.target
        del trace  # It holds a graph of the whole model.

        slopes, total = [], n_samples * len(layers)
        with tqdm(total=total, desc="Class map", disable=not show_progress, file=sys.stderr) as bar:
            for path, layer in zip(paths.paths, layers, strict=True):
                mask = layer.cells.mask(path.end.shape)
                slopes.append(path.slopes(mask, times, perturbations_per_eval, bar.update))
        blend = _blend(layers, slopes, images.shape[2:]).to(images.device, _wide(images))

        by_element = blend[:, :, None].expand(-1, *images.shape)
        samples = features.total([by_element]) / features.sizes.clamp(min=1)
        return Explanation(
            values=samples.mean(0),
            std_error=_spacing_error(samples),
            layout=Layout(features.ids, features.masks, features.shapes, game.tuple_input),
            output=paths.output.to(samples),
            baseline_output=paths.baseline_output.to(samples),
            rule="class",
            target=target,
            run=Run(
                estimator="path",
                n_samples=n_samples,
                n_evaluations=total,
                freedom=max(n_samples // 2 - 1, 0),
            ),
        )


def _check_images(inputs: tuple[Tensor, ...]) -> Tensor:
    if len(inputs) > 1 or inputs[0].ndim != 4 or not inputs[0].is_floating_point():
        given = ", ".join(f"{tensor.dtype} of shape {tuple(tensor.shape)}" for tensor in inputs)
        raise ValueError(
            f"inputs holds {given}. Pass one float tensor of images (B, C, H, W), and anything "
            "else in additional_forward_args."
        )
    return inputs[0]


def _wide(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def _times(count: int, seed: int) -> Tensor:
    """Equally spaced points in (0, 1). Independent ones have twice the variance or more."""
    offset = torch.rand((), generator=torch.Generator().manual_seed(seed), device="cpu")
    return ((torch.arange(count, device="cpu") + offset) / count).clamp(max=1 - 1e-6)


def _blend(layers: list[Layer], slopes: list[Tensor], size: torch.Size) -> Tensor:
    """The sum of the layers' maps: (K, B, H, W).

    A layer that no path goes around carries the whole output, and counts in full. Another counts
    by its credit, as a share of the largest.
    """
    credits = torch.stack([part.mean(0).abs().sum(1).to(slopes[0].device) for part in slopes])
    weights = (credits / credits.amax(0)).nan_to_num()[..., None, None]
    maps = [
        _standardised(layer.cells.over_image(part, size)).to(weight.device)
        * (1 if layer.is_bottleneck else weight)
        for layer, part, weight in zip(layers, slopes, weights, strict=True)
    ]
    return sum(maps[1:], maps[0])


def _standardised(maps: Tensor) -> Tensor:
    """Maps (K, B, H, W), smoothed and in units of the root mean square of their mean.

    In units of its deviation, a nearly flat layer would drown the others in its constant.
    """
    maps = blurred(maps, SMOOTHING * min(maps.shape[2:]))
    mean = maps.mean(0)
    peak = mean.abs().amax((1, 2), keepdim=True)  # In this unit, no square underflows.
    scale = peak * (mean / peak).square().mean((1, 2), keepdim=True).sqrt()
    maps, mean = (torch.where(scale > 0, part / scale, 0) for part in (maps, mean))
    # What a sample adds to the mean's size is divided out, so it is no error of the map.
    return maps - ((maps * mean).mean((2, 3), keepdim=True) - 1) * mean


def _spacing_error(samples: Tensor) -> Tensor:
    """From the differences of neighbours along the path; NaN for a single sample.

    A step of height d between two points has the variance d² / 12. The points shift together,
    so the step from the last back to the first counts too. All is doubled, since a peak can hide
    between two points.
    """
    if (count := len(samples)) == 1:
        return torch.full_like(samples[0], math.nan)
    return ((samples - samples.roll(1, 0)).square().sum(0) / 6).sqrt() / count

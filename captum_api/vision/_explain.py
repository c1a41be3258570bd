"""From a photograph to an explanation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..attr import AggregatedPositiveInteractions, InteractionShapleySampling
from ..explanation import Explanation
from ._classes import ClassNames
from ._defaults import SHAPLEY_WALKS, with_defaults
from ._problem import Problem, Scores, prepare

METHODS = {"api": AggregatedPositiveInteractions, "shapley": InteractionShapleySampling}


def explain_image(
    model: nn.Module,
    image: Any,
    preprocess: Callable[..., Any],
    *,
    class_names: ClassNames | None = None,
    target: int | str | None = None,
    against: int | str | None = None,
    grid: int | tuple[int, int] = 14,
    rule: str = "api",
    superpixels: int | None = None,
    baselines: Any = None,
    shapley_samples: int = SHAPLEY_WALKS,
    **options: Any,
) -> Explanation:
    """Explain one logit of an image classifier by the patches of a photograph.

    API takes coarse walks unless ``stride``, ``pairs=True`` or an estimator other than
    ``gradient`` is given. Those walks give no Shapley values, so ``shapley`` comes from a few
    walks of its own, and ``n_evaluations`` counts both.

    Args:
        model: A classifier in evaluation mode, which returns logits or an output with
            ``.logits``. It may be a :func:`~captum_api.fast_copy`.
        image: A path, a PIL image or an (H, W, C) array, which is turned upright and into RGB;
            or a (C, H, W) tensor, which goes to ``preprocess`` as it is.
        preprocess: A torchvision transform or a Hugging Face image processor.
        class_names: One name for each class. The default is a Hugging Face model's own.
        target: The class to explain, as an index or a label. The default is the predicted one.
        against: Another class; logit(target) − logit(against) is then explained.
        grid: The rows and columns of patches, or one number for both.
        rule: ``"api"`` or ``"shapley"``.
        superpixels: About how many superpixels to use in place of the grid.
        baselines: What replaces an absent patch: ``"zero"`` after normalisation (the default),
            ``"black"``, the photograph's ``"mean"`` colour, its ``"blur"``, or anything that
            ``explain`` takes.
        shapley_samples: The Shapley walks that go with coarse walks; 0 leaves ``shapley`` None.
        **options: Passed to ``explain``: ``n_samples``, ``seed``, ``stride``, ``pairs`` and so
            on. A ``feature_mask`` replaces the grid.

    Returns:
        An explanation with the crop that the model saw, the class's name and its probability,
        ready for :func:`~captum_api.visualization.plot_image`.
    """
    if rule not in METHODS:
        raise ValueError(f"rule must be 'api' or 'shapley'; got {rule!r}.")
    if not isinstance(shapley_samples, int) or shapley_samples < 0:
        raise ValueError(f"shapley_samples must be 0 or more walks; got {shapley_samples!r}.")
    problem = prepare(
        model,
        image,
        preprocess,
        class_names=class_names,
        target=target,
        against=against,
        grid=grid,
        superpixels=superpixels,
        feature_mask=options.pop("feature_mask", None),
        baselines=baselines,
        additional_forward_args=options.get("additional_forward_args"),
    )
    return explain_problem(problem, rule, shapley_samples, **options)


def explain_problem(
    problem: Problem,
    rule: str = "api",
    shapley_samples: int = SHAPLEY_WALKS,
    gradient_model: nn.Module | None = None,
    **options: Any,
) -> Explanation:
    """``gradient_model``, a half-precision copy of the model, serves the coarse walks' slopes."""
    options = {
        "inputs": problem.inputs,
        "baselines": problem.baselines,
        "target": problem.target,
        "feature_mask": problem.feature_mask,
        "feature_names": problem.feature_names,
        **with_defaults(options, problem.n_features, rule),
    }
    forward: nn.Module = problem.forward
    # Single steps give Shapley values as forward differences, which need full precision.
    if gradient_model is not None and options.get("stride", 1) > 1:
        forward = _MixedPrecision(problem, gradient_model)
    explanation = METHODS[rule](forward).explain(**options)
    if explanation.shapley is None and shapley_samples:
        walks: dict[str, Any] = {
            "estimator": "difference",
            "n_samples": shapley_samples,
            "stride": 1,
        }
        options |= {**walks, "tolerance": None}
        shapley = InteractionShapleySampling(problem.forward).explain(**options)
        n_evaluations = explanation.n_evaluations + shapley.n_evaluations
        explanation = replace(explanation, shapley=shapley.values, n_evaluations=n_evaluations)
    return replace(
        explanation,
        target_name=problem.target_name,
        probability=problem.probability,
        image=problem.image,
    )


class _MixedPrecision(nn.Module):
    """Half precision for gradients, and full precision for every value that is subtracted."""

    def __init__(self, problem: Problem, half: nn.Module) -> None:
        super().__init__()
        self.full_scores, self.half_scores = problem.forward, Scores(half, problem.against)
        baselines = 0 if problem.baselines is None else problem.baselines
        self.baseline = torch.zeros_like(problem.inputs) + baselines

    def forward(self, images: Tensor) -> Tensor:
        # The pass that gives the baseline's slopes also gives the value that `solo` starts from.
        is_slope = images.requires_grad and not torch.equal(images, self.baseline)
        return (self.half_scores if is_slope else self.full_scores)(images)

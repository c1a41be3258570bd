"""From a photograph to an explanation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .._task import ClassNames, Scores, task_settings
from ..estimators import Preferences, Ranks, Settings, estimate
from ..explanation import Explanation
from ..game import ModelGame
from ._prepared import PreparedImage, prepare_image
from ._score import Score, Scored

# The forward passes for an API map, and for one with pairs.
EVALUATIONS, EVALUATIONS_FOR_PAIRS = 1700, 4096
_FOR_THE_GAME = ("additional_forward_args", "background", "perturbations_per_eval")


def explain_image(
    model: nn.Module,
    image: Any,
    preprocess: Callable[..., Any],
    *,
    class_names: ClassNames | None = None,
    target: int | str | None = None,
    against: int | str | None = None,
    score: Score | None = None,
    grid: int | tuple[int, int] = 14,
    rule: str = "api",
    superpixels: int | None = None,
    baselines: Any = None,
    shapley_samples: int = 2,
    outputs: str = "auto",
    gradient_model: nn.Module | None = None,
    **options: Any,
) -> Explanation:
    """Explain one logit of an image classifier by the patches of a photograph.

    API takes about 1,700 forward passes, and more for a fine grid, unless ``n_samples`` or
    ``tolerance`` is given. ``estimator="gradient"`` takes the paper's walks in coarse steps, and
    ``"steady_gradient"`` estimates what those steps hide. Coarse walks give no Shapley values, so
    ``shapley`` then comes from a few walks of its own.

    Args:
        model: A classifier in evaluation mode, which returns logits or an output with
            ``.logits``. It may be a :func:`~captum_api.fast_copy`.
        image: A path or a PIL image, which is turned upright and into RGB; an (H, W, C) array,
            which keeps its channels if the model takes them; or a (C, H, W) tensor, which goes to
            ``preprocess`` as it is.
        preprocess: A torchvision transform or a Hugging Face image processor.
        class_names: One name for each class, or two for a lone logit. The default is a Hugging
            Face model's own.
        target: The class to explain, as an index or a label. The default is the predicted one.
        against: Another class; logit(target) − logit(against) is then explained.
        score: For a model that is no classifier, in place of ``target`` and ``against``: a function
            from whatever it returns to one number for each image. ``class_names`` may name it.
        grid: The rows and columns of patches, or one number for both.
        rule: ``"api"`` or ``"shapley"``.
        superpixels: About how many superpixels to use in place of the grid.
        baselines: What replaces an absent patch: ``"zero"`` after normalisation (the default),
            ``"black"``, the photograph's ``"mean"`` colour, its ``"blur"``, or anything that
            ``explain`` takes.
        shapley_samples: The Shapley walks that go with coarse walks; 0 leaves ``shapley`` None.
        outputs: What the model returns: ``"logits"``, ``"probabilities"``, or ``"scores"`` that
            have no probability, as from a regression. ``"auto"`` knows a final softmax or sigmoid
            and a Hugging Face regression. A lone output is a score unless it has two
            ``class_names``, and anything else is taken for logits.
        gradient_model: A half-precision ``fast_copy`` of the model, for the coarse walks' slopes.
        **options: Passed to ``explain``: ``n_samples``, ``seed``, ``backups`` and so on. Here
            ``direction`` is ``"auto"`` by default. A ``feature_mask`` replaces the grid.

    Returns:
        An explanation with the crop that the model saw, the class's name and its probability,
        ready for :func:`~captum_api.visualization.plot_image`.
    """
    with Ranks(options.get("process_group")).preparing():
        own = (*_FOR_THE_GAME, "feature_mask", "feature_names")
        options["shapley_samples"] = shapley_samples
        settings = task_settings(options, rule, Preferences(), own=own)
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
            feature_mask=options.get("feature_mask"),
            baselines=baselines,
            outputs=outputs,
            additional_forward_args=options.get("additional_forward_args"),
        )
        settings = replace(settings, preferences=_preferences(settings, prepared))
        forward: nn.Module = prepared.forward
        # Single steps give Shapley values as forward differences, which need full precision.
        if gradient_model is not None and (settings.stride or settings.preferences.stride) > 1:
            half = gradient_model if score is None else Scored(gradient_model, score)
            forward = _MixedPrecision(prepared, half)
        for_game = {name: options.get(name) for name in _FOR_THE_GAME}
        game = ModelGame(forward, **prepared.arguments, **for_game)
    explanation = estimate(game, settings, options.get("feature_names", prepared.feature_names))
    return prepared.described(explanation)


def _preferences(settings: Settings, prepared: PreparedImage) -> Preferences:
    slow = Preferences(fit="own", walks_with_tolerance=200)
    if not settings.needs_interactions:
        return slow
    if settings.pairs:
        return replace(slow, evaluations=EVALUATIONS_FOR_PAIRS, walks=(2, 24))
    return replace(
        slow,
        evaluations=EVALUATIONS,
        walks=(2, 24),
        fit_share=0.25,
        samples=3,
        pools=True,
        slope_walks=8,
        stride=prepared.stride,
    )


class _MixedPrecision(nn.Module):
    """Half precision for gradients, and full precision for every value that is subtracted."""

    def __init__(self, prepared: PreparedImage, half: nn.Module) -> None:
        super().__init__()
        self.full_scores = prepared.forward
        # Not as a submodule, which would count as a model in half precision.
        self.half_scores = Scores(half, prepared.forward.question).forward
        inputs, baselines = prepared.arguments["inputs"], prepared.arguments["baselines"]
        self.baseline = torch.zeros_like(inputs) + (0 if baselines is None else baselines)

    def forward(self, images: Tensor) -> Tensor:
        # The pass that gives the baseline's slopes also gives the value that `solo` starts from.
        is_slope = images.requires_grad and not torch.equal(images, self.baseline)
        return (self.half_scores if is_slope else self.full_scores)(images)

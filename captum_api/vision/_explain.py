"""From a photograph to an explanation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .._base import check_choice
from .._task import MOST_FEATURES_IN_PAIRS, ClassNames, Scores, with_best_estimator
from ..attr import BY_RULE
from ..estimators import RULES, Ranks
from ..explanation import Explanation
from ._prepared import PreparedImage, prepare_image

FEW_FEATURES, COARSE_WALKS, MAX_WALKS_WITH_TOLERANCE = 10, 8, 200
# With so few features, true API by the surrogate costs about as much as its estimate from slopes.
MOST_FOR_SURROGATE, SURROGATE_WALKS = 15, 4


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
    shapley_samples: int = 2,
    outputs: str = "auto",
    gradient_model: nn.Module | None = None,
    **options: Any,
) -> Explanation:
    """Explain one logit of an image classifier by the patches of a photograph.

    Beyond 15 features, API takes coarse walks unless ``stride``, ``pairs=True`` or an estimator
    other than ``gradient`` is given. Those walks give no Shapley values, so ``shapley`` comes from
    a few walks of its own, and ``n_evaluations`` counts both.

    Args:
        model: A classifier in evaluation mode, which returns logits or an output with
            ``.logits``. It may be a :func:`~captum_api.fast_copy`.
        image: A path, a PIL image or an (H, W, C) array, which is turned upright and into RGB;
            or a (C, H, W) tensor, which goes to ``preprocess`` as it is.
        preprocess: A torchvision transform or a Hugging Face image processor.
        class_names: One name for each class, or two for a lone logit. The default is a Hugging
            Face model's own.
        target: The class to explain, as an index or a label. The default is the predicted one.
        against: Another class; logit(target) − logit(against) is then explained.
        grid: The rows and columns of patches, or one number for both.
        rule: ``"api"`` or ``"shapley"``.
        superpixels: About how many superpixels to use in place of the grid.
        baselines: What replaces an absent patch: ``"zero"`` after normalisation (the default),
            ``"black"``, the photograph's ``"mean"`` colour, its ``"blur"``, or anything that
            ``explain`` takes.
        shapley_samples: The Shapley walks that go with coarse walks; 0 leaves ``shapley`` None.
        outputs: What the model returns: ``"logits"``, ``"probabilities"``, or ``"scores"`` that
            have no probability, as from a regression. ``"auto"`` knows a final softmax or sigmoid
            and a Hugging Face regression, and takes anything else for logits.
        gradient_model: A half-precision ``fast_copy`` of the model, for the coarse walks' slopes.
        **options: Passed to ``explain``: ``n_samples``, ``seed``, ``stride``, ``pairs`` and so
            on. A ``feature_mask`` replaces the grid.

    Returns:
        An explanation with the crop that the model saw, the class's name and its probability,
        ready for :func:`~captum_api.visualization.plot_image`.
    """
    with Ranks(options.get("process_group")).preparing():
        check_choice("rule", rule, BY_RULE)
        prepared = prepare_image(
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
            outputs=outputs,
            additional_forward_args=options.get("additional_forward_args"),
        )
    options = _with_defaults(prepared, rule, options)
    forward: nn.Module = prepared.forward
    # Single steps give Shapley values as forward differences, which need full precision.
    if gradient_model is not None and options.get("stride", 1) > 1:
        forward = _MixedPrecision(prepared, gradient_model)
    explanation = BY_RULE[rule](forward).explain(
        **prepared.arguments, **options, shapley_samples=shapley_samples
    )
    return replace(explanation, image=prepared.image, **prepared.forward.question.fields)


def _with_defaults(prepared: PreparedImage, rule: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the features' names, the estimator and coarse walks where they apply."""
    defaults: dict[str, Any] = {"feature_names": prepared.feature_names}
    options, n = with_best_estimator(options), prepared.n_features
    by_slopes = RULES[rule].clips and options["estimator"] in ("best", "gradient")
    is_open = by_slopes and options["estimator"] == "best"
    if is_open and options.get("pairs"):
        if n <= MOST_FEATURES_IN_PAIRS:
            defaults["n_samples"] = 2 * min((MOST_FEATURES_IN_PAIRS // n) ** 2, 12)
        elif "max_evaluations" not in options:
            options["estimator"] = "gradient"
    elif is_open and FEW_FEATURES < n <= MOST_FOR_SURROGATE and "stride" not in options:
        defaults["n_samples"], options["estimator"] = SURROGATE_WALKS, "surrogate"
    elif by_slopes and not options.get("pairs") and n > FEW_FEATURES:
        defaults |= {"stride": prepared.stride, "n_samples": COARSE_WALKS}
    if options.get("tolerance") is not None:
        defaults["n_samples"] = MAX_WALKS_WITH_TOLERANCE
    return defaults | options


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

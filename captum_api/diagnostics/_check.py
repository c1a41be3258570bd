"""All the diagnostics in one call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from .._base import check_count
from .._study import Method, Study, as_method
from ..estimators import SLOPE_ESTIMATORS
from ..metrics import rank_correlation
from ._gradient import gradient_agreement
from ._randomization import Cascade, module_of
from ._report import Report

FEWEST_FEATURES = 4
# A score below this share of the largest cannot be told from 0 on a map.
INVISIBLE = 0.01


def check(
    method: Any,
    model: Callable[..., Any],
    inputs: Any,
    baselines: Any = None,
    target: Any = None,
    additional_forward_args: Any = None,
    feature_mask: Any = None,
    *,
    other_target: Any = None,
    stages: int = 3,
    seed: int = 0,
    show_progress: bool = False,
    **options: Any,
) -> Report:
    """Test whether a method's map is repeatable, and depends on the class and on the weights.

    The method runs `3 + stages` times: twice as it is, once for another class, and on a copy of
    the model whose layers are randomised from the top, stage by stage. If it is one of this
    library's under the `gradient` estimator, `gradient_agreement` runs as well.

    Args:
        method: A Captum class, an instance of one, a function that builds one from the model, or
            a `Method`.
        model: The model. The weights are tested only if it is a module, or a module's method.
        inputs: This and the next four are the arguments of `attribute`. With no target, each
            example's largest output is explained. Maps are compared feature by feature, so there
            must be at least four features.
        other_target: The other class; by default the one whose output is the median of the rest.
        stages: In how many even steps the layers are randomised.
        seed: Seeds the runs and the random weights. The global generators are left as they were.
        show_progress: Whether to show a bar on standard error.
        **options: Further arguments of the method's `attribute`, such as `n_samples`.

    Example:
        >>> from captum.attr import IntegratedGradients
        >>> check(IntegratedGradients, torch.nn.Linear(200, 5), torch.rand(1, 200)).verdict
        'No fault found. The map depends on the class and the weights.'
    """
    stages = check_count("stages", stages)
    method = as_method(method)
    method = Method(method.source, reduce=method.reduce, **(method.options | options))
    arguments = model, inputs, baselines, target, additional_forward_args, feature_mask
    study = Study(*arguments, method.options.get("perturbations_per_eval")).with_target()
    if (n := int(study.game.held.sum(1).min())) < FEWEST_FEATURES:
        raise ValueError(
            f"An example has {n} feature(s), too few for a rank correlation. Pass a feature_mask "
            f"with at least {FEWEST_FEATURES}."
        )
    other = _other_study(study, other_target)
    cascade = Cascade(study, method, stages) if module_of(model) is not None else None

    runs = 2 + (other is not None) + len(cascade.counts if cascade else ())
    with tqdm(desc=f"Checking {method.name}", total=runs, disable=not show_progress) as bar:
        first = study.attribute(method, seed)
        bar.update()

        def likeness(scores: Tensor) -> Tensor:
            bar.update()
            return rank_correlation(_visible(first.scores), _visible(scores), study.game.held)

        # Each run has a seed of its own, since shared sampling noise would make maps alike.
        repeat = likeness(study.attribute(method, seed + 1).scores)
        other_class = likeness(other.attribute(method, seed + 2).scores) if other else None
        random = cascade.scores(seed + 3) if cascade else ()
        randomized = {share: likeness(scores) for share, scores in random}
        gradient, ours = None, first.explanation
        if ours and ours.estimator in SLOPE_ESTIMATORS and "background" not in method.options:
            bar.total += 1
            walks = {k: v for k, v in method.options.items() if k in ("stride", "direction") and v}
            gradient = gradient_agreement(
                model, **study.arguments | walks, rule=ours.rule, seed=seed
            )
            bar.update()
    return Report(repeat, other_class, randomized, gradient)


def _visible(scores: Tensor) -> Tensor:
    """Features that do nothing tie at 0, or rounding and noise would decide most of the ranks."""
    return scores * (scores.abs() >= INVISIBLE * scores.abs().amax(1, keepdim=True))


def _other_study(study: Study, other_target: Any) -> Study | None:
    classes = study.classes()
    if other_target is not None:
        other = replace(study, target=other_target).with_target()
        others = other.classes()
        same = classes is not None and others is not None and bool((classes == others).any())
        if same or other.game.target == study.game.target:
            raise ValueError(f"other_target={other_target} is the target itself. Pass another.")
        return other
    if classes is None or study.class_scores is None:
        return None
    outputs = study.class_scores[1].cpu()
    without_target = outputs.scatter(1, classes[:, None] % outputs.shape[1], torch.nan)
    return replace(study, target=without_target.nanmedian(1).indices)

"""The comparison: its methods and controls, and the scores that each gives the features."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from captum.attr import IntegratedGradients, KernelShap, ShapleyValueSampling
from torch import Tensor
from tqdm import tqdm

from .._study import Attributed, Method, Study, as_method
from ..attr import AggregatedPositiveInteractions, InteractionShapleySampling
from ..estimators import Settings, eligible
from ..metrics import feature_scores
from ..visualization import notes_on
from ._judge import Judge
from ._result import Comparison

MAX_FEATURES = 5_000
API, SHAPLEY, APPROXIMATE = "API", "Shapley", "Approx. SV"
INTEGRATED, KERNEL, SAMPLING = "IntegratedGradients", "KernelShap", "ShapleyValueSampling"
METHODS = (API, SHAPLEY, APPROXIMATE, INTEGRATED, KERNEL, SAMPLING)
RANDOM, CENTRE = "Random", "Centre"


def compare(
    forward_func: Callable[..., Any],
    inputs: Any,
    baselines: Any = None,
    target: Any = None,
    additional_forward_args: Any = None,
    feature_mask: Any = None,
    *,
    methods: Iterable[Any] | Mapping[str, Any] = METHODS,
    n_samples: int = 8,
    estimator: str = "auto",
    stride: int = 1,
    direction: str = "up",
    logits: bool | None = None,
    seed: int = 0,
    perturbations_per_eval: int | None = None,
    show_progress: bool = False,
) -> Comparison:
    """Run several attribution methods on the same features and baseline, and score each.

    A random map and, for images, the closeness to the centre are added as controls: a method that
    does not beat them tells nothing about the model. The first six arguments are those of
    `attribute`. With no target, each example's largest output is explained. There may be at most
    5,000 features.

    Args:
        methods: Names from `METHODS`, Captum classes or instances, and `Method` objects; or a dict
            from label to any of these. `[*METHODS, Saliency]` adds one to the usual six. A named
            method that cannot run, for want of a gradient, is left out with a note.
        n_samples: The walks of each permutation method, and API's samples under `flips`.
            KernelShap gets as many evaluations as the walks have steps.
        estimator: API's estimator. The default uses forward passes only.
        stride: API's stride; above 1 it asks for `gradient`. The others take one feature at a step.
        direction: API's side: "up", "down" or "auto".
        logits: Whether the outputs are a classifier's logits. If so, the areas are of the class's
            probability, and the features to match are counted. By default they are taken to be if
            there are two or more and they are not probabilities.
        seed: Seeds every method. The global generators are left as they were.
        perturbations_per_eval: Coalitions stacked in one call of the model.
        show_progress: Whether to show a bar on standard error.

    Example:
        >>> weights = torch.arange(10.0)
        >>> result = compare(lambda x: x @ weights, torch.ones(1, 10), methods=["API", "Shapley"])
        >>> float(result.table.loc["API", "insertion"])
        24.0
    """
    named = name_methods(methods)
    options: dict[str, Any] = {"n_samples": n_samples, "estimator": estimator, "stride": stride}
    options["direction"] = direction
    eligible(Settings(seed=seed, **options))  # Refuses bad options before any method runs.
    arguments = forward_func, inputs, baselines, target, additional_forward_args, feature_mask
    study = Study(*arguments, perturbations_per_eval)
    if study.game.n_features > MAX_FEATURES:
        raise ValueError(
            f"There are {study.game.n_features:,} features, and a comparison takes at most "
            f"{MAX_FEATURES:,}. Group them with `feature_mask`; for an image, `masks.patch_mask`."
        )
    study = study.with_target()
    judge = Judge(study, logits, seed)
    share = API in named.values() and (estimator, stride) == ("gradient", 1)
    entrants = Entrants(study, seed, share, options)
    obstacles = {label: entrants.obstacle(method) for label, method in named.items()}
    notes = [f"{label} is left out: {why}." for label, why in obstacles.items() if why]
    controls = entrants.controls(judge.total())
    labels = [label for label in named if not obstacles[label]] + list(controls)

    measured, explanations = {}, {}
    with tqdm(labels, "Comparing", unit="method", disable=not show_progress) as bar:
        for label in bar:
            bar.set_postfix_str(label)
            try:
                run = controls.get(label) or entrants.run(named[label])
            except ValueError as error:
                raise ValueError(f"{label}: {error}") from error
            measured[label] = judge.measure(run)
            if run.explanation is not None:
                explanations[label] = run.explanation
                notes += [f"{label}: {note}" for note in notes_on(run.explanation)]
    if len(entrants.shared) > 1:
        notes.append(f"{', '.join(entrants.shared)} come from one run, whose cost each row shows.")
    return Comparison(study, measured, notes, explanations)


def name_methods(methods: Iterable[Any] | Mapping[str, Any]) -> dict[str, str | Method]:
    """Each row's label, with the name of a built-in method or the user's own."""
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        methods = [methods]
    given = methods.values() if isinstance(methods, Mapping) else methods
    checked = [method if isinstance(method, str) else as_method(method) for method in given]
    names = [method if isinstance(method, str) else method.name for method in checked]
    labels = list(methods) if isinstance(methods, Mapping) else names
    for method, label in zip(checked, labels, strict=True):
        if isinstance(method, str) and method not in METHODS:
            raise ValueError(
                f"Unknown method {method!r}. Pass one of {', '.join(METHODS)}, or a Captum class."
            )
        if [*labels, RANDOM, CENTRE].count(label) > 1:
            raise ValueError(
                f"Two rows would be called {label!r}. Pass `methods` as a dict with your labels."
            )
    return dict(zip(labels, checked, strict=True))


class Entrants:
    """Runs the methods. With `share`, API, Shapley and Approx. SV come from one run of slopes."""

    def __init__(self, study: Study, seed: int, share: bool, options: dict[str, Any]) -> None:
        self.study, self.seed, self.share, self.options = study, seed, share, options
        self.shared: list[str] = []

    def obstacle(self, method: str | Method) -> str | None:
        """Why a built-in method cannot run on this study."""
        if method in (APPROXIMATE, INTEGRATED):
            return self.study.game.slope_obstacle
        if method == KERNEL and self.study.game.n_features < 2:
            return "it needs two features or more"
        return None

    def run(self, method: str | Method) -> Attributed:
        if self.share and method in (API, SHAPLEY, APPROXIMATE):
            self.shared.append(str(method))
            found: Any = self._api.explanation
            unclipped = found.solo + found.positive + found.negative
            scores = {API: found.values, SHAPLEY: found.shapley, APPROXIMATE: unclipped}[method]
            scores = scores.cpu().double().view_as(self._api.scores)
            return replace(self._api, scores=scores, explanation=found if method == API else None)
        method = self._built_in(method) if isinstance(method, str) else method
        return self.study.attribute(method, self.seed)

    def controls(self, total: Tensor) -> dict[str, Attributed]:
        """Maps that never saw the model, scaled to add up to the size of `total`, (B,)."""
        game, generator = self.study.game, torch.Generator().manual_seed(self.seed)
        maps = {RANDOM: torch.rand(game.held.shape, generator=generator, dtype=torch.float64)}
        if self.study.is_image:
            (x,) = game.inputs
            rows, columns = (torch.arange(k, device=x.device) - (k - 1) / 2 for k in x.shape[-2:])
            distance = torch.hypot(rows[:, None], columns)
            closeness = (distance.max() + 1 - distance).expand_as(x)
            # Rounded, mirrored patches tie whatever the order of their sums.
            maps[CENTRE] = feature_scores(game, closeness, "mean").round(decimals=6)
        size = torch.where(total == 0, 1, total.abs())[:, None]
        return {
            name: Attributed(size * torch.nn.functional.normalize(scores * game.held, p=1, dim=1))
            for name, scores in maps.items()
        }

    def _built_in(self, name: str) -> Method:
        if name == KERNEL:
            import sklearn.linear_model  # noqa: F401  Captum would import it on our clock.
        walks, game = self.options["n_samples"], self.study.game
        # Captum's methods get the batch sizes that ours found to be fast and safe.
        n, (stacked, with_gradient) = game.n_features, game.checked_batch_sizes
        rows = with_gradient * self.study.batch_size
        return {
            API: Method(AggregatedPositiveInteractions, **self.options),
            SHAPLEY: Method(InteractionShapleySampling, n_samples=walks),
            APPROXIMATE: Method(InteractionShapleySampling, n_samples=walks, estimator="gradient"),
            INTEGRATED: Method(IntegratedGradients, internal_batch_size=rows),
            KERNEL: Method(KernelShap, n_samples=walks * n + 2, perturbations_per_eval=stacked),
            SAMPLING: Method(
                ShapleyValueSampling, n_samples=walks, perturbations_per_eval=min(stacked, n)
            ),
        }[name]

    @cached_property
    def _api(self) -> Attributed:
        return self.study.attribute(self._built_in(API), self.seed)

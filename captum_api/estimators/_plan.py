"""Which estimator runs, and what it will cost."""

import math
import warnings
from dataclasses import dataclass

from ..game import Game, ModelGame
from ._settings import Settings
from ._surrogate import LEAST_WALKS, MOST_FEATURES

# `auto` takes the gradient only where forward differences would be slow.
_FEW_FEATURES, _SMALL_EXAMPLE = 10, 256


@dataclass(frozen=True)
class Plan:
    """An estimator with its cost: `once` coalitions that all walks share, and `per_walk` more."""

    estimator: str
    once: int
    per_walk: int
    reuses: bool = True

    def evaluations(self, walks: int) -> int:
        return self.once * (1 if self.reuses else walks) + self.per_walk * walks


def make_plan(game: Game, settings: Settings) -> Plan:
    n = game.n_features
    candidates = _candidates(game, settings)
    # Before the first call of the model, so that a hopeless request is refused at once.
    plans = [_cost(estimator, n, settings, noisy=False) for estimator in candidates]
    _check_budget(min(plans, key=lambda plan: plan.evaluations(settings.n_samples)), n, settings)

    noisy = isinstance(game, ModelGame) and game.behaviour.noisy
    if len(candidates) == 1:
        estimator = candidates[0]
    elif "gradient" in candidates and _has_useful_gradient(game):
        estimator = "gradient"
    else:
        walking = _cost("difference", n, settings, noisy).evaluations(settings.n_samples)
        estimator = "exact" if 2**n <= walking and not noisy else "difference"
    plan = _cost(estimator, n, settings, noisy)
    _check_budget(plan, n, settings)
    _check_fit(estimator, game, settings)
    return plan


def _candidates(game: Game, settings: Settings) -> list[str]:
    if settings.stride > 1:
        return ["gradient"]
    if settings.estimator == "surrogate":
        return [_surrogate_or_exact(game, settings)]
    if settings.estimator != "auto":
        return [settings.estimator]
    is_large = (
        isinstance(game, ModelGame)
        and game.n_features > _FEW_FEATURES
        and sum(tensor[0].numel() for tensor in game.inputs) > _SMALL_EXAMPLE
    )
    return ["exact", "difference"] + ["gradient"] * (is_large and settings.rule == "api")


def _surrogate_or_exact(game: Game, settings: Settings) -> str:
    n = game.n_features
    if 2**n <= 2 + settings.n_samples * (n - 1):
        return "exact"
    if n > MOST_FEATURES or settings.n_samples < LEAST_WALKS:
        raise ValueError(
            f"The surrogate estimator takes up to {MOST_FEATURES} features and n_samples of at "
            f"least {LEAST_WALKS}, not {n:,} and {settings.n_samples}. Pass estimator='difference'."
        )
    if isinstance(game, ModelGame) and not game.features.sizes.all():
        raise ValueError(
            "The surrogate estimator needs every id of feature_mask in every example. Pass "
            "estimator='difference', or explain the examples one by one."
        )
    return "surrogate"


def _has_useful_gradient(game: Game) -> bool:
    return isinstance(game, ModelGame) and game.gradient_support.informative


def _cost(estimator: str, n: int, settings: Settings, noisy: bool) -> Plan:
    if estimator == "exact":
        return Plan(estimator, 2**n, 0)
    if estimator == "gradient":
        return Plan(estimator, n + 2, math.ceil(n / settings.stride) - 1, not noisy)
    if settings.needs_interactions:
        return Plan(estimator, n + 2, max(n * (n - 1) // 2 - 1, 0), not noisy)
    return Plan(estimator, 2, n - 1, not noisy)


def _check_budget(plan: Plan, n: int, settings: Settings) -> None:
    count = plan.evaluations(settings.n_samples)
    if count <= settings.max_evaluations:
        return
    remedies = ["group the elements with a feature_mask, such as masks.patch_mask(inputs)"]
    if plan.estimator == "exact":
        remedies.append("sample with estimator='difference'")
    else:
        remedies.append("lower n_samples")
    if plan.estimator == "gradient":
        remedies.append("raise stride")
    elif settings.needs_interactions:
        remedies.append("use estimator='gradient' on a differentiable model")
    written = f"{count:,}" if count < 10**18 else f"about 10^{math.log10(count):.0f}"
    raise ValueError(
        f"The {plan.estimator} estimator needs {written} evaluations for {n:,} features, and "
        f"max_evaluations is {settings.max_evaluations:,}. You can {'; '.join(remedies)}; or "
        "raise max_evaluations."
    )


def _check_fit(estimator: str, game: Game, settings: Settings) -> None:
    if not isinstance(game, ModelGame):
        if estimator == "gradient":
            raise ValueError(
                "This game has no gradient. Pass estimator='exact' or 'difference', and stride=1."
            )
    elif estimator == "gradient":
        game.require_gradient()
    elif settings.rule == "api" and game.half_precision:
        warnings.warn(
            f"The model runs in float16 or bfloat16, and under the {estimator} estimator API turns "
            "rounding into credit. Use float32, or estimator='gradient'.",
            stacklevel=2,
        )
    if settings.stride >= game.n_features > 1:
        warnings.warn(
            f"With stride={settings.stride} all {game.n_features} features join at once, so no "
            "interaction is seen and the values are the solo contributions. Lower stride.",
            stacklevel=2,
        )

"""The table of estimators, and the way from a game to its explanation."""

import math
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from .._base import check_choice
from ..explanation import Explanation
from ..game import Game
from ._estimator import Estimator
from ._exact import Exact
from ._settings import Settings
from .fitted import Posterior, Surrogate
from .runtime import CachedGame, Ranks
from .search import check_evidence, find_evidence
from .walks import Difference, Gradient

# Of two that cost the same, `auto` takes the earlier.
_TABLE: tuple[type[Estimator], ...] = (Exact, Difference, Gradient, Posterior, Surrogate)
ESTIMATORS = {kind.name: kind for kind in _TABLE}
_CHOICES = ("auto", "best")


def estimate(
    game: Game, settings: Settings, feature_names: Iterable[str] | None = None
) -> Explanation:
    ranks = Ranks(settings.process_group)
    with ranks.preparing():
        names = None if feature_names is None else _check_names(feature_names, game.n_features)
        estimator = choose(game, settings)
        check_evidence(game, settings)
    seed = ranks.agree(game, settings)
    fields = _run(estimator, ranks, seed)
    if ranks.must_start_again(game):
        fields = _run(choose(game, settings), ranks, seed)
    return Explanation(**fields, **game.describe_inputs(), feature_names=names, rule=settings.rule)


def _run(estimator: Estimator, ranks: Ranks, seed: int) -> dict[str, Any]:
    """The values, then Shapley values if those lack them, then evidence, all from one cache."""
    game, settings = estimator.game, estimator.settings
    planned = estimator.evaluations(settings.n_samples, noisy=game.noisy)
    fields: dict[str, Any] = {}
    with closing(CachedGame(game, ranks, settings.progress, planned)) as cached:
        parts, fields["n_samples"] = estimator.run(cached, torch.Generator().manual_seed(seed))
        if "shapley" not in parts and (walks := settings.shapley_samples):
            plain = replace(settings, stride=1, tolerance=None, n_samples=walks)
            second = choose(game, replace(plain, rule="shapley", estimator="best"))
            cached.expect(planned + second.evaluations(walks, noisy=game.noisy))
            own, _ = second.run(cached, torch.Generator().manual_seed(seed))
            parts |= {"shapley": own["values"], "shapley_error": own["std_error"]}
        if settings.evidence:
            fields["evidence"] = find_evidence(game, cached, parts, settings)
    for name, part in parts.items():
        moved = part.movedim(-1, 0).reshape(*game.shape, *part.shape[:-1])
        dtype = game.result_dtype if part.ndim > 1 else game.output_dtype
        fields[name] = moved.to(dtype, copy=True, memory_format=torch.contiguous_format)
    return fields | {"estimator": estimator.name, "n_evaluations": cached.evaluations}


def _check_names(given: Iterable[str], n_features: int) -> list[str]:
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != n_features:
        raise ValueError(
            f"feature_names has {len(names)} name(s) for {n_features} feature(s). Pass one for "
            "each distinct id of the mask, in ascending order of the ids."
        )
    return names


def eligible(settings: Settings) -> list[type[Estimator]]:
    """The estimators that can follow the options. It refuses a named one that cannot."""
    check_choice("estimator", settings.estimator, (*_CHOICES, *ESTIMATORS))
    if settings.estimator in _CHOICES:
        return [kind for kind in ESTIMATORS.values() if not kind.refusal(settings)]
    if refusal := ESTIMATORS[settings.estimator].refusal(settings):
        raise ValueError(refusal)
    return [ESTIMATORS[settings.estimator]]


def choose(game: Game, settings: Settings) -> Estimator:
    walks, candidates = settings.n_samples, [kind(game, settings) for kind in eligible(settings)]
    if settings.estimator in _CHOICES:
        candidates = [estimator for estimator in candidates if estimator.volunteers()]
    else:
        candidates = [estimator.when_named() for estimator in candidates]
    # Before the first call of the model, so that a hopeless request is refused at once.
    _check_budget(min(candidates, key=lambda e: e.evaluations(walks, noisy=False)), noisy=False)
    if len(candidates) > 1:
        candidates = [estimator for estimator in candidates if estimator.suits()]
    chosen = min(
        candidates, key=lambda e: (not e.first_choice, e.evaluations(walks, noisy=game.noisy))
    )
    if settings.estimator == "best" and isinstance(chosen, Difference):
        offers = (kind(game, settings).in_place_of_walks() for kind in eligible(settings))
        chosen = next(filter(None, offers), chosen)
    _check_budget(chosen, noisy=game.noisy)
    chosen.check()
    return chosen


def _check_budget(estimator: Estimator, *, noisy: bool) -> None:
    settings = estimator.settings
    count = estimator.evaluations(settings.n_samples, noisy=noisy)
    if count > settings.max_evaluations:
        written = f"{count:,}" if count < 10**18 else f"about 10^{math.log10(count):.0f}"
        raise ValueError(
            f"The {estimator.name} estimator needs {written} evaluations for "
            f"{estimator.game.n_features:,} features, and max_evaluations is "
            f"{settings.max_evaluations:,}. You can group the elements with a feature_mask, such "
            f"as masks.patch_mask(inputs); {'; '.join(estimator.savings())}; or raise "
            "max_evaluations."
        )

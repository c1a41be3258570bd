"""The way from a game to its explanation, as the plan has it."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from ..explanation import Explanation, Run
from ..game import Game
from ._estimator import Estimate, Estimator, Unfit
from ._plan import Plan, Step, make_plan
from ._settings import Settings
from .runtime import CachedGame, Ranks
from .search import FollowUp, Screen, add_findings, estimate_by_slopes, estimate_screened

_RANDOM = "The model is random, and these values are those of its mean output."


def estimate(
    game: Game,
    settings: Settings,
    feature_names: Iterable[str] | None = None,
    plan: Plan | None = None,
    follow_up: FollowUp | None = None,
) -> Explanation:
    """A task that explains its examples part by part passes the plan that it made for all."""
    ranks = Ranks(settings.process_group)
    with ranks.preparing():
        names = None if feature_names is None else _check_names(feature_names, game.n_features)
        first = plan or make_plan(game, settings)
    seed = ranks.agree(game, settings)

    def explain(plan: Plan) -> Explanation:
        """The screen, the values and the searches, through one cache."""
        planned = plan.checks if plan.screen else plan.evaluations
        with closing(CachedGame(game, ranks, settings.progress, planned)) as cached:

            def of_the_kept(few: Game, rest: Settings) -> Explanation:
                own = make_plan(few, rest)
                cached.expect_more(own.evaluations)
                return _run(few, CachedGame(few, Ranks(None), None, 0), rest, own, seed)

            if plan.screen is None:
                found = _run(game, cached, settings, plan, seed)
            elif plan.by_slopes:
                found = estimate_by_slopes(game, cached, settings, plan.screen, seed, of_the_kept)
            else:
                budget = settings.max_evaluations - plan.evaluations + plan.checks
                screen = Screen(cached, plan.places, plan.screen, budget, seed)
                found = estimate_screened(game, cached, settings, screen, of_the_kept)
            return add_findings(game, cached, found, settings, follow_up)

    found = explain(first)
    if ranks.must_start_again(game):
        found = explain(plan or make_plan(game, settings))
    return found if names is None else replace(found, feature_names=names)


def _run(game: Game, cached: CachedGame, settings: Settings, plan: Plan, seed: int) -> Explanation:
    """The values, and then Shapley values if those lack them."""

    def take(step: Step) -> tuple[Estimator, Estimate]:
        estimator = step.kind(game, step.settings)
        return estimator, estimator.run(cached, torch.Generator().manual_seed(seed))

    try:
        (estimator, found), note = take(plan.values), plan.note
    except Unfit as unfit:
        if (step := plan.fallback) is None:
            raise
        cached.expect_more(step.evaluations)
        (estimator, found), note = take(step), f"Walks ran in place of a fit, since {unfit}."
    parts = dict(found.parts)
    if plan.shapley is not None:
        added = take(plan.shapley)[1].parts
        parts |= {"shapley": added["values"], "shapley_error": added["std_error"]}
    fields: dict[str, Any] = {}
    sides = game.sides(settings.direction, parts["baseline_output"], parts["output"])
    for name, part in parts.items():
        moved = part.movedim(-1, 0).reshape(*game.shape, *part.shape[:-1])
        dtype = game.result_dtype if part.ndim > 1 else game.output_dtype
        fields[name] = moved.to(dtype, copy=True, memory_format=torch.contiguous_format)
    run = Run(
        estimator=estimator.name,
        n_samples=found.walks,
        n_evaluations=cached.evaluations,
        freedom=found.freedom,
        note=found.note or note or (_RANDOM if game.noisy else None),
    )
    fields["direction"] = sides.view(game.shape)
    return Explanation(**fields, **game.describe_inputs(), rule=settings.rule, run=run)


def _check_names(given: Iterable[str], n_features: int) -> list[str]:
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != n_features:
        raise ValueError(
            f"feature_names has {len(names)} name(s) for {n_features} feature(s). Pass one for "
            "each distinct id of the mask, in ascending order of the ids."
        )
    return names

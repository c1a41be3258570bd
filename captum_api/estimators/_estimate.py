"""From a game to its explanation."""

from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from ..explanation import Explanation
from ..game import Game, ModelGame
from ._exact import solve_exactly
from ._meter import Meter
from ._plan import make_plan
from ._sampling import sample_walks
from ._settings import Settings
from ._team import Team


def estimate(game: Game, settings: Settings, feature_names: list[str] | None = None) -> Explanation:
    plan = make_plan(game, settings)
    team = Team(settings.process_group)
    generator = torch.Generator().manual_seed(team.agree(game, settings))
    planned = plan.evaluations(settings.n_samples)
    with closing(Meter(game, team, settings.progress, planned)) as meter:
        if plan.estimator == "exact":
            parts, walks = solve_exactly(meter, settings), 0
        else:
            parts, walks = sample_walks(meter, plan, settings, generator, game.shape[0])
        meter.expect(meter.evaluations)

    shape = game.shape

    def by_game(part: Tensor) -> Tensor:
        moved = part.movedim(-1, 0).reshape(*shape, *part.shape[:-1])
        return moved.to(meter.result_dtype, copy=True, memory_format=torch.contiguous_format)

    fields: dict[str, Any] = {
        name: by_game(part) for name, part in vars(parts).items() if part is not None
    }
    return Explanation(
        **fields,
        **_describe_inputs(game),
        feature_names=feature_names,
        rule=settings.rule,
        estimator=plan.estimator,
        n_samples=walks,
        n_evaluations=meter.evaluations,
    )


def _describe_inputs(game: Game) -> dict[str, Any]:
    if isinstance(game, ModelGame):
        return {
            "feature_ids": game.features.ids,
            "feature_mask": game.features.masks,
            "input_shapes": game.features.shapes,
            "tuple_input": game.tuple_input,
            "target": game.target,
        }
    ids = torch.arange(game.n_features, device=game.device)
    shape = (game.shape[0], game.n_features)
    return {"feature_ids": ids, "feature_mask": (ids[None],), "input_shapes": (shape,)}

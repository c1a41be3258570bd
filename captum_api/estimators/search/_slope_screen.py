"""A screen for a game of many small features, in which one backward pass gives all their slopes.

Slopes only choose who gets a value of its own. The others play on as one, so that the values are
close to those of the whole game, and what the others are worth together is measured too.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ...explanation import Explanation, students_t
from ...game import Game, Subgame
from .._settings import RULES, Settings
from ..runtime import CachedGame
from ._inquiry import values_of
from ._screened import Remembered, after_screen, widened

# Slopes are read with all features, with none, and without each of so many random parts of them.
_PARTS = 4


def slope_screen_evaluations(n: int) -> int:
    """Each feature left out, and alone where the rule or a lack of slopes calls for it."""
    return 2 + 2 * n + 2 + _PARTS


def estimate_by_slopes(
    game: Game,
    cached: CachedGame,
    settings: Settings,
    places: int,
    seed: int,
    explain: Callable[[Game, Settings], Explanation],
) -> Explanation:
    """`explain` on the features that showed the largest effects, and on the rest as one."""
    n, (empty, full) = cached.n, cached.ends()
    singles = [1 << i for i in range(n)]
    effects = [full - values_of(cached, [2**n - 1 ^ one for one in singles]).to(full)]
    solo = cached.zeros(n)
    if settings.needs_interactions or game.slope_obstacle:
        effects.append(solo := values_of(cached, singles).to(full) - empty)
    if not game.slope_obstacle:
        effects += cached.slopes(_coalitions(n, seed).to(cached.device))[1]
    largest = torch.stack(effects).abs().amax(0)
    ranges = largest.amax(0).maximum((full - empty).abs()).clamp(min=torch.finfo(full.dtype).tiny)
    order = (largest / ranges).amax(1).argsort(descending=True, stable=True)
    kept, rest = order[:places].sort().values, order[places:].sort().values

    few = Subgame(Remembered(game, cached), kept, rest_plays=True)
    inner = explain(few, after_screen(settings, cached.evaluations))

    def by_game(part: Tensor) -> Tensor:
        return part.T.reshape(*game.shape, n).to(inner.values)

    fields = widened(inner, kept, by_game(solo))
    together = (inner.values if inner.shapley is None else inner.shapley)[..., -1]
    # A Shapley value is a mean of a feature's effects, and any one of the rest may own what they
    # are worth beyond those that were seen. Nothing that was seen bounds its API.
    unseen = together.flatten() - torch.stack(effects).mean(0)[rest].sum(0)
    spread = torch.nan if RULES[settings.rule].clips else students_t(inner.run.freedom)
    fields["std_error"][..., rest] = by_game(largest.maximum(unseen.abs()) / spread)[..., rest]
    share = float((together.flatten().abs() / ranges).max())
    note = (
        f"Forward passes measured {places} of {n} features. The other {len(rest)} were screened "
        f"out, and played as one, worth {share:.0%} of the change. Raise screen to measure more."
    )
    run = replace(
        inner.run,
        screened_out=rest.tolist(),
        screen_loss=min(max(share, float((largest[rest] / ranges).max())), 1.0),
        n_evaluations=cached.evaluations,
        note=" ".join(filter(None, [inner.run.note, note])),
    )
    return replace(inner, **fields, **game.describe_inputs(), unexplained=together.clone(), run=run)


def _coalitions(n: int, seed: int) -> Tensor:
    """A backup shows where its cover is absent, and a link of a chain where the rest is present."""
    generator = torch.Generator().manual_seed(seed)
    parts = torch.randperm(n, generator=generator, device="cpu") % _PARTS
    return torch.stack([parts < 0, parts >= 0, *(parts != part for part in range(_PARTS))])

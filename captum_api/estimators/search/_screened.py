"""An estimate that spends its walks on the features that pass a screen."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import torch
from torch import Tensor

from ...explanation import Explanation
from ...game import Game, Subgame
from .._settings import RULES, Settings
from ..runtime import CachedGame, Ranks
from ._evidence import with_evidence
from ._screen import Screen, most_evaluations


def estimate_screened(
    game: Game, settings: Settings, keep: int, explain: Callable[[Game, Settings], Explanation]
) -> Explanation:
    """`explain` on at most `keep` features. The others are absent from every walk."""
    n, ranks = game.n_features, Ranks(settings.process_group)
    description = settings.progress and "Screening"
    with closing(CachedGame(game, ranks, description, most_evaluations(n))) as cached:
        screen = Screen(cached, keep)
        kept = screen.run()
    left = settings.max_evaluations - cached.evaluations
    few = Subgame(game, kept, cached.ends())
    inner = explain(few, replace(settings, max_evaluations=left, evidence=None))
    solo = screen.solo.T.reshape(*game.shape, n).to(inner.values)
    full = screen.full.view(game.shape).to(inner.output)
    widened = replace(
        inner,
        **_widen(inner, kept, solo),
        **game.describe_inputs(),
        output=full,
        unexplained=full - inner.output,
        run=replace(
            inner.run,
            screened_out=sorted(set(range(n)) - set(kept.tolist())),
            n_evaluations=cached.evaluations + inner.n_evaluations,
        ),
    )
    return with_evidence(game, widened, settings)


def _widen(inner: Explanation, kept: Tensor, solo: Tensor) -> dict:
    """The parts on all features. Of one that was screened out, only `solo` is known."""
    zeros = torch.zeros_like(solo)
    # Without its positive interactions, a feature's API is its solo contribution.
    others = {"solo": solo, "values": solo if RULES[inner.rule].clips else zeros}
    fields = {}
    for name in ("values", "std_error", "solo", "positive", "negative", "shapley"):
        if (part := getattr(inner, name)) is not None:
            fields[name] = others.get(name, zeros).index_copy(-1, kept, part)
    for name in ("positive_pairs", "negative_pairs"):
        if (part := getattr(inner, name)) is not None:
            fields[name] = part.new_zeros(*solo.shape, solo.shape[-1])
            fields[name][..., kept[:, None], kept] = part
    return fields

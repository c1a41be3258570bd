"""An estimate that spends its walks on the features that pass a screen."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

import torch
from torch import Tensor

from ...explanation import Explanation
from ...game import Game, Subgame
from .._estimate import choose, estimate
from .._settings import RULES, Settings
from ..runtime import CachedGame, Ranks
from ._evidence import with_evidence
from ._screen import Screen, most_evaluations


def estimate_screened(
    game: Game, settings: Settings, keep: int | None, feature_names: Iterable[str]
) -> Explanation:
    """Like `estimate`, on at most `keep` features. The others are absent from every walk."""
    n = game.n_features
    if keep is None or keep >= n:
        return estimate(game, settings, feature_names)
    ranks = Ranks(settings.process_group)
    with ranks.preparing():
        _check_budget(game, settings, keep)
    ranks.agree(game, settings)
    description = settings.progress and "Screening"
    with closing(CachedGame(game, ranks, description, most_evaluations(n))) as cached:
        screen = Screen(cached, keep)
        kept = screen.run()
    left = settings.max_evaluations - cached.evaluations
    inner = estimate(Subgame(game, kept), replace(settings, max_evaluations=left, evidence=None))
    solo = screen.solo.T.reshape(*game.shape, n).to(inner.values)
    full = screen.full.view(game.shape).to(inner.output)
    widened = replace(
        inner,
        **_widen(inner, kept, solo),
        **game.describe_inputs(),
        feature_names=list(feature_names),
        output=full,
        unexplained=full - inner.output,
        screened_out=sorted(set(range(n)) - set(kept.tolist())),
        n_evaluations=cached.evaluations + inner.n_evaluations,
    )
    return with_evidence(game, widened, settings)


def _check_budget(game: Game, settings: Settings, keep: int) -> None:
    estimator = choose(Subgame(game, torch.arange(keep)), settings)
    most = most_evaluations(game.n_features)
    most += estimator.evaluations(settings.n_samples, noisy=game.noisy)
    if most > settings.max_evaluations:
        raise ValueError(
            f"Screening {game.n_features:,} features and explaining {keep} takes up to {most:,} "
            f"evaluations, and max_evaluations is {settings.max_evaluations:,}. Raise it, or pass "
            "fewer features."
        )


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

"""An estimate that spends its walks on the features that pass a screen."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ...explanation import Explanation, among_all
from ...game import Game, OnBatch, Subgame
from .._settings import RULES, Settings
from ..runtime import CachedGame
from ._screen import ALMOST_NONE, Passed, Screen


class Remembered(Game):
    """A game whose values come through a cache, which counts them and shares them among ranks."""

    def __init__(self, game: Game, cached: CachedGame) -> None:
        self._cached, self._game = cached, game
        self.n_features, self.shape, self.device = game.n_features, game.shape, game.device
        self.result_dtype, self.noisy = game.result_dtype, game.noisy

    def sides(self, direction: str, empty: Tensor, full: Tensor) -> Tensor:
        return self._game.sides(direction, empty, full)

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        return self._cached.values(len(coalitions), coalitions.__getitem__).view(-1, *self.shape)


def after_screen(settings: Settings, spent: int) -> Settings:
    """What is left for the values of the features that passed."""
    return replace(
        settings,
        max_evaluations=max(settings.max_evaluations - spent, 1),
        screen=None,
        evidence=None,
        backups=None,
        preferences=replace(settings.preferences, screen=None, checks=0),
    )


def estimate_screened(
    game: Game,
    cached: CachedGame,
    settings: Settings,
    screen: Screen,
    explain: Callable[[Game, Settings], Explanation],
) -> Explanation:
    """`explain` on the features that pass. The others are absent from every walk."""
    n, passed = game.n_features, screen.run()
    kept = torch.tensor(passed.kept, device=game.device)
    few = Subgame(Remembered(game, cached), kept, screen.ends)
    inner = explain(few, after_screen(settings, cached.evaluations))
    solo = screen.solo.T.reshape(*game.shape, n).to(inner.values)
    ends = screen.ends.view(2, *game.shape).to(inner.output.device, game.output_dtype)
    notes = [inner.run.note, passed.lost > ALMOST_NONE and _loss_note(n, passed, settings)]
    return replace(
        inner,
        **widened(inner, kept, solo),
        **game.describe_inputs(),
        output=ends[1],
        baseline_output=ends[0],
        unexplained=ends[1] - inner.output,
        run=replace(
            inner.run,
            screened_out=sorted(set(range(n)) - set(passed.kept)),
            screen_loss=passed.lost,
            n_evaluations=cached.evaluations,
            note=" ".join(note for note in notes if note) or None,
        ),
    )


def _loss_note(n: int, passed: Passed, settings: Settings) -> str:
    remedy = "Raise screen." if settings.screen else "Pass screen=None to keep all."
    return (
        f"The screen left out {n - len(passed.kept)} of {n} features, and they make up to "
        f"{passed.lost:.0%} of the output's change. {remedy}"
    )


def widened(inner: Explanation, kept: Tensor, solo: Tensor) -> dict:
    """The parts on all features. Of one that was screened out, only `solo` is known."""
    zeros, own = torch.zeros_like(solo), slice(len(kept))
    # Without its positive interactions, a feature's API is its solo contribution.
    others = {"solo": solo, "values": solo if RULES[inner.rule].clips else zeros}
    fields = {}
    for name in ("values", "std_error", "solo", "positive", "negative", "shapley", "shapley_error"):
        if (part := getattr(inner, name)) is not None:
            fields[name] = others.get(name, zeros).index_copy(-1, kept, part[..., own])
    for name in ("positive_pairs", "negative_pairs"):
        if (part := getattr(inner, name)) is not None:
            fields[name] = among_all(
                part[..., own, own], kept, solo.shape[-1], first_dim=solo.ndim - 1
            )
    return fields

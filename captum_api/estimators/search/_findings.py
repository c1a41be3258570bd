"""Adds to an estimate what forward passes can check: evidence, backups and leave-one-out."""

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from ...explanation import Explanation
from ...game import Game
from .._settings import Settings
from ..runtime import CachedGame, Ranks
from ._backups import find_backups
from ._evidence import find_evidence
from ._inquiry import Inquiry

# A task's own search, which shares the others' evaluations and their budget. It is left out
# on a noisy game, where nothing can be checked.
FollowUp = Callable[[Explanation, Inquiry], Explanation]


def add_findings(
    game: Game,
    cached: CachedGame,
    explanation: Explanation,
    settings: Settings,
    follow_up: FollowUp | None = None,
) -> Explanation:
    """Runs the searches that the settings ask for, on what is left of `max_evaluations`."""
    if not (settings.evidence or settings.checks):
        return explanation
    inquiry = Inquiry(game, cached, explanation, settings.max_evaluations)
    fields: dict[str, Any] = {}
    if settings.checks:
        lost = inquiry.leave_one_out.T.reshape(explanation.values.shape)
        fields["leave_one_out"] = lost.to(explanation.values).contiguous()
    if settings.backups:
        fields["backups"] = _nested(find_backups(inquiry, settings), game.shape)
    explanation = replace(explanation, **fields)
    if follow_up and not game.noisy:
        explanation = follow_up(explanation, inquiry)
    if settings.evidence:
        evidence = _nested(find_evidence(inquiry, settings.evidence), game.shape)
        explanation = replace(explanation, evidence=evidence)
    if inquiry.stopped:
        warnings.warn(
            f"The search stopped at max_evaluations={settings.max_evaluations:,}, and may lack "
            "what it would have found. Raise max_evaluations.",
            stacklevel=2,
        )
    return replace(explanation, run=replace(explanation.run, n_evaluations=cached.evaluations))


def with_findings(
    game: Game, explanation: Explanation, settings: Settings, *, exact: bool = False
) -> Explanation:
    """`add_findings`, for values that were not estimated on `game`.

    `exact` is for a game whose table of all coalitions costs little.
    """
    if not (settings.evidence or settings.backups):
        return explanation
    if game.noisy:
        raise ValueError(
            "The model gives different outputs for the same input, so no forward pass can check "
            "evidence or backups. Call model.eval(), or leave them out."
        )
    needed = explanation.run.n_evaluations + (2 + game.n_features) * settings.checks
    if settings.backups and not exact and needed > settings.max_evaluations:
        raise ValueError(
            f"The values and leave-one-out need {needed:,} evaluations, and max_evaluations is "
            f"{settings.max_evaluations:,}. Raise it, or leave backups out."
        )
    ranks = Ranks(settings.process_group)

    def search() -> Explanation:
        with closing(CachedGame(game, ranks, settings.progress and "Searching", 0)) as cached:
            if exact:
                cached.table()
            cached.evaluations += explanation.n_evaluations
            return add_findings(game, cached, explanation, settings)

    found = search()
    return search() if ranks.must_start_again(game) else found


def _nested(records: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """A record for each game, as a list for each example where those have several outputs."""
    if len(shape) == 1:
        return records
    return [records[start : start + shape[1]] for start in range(0, len(records), shape[1])]

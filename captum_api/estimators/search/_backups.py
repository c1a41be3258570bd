"""The features that others hide, each with a checked cover."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ...explanation import Backup
from .._settings import Settings
from ._cover_search import CoverSearch
from ._covers import from_table
from ._inquiry import Inquiry

# The most evaluations for each feature. Groups of copies take under 10. In a game that saturates,
# nearly every feature has a large cover, and this ends the search. See docs/results/evidence.md.
_MOST = 40


def find_backups(inquiry: Inquiry, settings: Settings) -> list[list[Backup]]:
    """The backups of each game."""
    units, wishes = inquiry.change[:, None], settings.preferences
    shares, most = torch.full_like(units, settings.backups or 0), wishes.search or _MOST * inquiry.n
    found = find_covers(inquiry, units, shares, most, by_slopes=wishes.slopes)
    return list(map(one_for_each_feature, found))


def find_covers(
    inquiry: Inquiry, units: Tensor, shares: Tensor, most: float, *, by_slopes: bool = False
) -> list[list[Backup]]:
    """All that is checked in each game, in which a feature may have several covers.

    Each of a game's `units`, (G, k), stands for v(all) − v(∅) in the definition, and has a share.
    Nothing is sought for a unit of 0. The searches take `most` evaluations for each output.
    """
    games = units.nonzero()[:, 0].tolist()
    units, shares = units[units != 0], shares[units != 0]
    if inquiry.table is not None:
        found = from_table((inquiry.full[games] - inquiry.table[:, games].flip(0)) / units, shares)
    else:
        searches = [
            CoverSearch(
                float(inquiry.full[game]),
                unit,
                share,
                (inquiry.leave_one_out[:, game] / unit).tolist(),
                (inquiry.guides[..., game].mean(0) / unit).tolist(),
                inquiry.overlaps(game, unit),
            )
            for game, unit, share in zip(games, units.tolist(), shares.tolist(), strict=True)
        ]
        if by_slopes and (hiding := inquiry.hiding()) is not None:
            leads = (
                (game, lead)
                for game, unit, search in zip(games, units.tolist(), searches, strict=True)
                for lead in search.leads((hiding[..., game] / unit).numpy(), most)
            )
            most -= inquiry.run(leads, most)
        inquiry.run(zip(games, (search.run() for search in searches), strict=True), most)
        found = [search.found for search in searches]
    backups: list[list[Backup]] = [[] for _ in inquiry.change]
    for game, unit, covers in zip(games, units.tolist(), found, strict=True):
        # Adding 0 turns −0 into 0.
        backups[game] += [Backup(i, C, loss * unit, cost * unit + 0) for i, C, loss, cost in covers]
    return backups


def one_for_each_feature(backups: Iterable[Backup]) -> list[Backup]:
    """Of a feature's smallest covers, the one with the largest loss. The largest loss is first."""
    best: dict[int, Backup] = {}
    for backup in sorted(backups, key=lambda one: (len(one.cover), -abs(one.loss))):
        best.setdefault(backup.feature, backup)
    return sorted(best.values(), key=lambda one: (-abs(one.loss), one.feature))

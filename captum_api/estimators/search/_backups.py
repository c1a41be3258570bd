"""The features that others hide, each with a checked cover."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ...explanation import Backup
from ._cover_search import CoverSearch
from ._covers import from_table
from ._inquiry import Inquiry

# Groups of copies take under 10 for each feature. In a game that saturates, nearly every feature
# has a large cover, and this ends the search. See docs/results/evidence.md.
_MOST_FOR_EACH_FEATURE = 40


def find_backups(inquiry: Inquiry, share: float) -> list[list[Backup]]:
    """The backups of each game."""
    shares = torch.full_like(inquiry.change, share)
    found = find_covers(inquiry, inquiry.change, shares, _MOST_FOR_EACH_FEATURE * inquiry.n)
    return list(map(one_for_each_feature, found))


def find_covers(inquiry: Inquiry, units: Tensor, shares: Tensor, most: int) -> list[list[Backup]]:
    """All that is checked in each game, in which a feature may have several covers.

    `units` (G,) stands for v(all) − v(∅) in the definition; where it is 0, nothing is sought.
    """
    games = units.nonzero()[:, 0].tolist()
    if inquiry.table is not None:
        costs = (inquiry.full[games] - inquiry.table[:, games].flip(0)) / units[games]
        found = from_table(costs, shares[games])
    else:
        searches = [
            CoverSearch(
                float(inquiry.full[game]),
                float(units[game]),
                float(shares[game]),
                (inquiry.leave_one_out[:, game] / units[game]).tolist(),
                (inquiry.guides[..., game].mean(0) / units[game]).tolist(),
                inquiry.overlaps(game, float(units[game])),
            )
            for game in games
        ]
        inquiry.run(zip(games, (search.run() for search in searches), strict=True), most)
        found = [search.found for search in searches]
    covers = dict(zip(games, found, strict=True))
    return [
        [
            Backup(c.feature, c.members, c.loss * unit, c.cost * unit + 0)
            for c in covers.get(game, [])
        ]
        for game, unit in enumerate(units.tolist())
    ]


def one_for_each_feature(backups: Iterable[Backup]) -> list[Backup]:
    """Of a feature's smallest covers, the one with the largest loss. The largest loss is first."""
    best: dict[int, Backup] = {}
    for backup in sorted(backups, key=lambda one: (len(one.cover), -abs(one.loss))):
        best.setdefault(backup.feature, backup)
    return sorted(best.values(), key=lambda one: (-abs(one.loss), one.feature))

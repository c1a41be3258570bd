"""API and pairs as their mean over games drawn from a Gaussian process fitted to the real one.

The posterior's mean is smoother than the game and clipping is convex, so the mean's own API would
fall short. Its draws are as rough as the game.
"""

from collections.abc import Callable
from contextlib import closing

import torch
from torch import Tensor

from ...explanation import among_all
from ...game import Game, OnBatch
from .._errors import rounding
from .._estimator import Parts, Unfit
from .._exact import Exact
from .._settings import Settings
from ..runtime import CachedGame, Ranks
from ..walks import Difference
from ._designs import distinct, for_interactions
from ._gaussian_process import WarpedProcess
from ._pilot import excess_roughness, interactions_of, objection, squares_along
from ._process_estimator import ProcessEstimator

_PAIRS_OF_DRAWS = 8
# The draws are cheap, so they get this many walks for each real one, within a number of coalitions.
_MORE_WALKS, _MOST_COALITIONS = 40, 2**17
# The draws take their kernel for certain, and its misfit weighs more as the design grows: they are
# then too rough, and their spread too narrow, by these powers of the walks.
_ROUGHNESS_POWER, _CAUTION, _CAUTION_POWER = -0.1, 2.2, 0.25


class PosteriorInteractions(ProcessEstimator):
    most_features = 64  # A coalition is looked up as one integer.

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        return super().refusal(settings) if settings.needs_interactions else "It is for API."

    def design(self, count: int) -> Tensor:
        """The pilot lies on the first walks, so it costs nothing if walks take over."""
        n, ranks = self.cached.n, Difference(self.game, self.settings).first_ranks(self.generator)
        anchors = torch.cat([torch.tensor([[False], [True]]).expand(2, n), torch.eye(n).bool()])
        for walks in (2, 4):  # A few interactions can mislead, so an objection gets a second look.
            self.squares = squares_along(ranks[:walks])
            pilot = distinct(torch.cat([anchors, self.squares.flatten(0, 1)]))
            values = self.evaluate(pilot).double()
            corners = values[_look_up(self.squares, pilot)[0]]
            self.sides = self.game.sides(self.settings.direction, values[0], values[1]).cpu()
            if not (why := objection(self.squares, corners, self.sides, self._rounding(values))):
                return for_interactions(pilot, count, self.generator)
        raise Unfit(why)

    def _rounding(self, values: Tensor) -> Tensor:
        """That of an interaction in each game."""
        return rounding(self.game, values.abs().amax(0).to(self.cached.dtype)).double()

    def solve(self, coalitions: Tensor, values: Tensor, walks: int, game: int) -> Parts:
        up, least = bool(self.sides[game] > 0), self._rounding(values)
        active = _active(coalitions, values, least)
        seen = distinct(coalitions[:, active])
        values = values[_look_up(seen, coalitions[:, active])[0]]
        low, unit = values.min(), values.max() - values.min()
        y = (values - low) / unit
        process = WarpedProcess(seen, y, self.generator)
        rows = _look_up(self.squares[..., active], seen)[0]
        rows = rows[interactions_of(values[rows]).abs() > least]
        excess = excess_roughness(process, rows, y[rows], self.generator)
        roughness = min(1, (walks / 2) ** _ROUGHNESS_POWER)
        drawn = process.draw(_PAIRS_OF_DRAWS, roughness, self.generator)

        def games(wanted: Tensor) -> Tensor:
            place, is_seen = _look_up(wanted, seen)
            return low + unit * torch.where(is_seen[:, None], y[place, None], drawn(wanted))

        parts = self._explain(_DrawnGames(seen.shape[1], games), walks, up)
        means = {name: part.mean(-1) for name, part in parts.items()}
        spread = _CAUTION * walks**_CAUTION_POWER * excess * unit * (parts["values"] / unit).std(-1)
        means["std_error"] = spread.hypot(means["std_error"])
        positions = active.nonzero()[:, 0]
        return {name: among_all(part, positions, len(active)) for name, part in means.items()}

    def _explain(self, games: Game, walks: int, up: bool) -> Parts:
        per_walk = self.cost()[1]
        walks = min(_MORE_WALKS * walks, _MOST_COALITIONS // per_walk // 2 * 2)
        rule, pairs, direction = self.settings.rule, self.settings.pairs, "up" if up else "down"
        settings = Settings(rule=rule, pairs=pairs, direction=direction, n_samples=walks)
        kind = Exact if 2**games.n_features <= walks * per_walk else Difference
        with closing(CachedGame(games, Ranks(None), None, 0)) as cached:
            return kind(games, settings).run(cached, self.generator).parts


class _DrawnGames(Game):
    result_dtype = torch.float64

    def __init__(self, n: int, function: Callable[[Tensor], Tensor]) -> None:
        self.n_features, self.shape, self._function = n, (2 * _PAIRS_OF_DRAWS,), function

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        return self._function(coalitions)


def _look_up(wanted: Tensor, coalitions: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted coalition first stands among these, and whether it is there."""
    bits = torch.arange(coalitions.shape[1])
    keys, known = ((rows.long() << bits).sum(-1) for rows in (wanted, coalitions))
    ordered, order = known.sort(stable=True)
    place = torch.searchsorted(ordered, keys).clamp(max=len(known) - 1)
    return order[place], ordered[place] == keys


def _active(coalitions: Tensor, values: Tensor, least: Tensor) -> Tensor:
    """The features that changed the value where two coalitions differ in them alone."""
    flips = torch.eye(coalitions.shape[1], dtype=torch.bool)
    neighbours, is_seen = _look_up(coalitions[:, None] ^ flips, coalitions)
    active = (is_seen & ((values[neighbours] - values[:, None]).abs() > least / 2)).any(0)
    # Coalitions that differ in several idle features must agree too.
    twins = _look_up(coalitions & active, coalitions & active)[0]
    return active | ((values[twins] - values).abs() > least / 2).any()

"""API and pairs as their mean over games drawn from a Gaussian process fitted to the real one.

The posterior's mean is smoother than the game and clipping is convex, so the mean's own API would
fall short. Its draws are as rough as the game.
"""

from collections.abc import Callable
from contextlib import closing

import torch
from torch import Tensor

from ...game import Game, OnBatch
from .._estimator import Parts, Unfit
from .._exact import Exact
from .._settings import Settings
from ..runtime import CachedGame, Ranks
from ..walks import Difference
from ._designs import for_interactions, ladder
from ._fitted import Fitted, Noise
from ._process import Plane, WholeProcess

_PAIRS_OF_DRAWS = 8
# The draws are cheap, so they get this many walks for each real one, within a number of coalitions.
_MORE_WALKS, _MOST_COALITIONS = 40, 2**17
# Rounding can add up to this many times its size in an interaction.
_ROUNDINGS = 4
# The draws take their kernel for certain, and its misfit weighs more as the design grows: they are
# then too rough, and their spread too narrow. These powers of the walks were fitted to real games.
_ROUGHNESS_POWER, _CAUTION, _CAUTION_POWER = -0.1, 2.2, 0.25


class Draws(Fitted):
    """The surrogate estimator, where interactions are needed."""

    name = "surrogate"
    most_features = 64

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        return super().refusal(settings) if settings.needs_interactions else "It is for API."

    def design(self, count: int) -> Tensor:
        start = ladder(self.cached.n, self.generator)
        is_precise = not (self.game.noisy or self.game.half_precision)
        if is_precise and self._has_exact_structure(start, self.evaluate(start)):
            raise Unfit("many of the interactions are exactly 0, or all have one sign")
        return for_interactions(start, count, self.generator)

    def _has_exact_structure(self, start: Tensor, values: Tensor) -> bool:
        """Whether in any game many interactions are 0 or none is positive, as under maxima.

        Walks get those right without error, and a smooth model would blur them into credit.
        """
        n, floor = self.cached.n, _ROUNDINGS * self.rounding(values)
        interactions = values[2 : n + 1] - values[1:n] - values[n + 1 : 2 * n] + values[: n - 1]
        sums = values[0] + start.double() @ (values[-n:] - values[0])
        is_additive = ((values - sums).abs() <= n * floor).all(0)
        sides = self.game.sides(self.settings.direction, values[0], values[n]).cpu()
        is_sparse = 3 * (interactions.abs() <= floor).sum(0) >= n - 1
        is_one_sided = (interactions * sides <= floor).all(0)
        return bool((~is_additive & (is_sparse | is_one_sided)).any())

    def solve(self, coalitions: Tensor, values: Tensor, noise: Noise, walks: int) -> Parts:
        low, unit = values.min(), float(values.max() - values.min()) or 1.0
        x, y = coalitions.double() - 0.5, (values - low) / unit
        plane = Plane(WholeProcess.terms(x), y)
        active = torch.ones_like(coalitions[0]) if self.game.noisy else _active(coalitions, values)
        if noise.explains(plane, unit):
            parts = self._additive(plane, active)
        else:
            process = WholeProcess(x[:, active], y, (noise.size / unit) ** 2, self.generator)
            roughness = min(1, (walks / 2) ** _ROUGHNESS_POWER)
            drawn = process.draw(_PAIRS_OF_DRAWS, roughness, self.generator)

            def games(rows: Tensor) -> Tensor:
                found = drawn(rows[:, active].double() - 0.5)
                return found if self.game.noisy else _as_seen(found, rows, coalitions, y, active)

            up = self.goes_up(values[0], values[self.cached.n]).any()
            parts = self._mean_over(_DrawnGames(self.cached.n, games), walks, bool(up))
        parts = {name: unit * part for name, part in parts.items()}
        return parts | {name: low + parts[name] for name in ("output", "baseline_output")}

    def _additive(self, plane: Plane, active: Tensor) -> Parts:
        own, middle = plane.coefficients[:-1] * active, plane.coefficients[-1]
        parts = dict.fromkeys(("values", "solo", "shapley"), own)
        parts |= dict.fromkeys(("positive", "negative"), torch.zeros_like(own))
        if self.settings.pairs:
            none = own.new_zeros(len(own), len(own))
            parts |= dict.fromkeys(("positive_pairs", "negative_pairs"), none)
        return parts | {
            "std_error": (plane.misfit * plane.solver[:-1].square().sum(1)).sqrt() * active,
            "output": middle + own.sum() / 2,
            "baseline_output": middle - own.sum() / 2,
        }

    def _mean_over(self, games: Game, walks: int, up: bool) -> Parts:
        n, per_walk = games.n_features, self.cost()[1]
        caution = _CAUTION * walks**_CAUTION_POWER
        walks = min(_MORE_WALKS * walks, _MOST_COALITIONS // per_walk // 2 * 2)
        settings = Settings(
            rule=self.settings.rule,
            pairs=self.settings.pairs,
            n_samples=walks,
            direction="up" if up else "down",
        )
        kind = Exact if 2**n <= walks * per_walk else Difference
        with closing(CachedGame(games, Ranks(None), None, 0)) as cached:
            parts = kind(games, settings).run(cached, self.generator).parts
        means = {name: part.mean(-1) for name, part in parts.items()}
        spread = caution * parts["values"].std(-1)
        return means | {"std_error": spread.hypot(means["std_error"])}


class _DrawnGames(Game):
    shape, result_dtype = (2 * _PAIRS_OF_DRAWS,), torch.float64

    def __init__(self, n: int, function: Callable[[Tensor], Tensor]) -> None:
        self.n_features, self._function = n, function

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        return self._function(coalitions)


def _keys(coalitions: Tensor) -> Tensor:
    """One integer for each coalition of up to 64 features."""
    return (coalitions.long() << torch.arange(coalitions.shape[-1])).sum(-1)


def _look_up(wanted: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted key is among the keys, and whether it is there."""
    ordered, order = keys.sort()
    place = torch.searchsorted(ordered, wanted).clamp(max=len(keys) - 1)
    return order[place], ordered[place] == wanted


def _active(coalitions: Tensor, values: Tensor) -> Tensor:
    """The features that changed the value where two coalitions differ in them alone."""
    keys, bits = _keys(coalitions), _keys(torch.eye(coalitions.shape[1], dtype=torch.bool))
    neighbours, is_seen = _look_up(keys[:, None] ^ bits, keys)
    active = (is_seen & (values[neighbours] != values[:, None])).any(0)
    # Coalitions that differ in several idle features must agree too.
    twins, _ = _look_up(reduced := _keys(coalitions & active), reduced)
    return active if torch.equal(values[twins], values) else torch.ones_like(active)


def _as_seen(drawn: Tensor, rows: Tensor, seen: Tensor, values: Tensor, active: Tensor) -> Tensor:
    """The drawn values, with the real ones wherever those are known."""
    place, is_seen = _look_up(_keys(rows & active), _keys(seen & active))
    return torch.where(is_seen[:, None], values[place, None], drawn)

"""The one place that chooses what runs, and that keeps the budget."""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from typing import Any

import torch

from .._base import check_choice
from ..game import Game, Subgame
from ._estimator import Estimator
from ._exact import Exact, ExactByClasses
from ._settings import RULES, Settings
from ._solo import Solo
from .fitted import PosteriorInteractions, PosteriorShapley, Surrogate
from .flips import Flips, PooledFlips
from .search import after_screen, screen_evaluations, slope_screen_evaluations
from .walks import Difference, Gradient, SteadyGradient, Walks

Kind = type[Estimator]

# Of those that suit equally, the earlier runs.
ESTIMATORS: list[Kind] = [
    *(ExactByClasses, Exact),
    *(PosteriorInteractions, PosteriorShapley, Surrogate),
    *(Difference, Flips, Gradient, SteadyGradient),
]
_OPEN = ("auto", "best")
# An example of more elements is taken for a slow model's, such as a photograph.
_SMALL_EXAMPLE = 256
# Up to here a walk costs no more than four samples of flips, and has less error than they have.
_MOST_IN_PAIRS = 24
# With a fit for each of more examples and outputs, the fits take longer than the model.
_MOST_OWN_FITS = 16


@dataclass(frozen=True)
class Step:
    """An estimator, with every option filled in, and the most coalitions that it evaluates."""

    kind: Kind
    settings: Settings
    evaluations: int

    @property
    def walks(self) -> int:
        return self.settings.n_samples or 0


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What will run on a game. The searches for evidence and backups get what it leaves.

    Attributes:
        screen: The most features that a screen keeps, or None for no screen. The other steps are
            planned for that many, and again for those that pass.
        places: How many it keeps even if the output needs fewer.
        by_slopes: Whether slopes choose them, and the others play on as one.
        checks: The evaluations that the screen or the searches are sure to get.
        values: What gives the values.
        fallback: What runs in its place, within the same budget, if a fit's pilot fails.
        shapley: What adds Shapley values after coarse walks, which give none.
        note: Why another estimator runs than the one that was named.
    """

    screen: int | None = None
    places: int = 0
    by_slopes: bool = False
    checks: int = 0
    values: Step
    fallback: Step | None = None
    shapley: Step | None = None
    note: str | None = None

    @property
    def evaluations(self) -> int:
        added = self.shapley.evaluations if self.shapley else 0
        return self.checks + self.values.evaluations + added

    @property
    def is_exact(self) -> bool:
        return issubclass(self.values.kind, Exact)

    @property
    def is_plain_mean(self) -> bool:
        """Whether it only averages along fixed walks, so that games may be averaged afterwards."""
        settings = self.values.settings
        is_linear = not settings.needs_interactions and not settings.tolerance
        return is_linear and self.values.kind is Difference and not self.screen


def eligible(settings: Settings) -> list[Kind]:
    """The estimators that can follow the options. A named fit that cannot gives way to another."""
    names = dict.fromkeys(kind.name for kind in ESTIMATORS)
    check_choice("estimator", settings.estimator, (*_OPEN, *names))
    named = [kind for kind in ESTIMATORS if settings.estimator in (kind.name, *_OPEN)]
    kinds = named if RULES[settings.rule].interacts else [Solo]
    for group in (kinds, [kind for kind in ESTIMATORS if kind.fit and kinds[0].fit]):
        if able := [kind for kind in group if not kind.refusal(settings)]:
            return able
    raise ValueError(kinds[-1].refusal(settings))


def make_plan(game: Game, settings: Settings) -> Plan:
    """It rests on sizes and on the model's first outputs, and never on a clock."""
    # First by sizes alone, so that a hopeless request is refused before the model is called.
    _check_budget(game, settings, plan := _plan(game, settings, is_probed=False))
    _check_precision(game, settings)
    if game.noisy or math.prod(game.shape) > _MOST_OWN_FITS:  # No other answer changes a plan.
        _check_budget(game, settings, plan := _plan(game, settings, is_probed=True))
    plan.values.kind(game, plan.values.settings).check()
    return plan


def _plan(game: Game, settings: Settings, is_probed: bool) -> Plan:
    n = game.n_features
    if eligible(settings) == [Solo]:  # A screen would cost more than it.
        return Plan(values=_step(Solo, game, settings, 1, False), checks=settings.checks * n)

    def leaving(checks: int, few: Game) -> Plan:
        return replace(_unscreened(few, after_screen(settings, checks), is_probed), checks=checks)

    if (places := _screen(n, settings)) is None:
        plan = _unscreened(game, settings, is_probed)
        # A table holds all that a search may ask.
        return plan if plan.is_exact or not settings.checks else leaving(settings.checks * n, game)

    if settings.preferences.slopes:
        few = Subgame(game, torch.arange(places), rest_plays=True)
        return replace(leaving(slope_screen_evaluations(n), few), screen=places, by_slopes=True)

    def keeping(most: int) -> Plan:
        plan = leaving(screen_evaluations(n, most), Subgame(game, torch.arange(most)))
        return replace(plan, screen=most, places=places)

    # The user's number is a cap. The task's is a wish, and only the budget caps it.
    wider = range(places + 1, places if settings.screen else n + 1)
    more = bisect(wider, settings.max_evaluations, key=lambda most: keeping(most).evaluations)
    return keeping(places + more)


def _screen(n: int, settings: Settings) -> int | None:
    keep = settings.screen
    needs_all = settings.estimator == Exact.name or (
        settings.asks_for_slopes and settings.preferences.slopes
    )
    if keep is None and settings.preferences.screen and not needs_all:
        most, keep = settings.preferences.screen
        return keep if n > most else None
    return keep if keep is not None and keep < n else None


def _unscreened(game: Game, settings: Settings, is_probed: bool) -> Plan:
    noisy, kinds = is_probed and game.noisy, eligible(settings)

    def step(kind: Kind, own: Settings = settings) -> Step:
        return _step(kind, game, own, _walks(kind, game, own), noisy)

    def obstacle(one: Step) -> str | None:
        return one.kind(game, one.settings).obstacle()

    if settings.asks_for_slopes:
        stride = settings.stride or (1 if settings.pairs else settings.preferences.stride)
        first = next(kind for kind in kinds if issubclass(kind, Gradient))
        slopes = step(first, replace(settings, stride=stride))
        return Plan(values=slopes, shapley=_added_shapley(game, slopes.settings, is_probed))

    is_open, walks = settings.estimator in _OPEN, step(Difference)
    tables = [kind for kind in ESTIMATORS if issubclass(kind, Exact) and not kind.refusal(settings)]
    table = min((one for one in map(step, tables) if not obstacle(one)), key=_price)
    if settings.estimator == Exact.name:
        return Plan(values=table)
    if not is_open and not kinds[0].fit:
        return Plan(values=step(kinds[0]))

    fits = [step(kind) for kind in kinds if kind.fit]
    if is_open:
        fits = [one for one in fits if not noisy and _is_worth_it(game, one, is_probed)]
    sampled = next((one for one in fits if not obstacle(one)), walks)
    if is_open and settings.needs_interactions and _must_be_linear(game, settings, sampled):
        pools = settings.preferences.pools and not obstacle(step(PooledFlips))
        flips = step(PooledFlips if pools else Flips)
        sampled = min(sampled, flips, key=lambda one: _price(one) / one.walks)
    cheap = max(
        _price(walks if sampled.kind.fit else sampled), is_open * settings.preferences.exact
    )
    if not noisy and _price(table) <= cheap and _is_affordable(game, table):
        return Plan(values=table)
    if sampled.kind.fit:
        # As many walks as the fit had cost no more than it, since its pilot lies on them.
        if _price(sampled) + _price(walks) > settings.max_evaluations:
            walks = _step(Difference, game, settings, sampled.walks, noisy)
        swap = f"{sampled.kind.name} ran, since {settings.estimator} gives only Shapley values."
        is_named = is_open or sampled.kind.name == settings.estimator
        return Plan(values=sampled, fallback=walks, note=None if is_named else swap)
    why = None if is_open else f"Walks ran, since {obstacle(fits[0])}."
    return Plan(values=sampled, note=why)


def _is_worth_it(game: Game, fit: Step, is_probed: bool) -> bool:
    """Whether the model is slow beside this fit. Under "best" the user says that it is."""
    settings = fit.settings
    dearest = "own" if settings.estimator == "best" else settings.preferences.fit
    if fit.kind.fit != dearest or settings.sampler != "latin":
        return False
    return dearest == "shared" or not is_probed or math.prod(game.shape) <= _MOST_OWN_FITS


def _must_be_linear(game: Game, settings: Settings, in_pairs: Step) -> bool:
    """Whether meeting every pair costs more than the user or the task would spend."""
    if not _is_affordable(game, in_pairs):
        return True
    if settings.pairs or game.n_features <= _MOST_IN_PAIRS:
        return False
    if settings.n_samples is None and in_pairs.walks < _wished_walks(in_pairs.kind, game, settings):
        return True
    if (budget := settings.preferences.evaluations) is None:
        return game.example_size > _SMALL_EXAMPLE
    share = settings.preferences.fit_share if in_pairs.kind.fit else 1
    return settings.preferences.walks[0] * Difference(game, settings).cost()[1] > share * budget


def _walks(kind: Kind, game: Game, settings: Settings) -> int:
    """The user's number, or as many as the task would pay for and `max_evaluations` allows."""
    if settings.n_samples is not None:
        return settings.n_samples
    wished, step = _wished_walks(kind, game, settings), 2 if issubclass(kind, Walks) else 1
    counts = range(wished, 0, -step)[::-1]
    within = bisect(counts, settings.max_evaluations, key=kind(game, settings).evaluations)
    return counts[max(within - 1, 0)]


def _wished_walks(kind: Kind, game: Game, settings: Settings) -> int:
    wishes = settings.preferences
    if settings.tolerance is not None:
        return wishes.walks_with_tolerance
    if issubclass(kind, Gradient):
        return wishes.slope_walks
    fewest, walks = wishes.walks
    if issubclass(kind, Flips) and wishes.evaluations is not None:
        walks = max(
            min(wishes.evaluations // kind(game, settings).cost()[1], walks), wishes.samples
        )
    elif wishes.evaluations is not None:
        price = Difference(game, settings).cost()[1] + 1
        # Walks come in reversed pairs.
        walks = max(min(wishes.evaluations // price, walks) // 2 * 2, fewest)
    if kind.fit and settings.needs_interactions:
        walks = max(int(walks * wishes.fit_share), 1)
    return max(walks, kind.least_walks if kind.name == settings.estimator else 1)


def _step(kind: Kind, game: Game, settings: Settings, walks: int, noisy: bool) -> Step:
    settings = settings if walks == settings.n_samples else replace(settings, n_samples=walks)
    return Step(kind, settings, kind(game, settings).evaluations(noisy=noisy))


def _added_shapley(game: Game, settings: Settings, is_probed: bool) -> Step | None:
    if not (settings.is_coarse and settings.shapley_samples):
        return None
    plain: dict[str, Any] = {"stride": None, "tolerance": None, "rule": "shapley"}
    own = replace(settings, **plain, estimator="best", n_samples=settings.shapley_samples)
    return _unscreened(game, own, is_probed).values


def _price(step: Step) -> int:
    return step.evaluations


def _is_affordable(game: Game, step: Step) -> bool:
    return min(step.evaluations, game.n_classes or math.inf) <= step.settings.max_evaluations


def _check_precision(game: Game, settings: Settings) -> None:
    """Clipping and checks would take noise, or coarse rounding, for an effect."""
    asked = {"API": settings.needs_interactions, "evidence": settings.evidence}
    wanted = [name for name, is_on in (asked | {"backups": settings.backups}).items() if is_on]
    if wanted:
        game.require_steady(wanted[0])
    if settings.needs_interactions and game.half_precision:
        raise ValueError(
            "The model runs in 16 bits and cannot be made to compute in float32, so API would take "
            "its rounding for an effect. Pass model.float(), or load it in float32."
        )


def _check_budget(game: Game, settings: Settings, plan: Plan) -> None:
    count, estimator = plan.evaluations, plan.values.kind(game, plan.values.settings)
    if min(count, game.n_classes or math.inf) > settings.max_evaluations:
        written = f"{count:,}" if count < 10**18 else f"about 10^{math.log10(count):.0f}"
        remedies = [game.fewer_features, *estimator.savings(), "or raise max_evaluations"]
        raise ValueError(
            f"{'The screen and the' if plan.screen else 'The'} {estimator.name} estimator "
            f"{'need' if plan.screen else 'needs'} {written} evaluations for {game.n_features:,} "
            f"features, and max_evaluations is {settings.max_evaluations:,}. You can "
            f"{'; '.join(remedies)}."
        )

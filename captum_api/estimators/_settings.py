"""The rules, what the user asks for, and what a task would spend."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .._base import check_choice, check_count, settle_seed


@dataclass(frozen=True)
class Rule:
    """A value is `solo`, plus these multiples of the interactions along and against its side."""

    title: str
    along: float
    against: float

    @property
    def clips(self) -> bool:
        """Whether each interaction must be seen. Otherwise they telescope along a walk."""
        return self.along != self.against

    @property
    def interacts(self) -> bool:
        """Whether any interaction counts. Otherwise each feature is only tried alone."""
        return bool(self.along or self.against)

    def apply(self, solo: Tensor, positive: Tensor, negative: Tensor, up: Tensor) -> Tensor:
        """`up` says for each game, along the last dimension, whether its side is the positive."""
        along, against = positive.where(up, negative), negative.where(up, positive)
        return solo + self.along * along + self.against * against


RULES = {"api": Rule("API", 1, 0), "shapley": Rule("Shapley", 1, 1), "solo": Rule("Solo", 0, 0)}
DIRECTIONS = ("auto", "up", "down")
SLOPE_ESTIMATORS = ("gradient", "steady_gradient")
USUAL_WALKS = 25
_USUAL_SHARES = {"evidence": 0.8, "backups": 0.1}

# Which fitted models are quick beside the game: one that all examples share, or one for each.
Fit = Literal["shared", "own"]


@dataclass(frozen=True, kw_only=True)
class Preferences:
    """What a task knows of its game's price, and would spend where the user does not say.

    Attributes:
        fit: The dearest kind of fit that is worth its time.
        exact: A table of up to this many coalitions is cheap enough, whatever walks would cost.
        evaluations: The coalitions to spend on walks. None takes the most `walks`.
        walks: The fewest and the most walks.
        fit_share: The share of those walks that a fit for API gets, since it needs fewer.
        samples: The fewest samples of `flips`.
        pools: Whether neighbouring features may pool their few samples of `flips`.
        walks_with_tolerance: The most walks under a tolerance.
        slope_walks: The walks of `gradient`.
        stride: Its stride.
        errors: Whether the caller reads the standard errors. If not, they may be NaN.
        screen: Of more features than the first number, a screen keeps the second, or as many
            as the output needs.
        checks: The evaluations for each feature that the task's own search cannot do without.
        slopes: Whether slopes are cheap, and so lead the screen and the search for backups.
        search: The most evaluations of that search, for each output. None takes 40 a feature.
    """

    fit: Fit | None = None
    exact: int = 0
    evaluations: int | None = None
    walks: tuple[int, int] = (2, USUAL_WALKS)
    fit_share: float = 1
    samples: int = 4
    pools: bool = False
    walks_with_tolerance: int = USUAL_WALKS
    slope_walks: int = USUAL_WALKS
    stride: int = 1
    errors: bool = True
    screen: tuple[int, int] | None = None
    checks: int = 0
    slopes: bool = False
    search: int | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `explain`. The plan fills in those that are None.

    `progress` is the text of the progress bar, or None for no bar.
    """

    rule: str = "api"
    direction: str = "up"
    estimator: str = "auto"
    n_samples: int | None = None
    sampler: str = "latin"
    stride: int | None = None
    tolerance: float | None = None
    seed: int | None = None
    max_evaluations: int = 1_000_000
    pairs: bool = False
    shapley_samples: int = 0
    evidence: float | None = None
    backups: float | None = None
    screen: int | None = None
    process_group: Any = None
    progress: str | None = None
    preferences: Preferences = Preferences()

    def __post_init__(self) -> None:
        def settle(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        check_choice("rule", self.rule, RULES)
        check_choice("direction", self.direction, DIRECTIONS)
        check_choice("sampler", self.sampler, ("latin", "iid"))
        budget: object = self.max_evaluations
        is_whole = isinstance(budget, float) and budget.is_integer()  # As in 1e7.
        budget = int(self.max_evaluations) if is_whole else budget
        settle("max_evaluations", check_count("max_evaluations", budget))
        for name in ("n_samples", "stride", "screen"):
            if (count := getattr(self, name)) is not None:
                settle(name, check_count(name, count))
        settle("shapley_samples", check_count("shapley_samples", self.shapley_samples, least=0))
        for name in _USUAL_SHARES:
            settle(name, _check_share(name, getattr(self, name)))
        if self.is_coarse and self.pairs:
            raise ValueError(
                f"With stride={self.stride} several features join at once, so their pairs cannot "
                "be told apart. Pass stride=1 or pairs=False."
            )
        if not isinstance(self.tolerance, Real | None):
            raise TypeError(f"tolerance is {self.tolerance!r}. Pass a number such as 0.05.")
        if self.tolerance is not None and not 0 < float(self.tolerance) < math.inf:
            raise ValueError(f"tolerance is {self.tolerance}. Pass a share above 0, such as 0.05.")
        if self.seed is not None:
            settle("seed", settle_seed(self.seed))
        if self.process_group is not None and not isinstance(
            self.process_group, torch.distributed.ProcessGroup
        ):
            raise TypeError(
                f"process_group is {self.process_group!r}. Pass a torch.distributed group that "
                "this process belongs to, such as torch.distributed.group.WORLD."
            )

    @property
    def needs_interactions(self) -> bool:
        return RULES[self.rule].clips or self.pairs

    @property
    def checks(self) -> int:
        """The evaluations for each feature that the values must leave, as for leave-one-out."""
        return max(self.preferences.checks, bool(self.backups))

    @property
    def needs_errors(self) -> bool:
        """A tolerance reads them too, and so does a fit that is blended with walks."""
        may_fit = self.preferences.fit or self.estimator not in ("auto", "difference")
        return bool(self.preferences.errors or self.tolerance or may_fit)

    @property
    def is_coarse(self) -> bool:
        return (self.stride or 1) > 1

    @property
    def asks_for_slopes(self) -> bool:
        """Whether the user asks for the paper's estimate, by its name or by a stride."""
        return self.estimator in SLOPE_ESTIMATORS or self.is_coarse


def _check_share(name: str, share: Any) -> float | None:
    usual = _USUAL_SHARES[name]
    if share is None or isinstance(share, bool | np.bool_):
        return usual if share else None
    if not isinstance(share, Real):
        raise TypeError(f"{name} is {share!r}. Pass True, or a share such as {usual}.")
    if not 0 < float(share) <= 1:
        raise ValueError(f"{name} is {share}. Pass True, or a share in (0, 1] such as {usual}.")
    return float(share)

"""All that is asked of an estimator."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..game import Game
from ._settings import RULES, USUAL_WALKS, Fit, Settings
from .runtime import CachedGame

# Fields of an `Explanation` by name, with the games last: (G,), (n, G), and (n, n, G) for pairs.
Parts = dict[str, Tensor]


class Estimate(NamedTuple):
    """The results, the walks that gave them, and the degrees of freedom of their error."""

    parts: Parts
    walks: int
    freedom: float = math.inf
    note: str | None = None


class Unfit(Exception):
    """The game does not suit a fitted model. The message says why, and the plan what runs then."""


class Estimator(ABC):
    """One way to get a rule's values from one game.

    Attributes:
        name: What users pass as `estimator`.
        fit: The kind of model that it fits to the game, if any.
        least_walks: The fewest walks that it is given where the user names no number.
    """

    name: str
    fit: ClassVar[Fit | None] = None
    least_walks: ClassVar[int] = 1

    def __init__(self, game: Game, settings: Settings) -> None:
        self.game, self.settings, self.rule = game, settings, RULES[settings.rule]
        self.walks = settings.n_samples or USUAL_WALKS

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        """Why it cannot follow these options, whatever the game."""
        if not settings.is_coarse:
            return None
        return (
            f"stride={settings.stride} needs the gradient estimator, not {cls.name!r}. Pass "
            "estimator='gradient' or stride=1."
        )

    def obstacle(self) -> str | None:
        """Why it cannot run on this game, judged by sizes and without evaluating it."""
        return None

    @abstractmethod
    def cost(self) -> tuple[int, int]:
        """The coalitions that all walks share, and those of each walk."""

    @abstractmethod
    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate: ...

    def evaluations(self, walks: int | None = None, *, noisy: bool = False) -> int:
        """The most that it evaluates. The walks on a noisy game share nothing."""
        (once, per_walk), walks = self.cost(), self.walks if walks is None else walks
        return once * (walks if noisy else 1) + per_walk * walks

    def goes_up(self, empty: Tensor, full: Tensor) -> Tensor:
        """For each game, whether the side to show is the positive one."""
        return self.game.sides(self.settings.direction, empty, full) > 0

    def check(self) -> None:  # noqa: B027
        """Refuses, or warns of, a game on which it would mislead."""

    def savings(self) -> list[str]:
        """What the user can do so that it needs fewer evaluations."""
        linear = "pass estimator='flips', whose cost is linear in the features"
        return ["lower n_samples"] * (self.walks > 1) + [linear] * self.settings.needs_interactions

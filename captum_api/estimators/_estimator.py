"""All that is asked of an estimator."""

import warnings
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from ..game import Game
from ._settings import RULES, Settings
from .runtime import CachedGame

# Fields of an `Explanation` by name, with the games last: (G,), (n, G), and (n, n, G) for pairs.
Parts = dict[str, Tensor]


class Estimator(ABC):
    """One way to get a rule's values from one game.

    Attributes:
        name: What users pass as `estimator`.
        first_choice: Whether `auto` takes it wherever it suits, and not only where it is cheapest.
        least_walks: The smallest `n_samples` that it takes.
    """

    name: str
    first_choice: ClassVar[bool] = False
    least_walks: ClassVar[int] = 1

    def __init__(self, game: Game, settings: Settings) -> None:
        self.game, self.settings, self.rule = game, settings, RULES[settings.rule]

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        """Why it cannot follow these options, whatever the game."""
        if settings.stride == 1:
            return None
        return (
            f"stride={settings.stride} needs the gradient estimator, not {cls.name!r}. Pass "
            "estimator='gradient' or stride=1."
        )

    @classmethod
    @abstractmethod
    def cost(cls, n: int, settings: Settings) -> tuple[int, int]:
        """The coalitions that all walks share, and those of each walk."""

    @abstractmethod
    def run(self, cached: CachedGame, generator: torch.Generator) -> tuple[Parts, int]:
        """The results, and the number of walks that gave them."""

    def evaluations(self, walks: int, *, noisy: bool) -> int:
        """The walks on a noisy game share nothing."""
        once, per_walk = self.cost(self.game.n_features, self.settings)
        return once * (walks if noisy else 1) + per_walk * walks

    def volunteers(self) -> bool:
        """Whether `auto` may consider it, judged by sizes and without evaluating the game."""
        return True

    def suits(self) -> bool:
        """Whether `auto` may take it, judged by how the game behaves."""
        return True

    def in_place_of_walks(self) -> "Estimator | None":
        """What `best` takes where `auto` would walk by differences, if it has less error."""
        return None

    def when_named(self) -> "Estimator":
        """What runs when the user asks for it by name. It does not evaluate the game."""
        return self

    def check(self) -> None:
        """Refuses, or warns of, a game on which it would mislead."""
        if self.rule.clips and self.game.half_precision:
            warnings.warn(
                f"The model runs in float16 or bfloat16, and under the {self.name} estimator API "
                "turns rounding into credit. Use float32, as through model.float().",
                stacklevel=2,
            )

    def savings(self) -> list[str]:
        """What the user can do so that it needs fewer evaluations."""
        slopes = "use estimator='gradient' on a differentiable model"
        return ["lower n_samples"] + [slopes] * self.settings.needs_interactions

"""The options of an estimate, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch

from .._checks import check_choice, check_count

ESTIMATORS = ("auto", "exact", "difference", "gradient", "surrogate")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `explain`. `progress` is the text of the progress bar, or None for no bar."""

    rule: str = "api"
    estimator: str = "auto"
    n_samples: int = 25
    sampler: str = "latin"
    stride: int = 1
    tolerance: float | None = None
    seed: int | None = None
    max_evaluations: int = 1_000_000
    pairs: bool = False
    process_group: Any = None
    progress: str | None = None

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, ("api", "shapley"))
        check_choice("estimator", self.estimator, ESTIMATORS)
        check_choice("sampler", self.sampler, ("latin", "iid"))
        budget: object = self.max_evaluations
        if isinstance(budget, float) and budget.is_integer():  # As in 1e7.
            object.__setattr__(self, "max_evaluations", int(budget))
        for name in ("n_samples", "stride", "max_evaluations"):
            object.__setattr__(self, name, check_count(name, getattr(self, name)))
        self._check_stride()
        if self.estimator == "surrogate" and self.needs_interactions:
            raise ValueError(
                "The surrogate estimator sees no interactions, so it gives neither API nor pairs. "
                "Pass estimator='difference', or ask for Shapley values without pairs."
            )
        self._check_tolerance()
        if not (self.seed is None or isinstance(self.seed, Integral)):
            raise TypeError(f"seed is {self.seed!r}. Pass an integer or None.")
        if self.process_group is not None and not isinstance(
            self.process_group, torch.distributed.ProcessGroup
        ):
            raise TypeError(
                f"process_group is {self.process_group!r}. Pass a torch.distributed group that "
                "this process belongs to, such as torch.distributed.group.WORLD."
            )

    @property
    def needs_interactions(self) -> bool:
        return self.rule == "api" or self.pairs

    def draw_seed(self) -> int:
        """The given seed, or one from the global generator."""
        if self.seed is None:
            return int(torch.randint(2**62, (), device="cpu"))
        return int(self.seed) % 2**64

    def _check_stride(self) -> None:
        if self.stride > 1 and self.estimator not in ("auto", "gradient"):
            raise ValueError(
                f"stride={self.stride} needs the gradient estimator, not {self.estimator!r}. Pass "
                "estimator='gradient' or stride=1."
            )
        if self.stride > 1 and self.pairs:
            raise ValueError(
                f"With stride={self.stride} several features join at once, so their pairs cannot "
                "be told apart. Pass stride=1 or pairs=False."
            )

    def _check_tolerance(self) -> None:
        if self.tolerance is None:
            return
        if not isinstance(self.tolerance, Real):
            raise TypeError(f"tolerance is {self.tolerance!r}. Pass a number such as 0.05.")
        if not 0 < float(self.tolerance) < math.inf:
            raise ValueError(f"tolerance is {self.tolerance}. Pass a share above 0, such as 0.05.")

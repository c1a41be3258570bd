"""Each feature alone, for a rule that counts no interaction."""

import torch

from ._estimator import Estimate, Estimator
from ._settings import Settings
from .runtime import CachedGame


class Solo(Estimator):
    name = "solo"

    @classmethod
    def refusal(cls, settings: Settings) -> str | None:
        if settings.estimator in ("auto", "best") and not (settings.pairs or settings.is_coarse):
            return None
        return (
            f"rule={settings.rule!r} only tries each feature alone. Leave out estimator, pairs "
            "and stride, or pass rule='api'."
        )

    def cost(self) -> tuple[int, int]:
        return self.game.n_features + 2, 0

    def savings(self) -> list[str]:
        return []

    def check(self) -> None:
        self.game.require_steady(f"rule={self.settings.rule!r}")

    def run(self, cached: CachedGame, generator: torch.Generator) -> Estimate:
        empty, full = cached.ends()
        solo = (
            cached.values(cached.n, lambda rows: rows[:, None] == cached.arange(cached.n)) - empty
        )
        found = {"values": solo, "solo": solo, "std_error": torch.zeros_like(solo)}
        return Estimate(found | {"baseline_output": empty, "output": full}, 0)

"""An outcome in a causal graph, explained by its causes."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .._values import Values
from ._table import Table


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome(Table):
    """What `DoShapley` explains.

    Attributes:
        refit_values: With `n_refits`, the values under each refit: (B, refits, n).
    """

    picture = "outcome"
    by_example = (*Table.by_example, "refit_values")

    refit_values: Tensor | None = None

    @property
    def fit_error(self) -> Tensor | None:
        """The standard deviation of `refit_values`: the error that the model's fit adds."""
        return None if self.refit_values is None else self.refit_values.std(1)

    def remark(self, game: tuple[int, ...], feature: int) -> str:
        if self.refit_values is None:
            return ""
        low, high = self.refit_values[game][:, feature].aminmax()
        return f"refits {low:+.3g} to {high:+.3g}"

    def columns(self, found: Values) -> dict[str, Any]:
        return {"fit_error": self.fit_error} | super().columns(found)

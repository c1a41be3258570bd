"""An outcome in a causal graph, explained by its causes."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .._file import saved
from .._run import students_t
from .._values import Values
from ._table import Table

_NAMED_ARROWS = 3


@saved
@dataclass(frozen=True)
class MissingArrow:
    """Two variables that depend on each other in the table, where the graph says that they cannot.

    Attributes:
        cause: The one that the graph puts first. The table does not show which is the cause.
        effect: The other.
        correlation: The size of their partial correlation.
        p_value: That of the test, times the number of tests.
    """

    cause: str | int
    effect: str | int
    correlation: float
    p_value: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome(Table):
    """What `DoShapley` explains.

    Attributes:
        is_fitted: Whether the causal model was learnt from a table, and not given as equations.
        refit_values: The values under each refit of that model: (B, refits, n).
        missing_arrows: Where the table contradicts the graph, as records with the fields `cause`,
            `effect`, `correlation` and `p_value`. It is None if the graph was not checked.
        added_arrow: The strongest of them that can move the values, as (cause, effect).
        amended_values: The values with that arrow added to the graph.
    """

    picture = "outcome"
    by_example = (*Table.by_example, "refit_values", "amended_values")

    is_fitted: bool = False
    refit_values: Tensor | None = None
    missing_arrows: list[MissingArrow] | None = None
    added_arrow: tuple[str | int, str | int] | None = None
    amended_values: Tensor | None = None

    @property
    def fit_error(self) -> Tensor | None:
        """The standard deviation of `refit_values`: the error that the model's fit adds."""
        return None if self.refit_values is None else self.refit_values.std(1)

    def margin(self, found: Values) -> Tensor:
        """It covers the draws and the fit, so a fit without refits has none."""
        of_draws = super().margin(found)
        if self.refit_values is None:
            return of_draws * math.nan if self.is_fitted else of_draws
        # From the values, not from the refits' mean, which differs if they chose other mechanisms.
        distance = (self.refit_values - found.values[:, None]).square().mean(1).sqrt()
        return of_draws.hypot(distance * students_t(self.refit_values.shape[1] - 1))

    def first_lines(self, found: Values) -> list[str]:
        lines = [self._contradiction(), *self._amendment(found)] if self.missing_arrows else []
        if refused := int(found.output.isnan().sum()):
            lines.append(f"{refused} row(s) lie far outside the fitted data, and have no values.")
        return lines

    def columns(self, found: Values) -> dict[str, Any]:
        own = {"fit_error": self.fit_error, "amended_value": self.amended_values}
        return {"margin": self.margin(found)} | own | super().columns(found)

    def _contradiction(self) -> str:
        arrows = self.missing_arrows or []
        pairs = [f"{a.cause!r} and {a.effect!r} ({a.correlation:.2f})" for a in arrows]
        if (left := len(pairs) - _NAMED_ARROWS) > 0:
            pairs[_NAMED_ARROWS:] = [f"{left} more pair(s)"]
        return (
            "The table contradicts the graph. It speaks for an arrow, or a hidden cause, between "
            f"(with their partial correlation): {'; '.join(pairs)}."
        )

    def _amendment(self, found: Values) -> list[str]:
        known = found.output.isfinite()
        if self.added_arrow is None or self.amended_values is None or not known.any():
            return []
        before, after = found.values[known], self.amended_values[known]
        moves = (after - before).abs().mean(0)
        i = int(moves.argmax())
        how = (
            f"by {moves[i]:.3g} on average, where its mean size is {before[:, i].abs().mean():.3g}"
        )
        how = f"from {before[0, i]:+.3g} to {after[0, i]:+.3g}" if len(before) == 1 else how
        (cause, effect), name = self.added_arrow, (found.feature_names or [])[i]
        return [f"Adding {cause!r} → {effect!r} would move the value of {name!r} most: {how}."]

"""Rows of a table, explained by their columns."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._base import Cell, cell_text
from .._values import Values
from ._subject import Subject


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Subject):
    """What `explain_table` explains.

    Attributes:
        feature_values: Each row's value of each feature: a number, a text, NaN for a missing
            cell, or None for a column that was not given.
    """

    picture = "table"
    by_example: ClassVar[tuple[str, ...]] = ("feature_values",)

    feature_values: list[list[Cell]] | None

    def labels(self, names: list[str], example: int) -> list[str]:
        if self.feature_values is None:
            return names
        cells = zip(names, self.feature_values[example], strict=True)
        return [name if cell is None else f"{name} = {cell_text(cell)}" for name, cell in cells]

    def columns(self, found: Values) -> dict[str, Any]:
        if self.feature_values is None:
            return {}
        outputs = math.prod(found.values.shape[1:-1])
        return {"feature_value": [cell for row in self.feature_values for cell in row * outputs]}

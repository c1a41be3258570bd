"""A variable's parents, in the forms that the learners read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._columns import GRID, Column

FEW_CATEGORIES = 6
MIN_SHARED = 5  # the rows behind each leaf and each quantile, so that none is one row's value

Weights = dict[str, np.ndarray]


@dataclass
class Inputs:
    """The codes of the parents, each (rows,)."""

    columns: Sequence[Column]
    codes: Sequence[np.ndarray]
    n_rows: int

    def __getitem__(self, rows: np.ndarray) -> "Inputs":
        return Inputs(self.columns, [codes[rows] for codes in self.codes], len(rows))

    @cached_property
    def numbers(self) -> np.ndarray:
        """(rows, inputs): standardised numbers, and indicators where the categories are few."""
        parts = []
        for column, codes in zip(self.columns, self.codes, strict=True):
            if not (size := len(column.categories)):
                parts.append((codes - column.center) / column.scale)
            elif size <= FEW_CATEGORIES:
                parts += [codes == category for category in range(size <= 2, size)]
        return np.array(parts, dtype=float).reshape(-1, self.n_rows).T

    def cells(self, parent: int) -> np.ndarray:
        """A parent's category, or the point of its column's grid that is nearest."""
        column, codes = self.columns[parent], self.codes[parent]
        if not column.categories:
            codes = (column.place(codes) * (GRID - 1) + 0.5).clip(0, GRID - 1)
        return codes.astype(np.intp)


@dataclass
class Sample:
    """What a mean is learnt from."""

    inputs: Inputs
    targets: np.ndarray  # (rows, 1) standardised, or (rows, categories) one-hot
    is_categorical: bool
    noise: float = 1.0  # the least held-out squared error of the simpler learners

"""What is asked of each kind of table."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..._base import suggestion


class Cells(ABC):
    """One pool of lines: the `n_rows` explained rows, and then the `n_background` others.

    Attributes:
        retyped: The columns whose type differs between the two tables. The pool has one for each.
    """

    def __init__(self, rows: Any, background: Any, names: Sequence[Hashable]) -> None:
        self._given, self.names = (rows, background), list(names)
        self.n_rows, self.n_background = len(rows), len(background)
        self.retyped: list[Hashable] = []

    @abstractmethod
    def column(self, position: int) -> pd.Series: ...

    @abstractmethod
    def mix(self, lines: np.ndarray) -> Any:
        """A table of the user's kind, whose cell (i, j) is column j of the line `lines[i, j]`."""

    @abstractmethod
    def _part(self, table: Any, lines: slice) -> Any:
        """Some lines of a table that was given, which `predict` may write into."""

    def untouched(self, size: int) -> Iterator[tuple[np.ndarray, Any]]:
        """The two tables in their own types, in parts of this size, each with its lines."""
        for first, table in zip((0, self.n_rows), self._given, strict=True):
            for start in range(0, len(table), size):
                part = self._part(table, slice(start, start + size))
                yield first + start + np.arange(len(part)), part

    def turn_to_floats(self) -> bool:
        """For a module that refused integers. It tells whether that changes the tables."""
        return False

    def fingerprints(self) -> np.ndarray:
        """A random 64-bit number for each cell, the same for the equal cells of a column."""
        generator, columns = np.random.default_rng(0), []
        for position in range(len(self.names)):
            codes, distinct = self._keys(position).factorize()
            columns.append(generator.integers(2**64, size=len(distinct) + 1, dtype="u8")[codes])
        return np.stack(columns, axis=1)

    def _keys(self, position: int) -> pd.Series:
        """A column in which only those cells are equal that no model can tell apart."""
        if (column := self.column(position)).dtype == object:  # 1 equals True; a list has no hash.
            return pd.Series([c if type(c) is str else id(c) for c in column], dtype=object)
        # Nor have Arrow's lists and structs.
        return column.map(repr) if column.dtype.type in (list, dict) else column


def check_columns(rows: Any, background: Any) -> None:
    """Of two DataFrames, the background must have each column of the rows."""
    for name in rows.columns:
        if name not in background.columns:
            others = [other for other in background.columns if other not in rows.columns]
            hint = suggestion(name, others or background.columns)
            raise ValueError(f"background has no column {name!r}, which rows has. {hint}")


def two_types(name: Hashable, first: object, second: object) -> TypeError:
    return TypeError(
        f"The column {name!r} is {first} in one of rows and background, and {second} in the "
        "other. Give it one type in both."
    )


def holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column.dropna().astype(object).infer_objects())

"""The cells of arrays and tensors."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ._cells import Cells


class ArrayCells(Cells):
    """With a tensor as `like`, tables are tensors on its device, and floats have its type."""

    def __init__(self, rows: np.ndarray, background: np.ndarray, like: Tensor | None) -> None:
        if rows.shape[1] != background.shape[1]:
            raise ValueError(
                f"rows has {rows.shape[1]} columns and background has {background.shape[1]}. "
                "Pass the same columns in both."
            )
        super().__init__(rows, background, range(rows.shape[1]))
        dtype = rows.dtype if _fits(background, rows.dtype) else None
        self._pool = np.concatenate([rows, background], dtype=dtype, casting="unsafe")
        self._like, self._has_integers = like, self._pool.dtype.kind in "iu"
        if rows.dtype != background.dtype:
            self.retyped = self.names

    def column(self, position: int) -> pd.Series:
        cells = self._pool[:, position]
        return pd.Series(cells, dtype=object if cells.dtype == object else None)

    def mix(self, lines: np.ndarray) -> Any:
        return self._for_the_model(np.take_along_axis(self._pool, lines, axis=0))

    def turn_to_floats(self) -> bool:
        had_integers, self._has_integers = self._has_integers, False
        return had_integers and self._like is not None and self._like.is_floating_point()

    def _part(self, table: np.ndarray, lines: slice) -> Any:
        return self._for_the_model(table[lines].copy())

    def _for_the_model(self, table: np.ndarray) -> Any:
        if self._like is None:
            return table
        tensor = torch.from_numpy(table.astype(float) if table.dtype == object else table)
        if self._like.is_floating_point():
            tensor = tensor.to(torch.int64 if self._has_integers else self._like.dtype)
        return tensor.to(self._like.device)


def _fits(table: np.ndarray, dtype: np.dtype) -> bool:
    """Whether the type keeps every cell. Floats may be rounded, as in a DataFrame."""
    if not {table.dtype.kind, dtype.kind} <= set("biuf"):
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        return table.dtype.kind == "f" == dtype.kind or np.array_equal(table.astype(dtype), table)

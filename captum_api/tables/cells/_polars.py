"""The cells of polars DataFrames. polars is imported only by those who pass one."""

from typing import Any

import numpy as np
import pandas as pd

from ._cells import Cells, check_columns, two_types


class PolarsCells(Cells):
    """A column whose type differs between the tables gets polars' own type for the two."""

    def __init__(self, rows: Any, background: Any) -> None:
        import polars as pl

        check_columns(rows, background)
        background = background[rows.columns]
        super().__init__(rows, background, rows.columns)
        self._columns, self._frame = [], pl.DataFrame
        for own, other in zip(rows, background, strict=True):
            mismatch = two_types(own.name, own.dtype, other.dtype)
            kinds = {c.dtype.is_numeric() for c in (own, other) if c.null_count() < len(c)}
            if len(kinds) > 1:  # polars would write the numbers as text.
                raise mismatch
            try:
                pool = pl.concat([own.to_frame(), other.to_frame()], how="vertical_relaxed")
            except pl.exceptions.PolarsError as error:
                raise mismatch from error
            self._columns.append(pool.to_series().rechunk())
            self.retyped += [own.name] * (own.dtype != other.dtype)

    def column(self, position: int) -> pd.Series:
        column = self._columns[position]
        return pd.Series(column.to_list(), dtype=object, name=column.name).infer_objects()

    def mix(self, lines: np.ndarray) -> Any:
        pairs = zip(self._columns, np.ascontiguousarray(lines.T), strict=True)
        return self._frame([column.gather(chosen) for column, chosen in pairs])

    def _part(self, table: Any, lines: slice) -> Any:
        return table[lines].clone()

    def _keys(self, position: int) -> pd.Series:
        """To pandas, a null and NaN would be the same."""
        return pd.Series(self._columns[position].hash().to_numpy())

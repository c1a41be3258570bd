"""The cells of pandas DataFrames."""

import numpy as np
import pandas as pd

from ..._base import listed
from ._cells import Cells, check_columns, holds_numbers, two_types


class PandasCells(Cells):
    """A column has the rows' type where that fits, or without `typed_rows` the background's."""

    def __init__(self, rows: pd.DataFrame, background: pd.DataFrame, typed_rows: bool) -> None:
        for role, frame in ("rows", rows), ("background", background):
            if twice := set(frame.columns[frame.columns.duplicated()]) & set(rows.columns):
                raise ValueError(f"{role} has the column {listed(twice)} twice. Rename one.")
        check_columns(rows, background)
        self._header, background = rows.columns, background.loc[:, rows.columns]
        super().__init__(rows, background, list(rows.columns))
        order = 1 if typed_rows else -1
        pairs = [_in_one_type(*(rows[name], background[name])[::order]) for name in self.names]
        self._columns = [pd.concat(pair[::order], ignore_index=True) for pair in pairs]
        self.retyped = [name for name in self.names if _type(rows[name]) != _type(background[name])]
        if not typed_rows:
            self._given = self.mix(np.zeros((1, len(self.names)), dtype=int)), background

    def column(self, position: int) -> pd.Series:
        return self._columns[position]

    def mix(self, lines: np.ndarray) -> pd.DataFrame:
        columns = [
            pd.Series(column.array.take(chosen), dtype=column.dtype, copy=False)
            for column, chosen in zip(self._columns, lines.T, strict=True)
        ]
        frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
        frame.columns = self._header
        return frame

    def _part(self, table: pd.DataFrame, lines: slice) -> pd.DataFrame:
        return table.iloc[lines].copy()


def _type(column: pd.Series) -> tuple[object, list[object]]:
    """pandas takes unordered categories in another order for the same type."""
    return column.dtype, list(getattr(column.dtype, "categories", ()))


def _in_one_type(first: pd.Series, second: pd.Series) -> list[pd.Series]:
    """Both columns in the first's type or, if the second's cells do not fit it, in the second's."""
    if isinstance(first.dtype, pd.CategoricalDtype):
        return [
            column.astype(object).astype(_categories(first, second)) for column in (first, second)
        ]
    if first.dtype == second.dtype:
        return [first, second]
    if (converted := _converted(second, first)) is not None:
        return [first, converted]
    if (converted := _converted(first, second)) is not None:
        return [converted, second]
    if holds_numbers(first) and holds_numbers(second):  # Long integers beside short floats
        widened = [_converted(column, pd.Series([0.0])) for column in (first, second)]
        if all(column is not None for column in widened):
            return widened
    raise two_types(first.name, first.dtype, second.dtype)


def _categories(first: pd.Series, second: pd.Series) -> pd.CategoricalDtype:
    """The first's if they hold all cells, else the second's if those do, else both together."""
    own, ordered = first.cat.categories, first.cat.ordered
    if not len(new := pd.Index(second.dropna().unique().tolist()).difference(own)):
        return first.dtype
    if isinstance(second.dtype, pd.CategoricalDtype) and own.isin(second.cat.categories).all():
        return pd.CategoricalDtype(second.cat.categories, ordered)
    if ordered:
        raise TypeError(
            f"The column {first.name!r} has the ordered categories {listed(own)} in one of rows "
            f"and background, which do not say where the other's {listed(new)} belongs. Give "
            "both tables all the categories, with `astype`."
        )
    return pd.CategoricalDtype(own.append(new))


def _converted(column: pd.Series, like: pd.Series) -> pd.Series | None:
    """The column in the type of `like`, unless that changes a cell or puts numbers among text."""
    is_number = holds_numbers(column)
    if like.isna().all() and column.notna().any() and not is_number:
        return None
    if like.dtype == object and is_number != holds_numbers(like) and column.notna().any():
        return None
    try:
        converted = column.astype(like.dtype)
    except (TypeError, ValueError, NotImplementedError):
        return None
    if like.dtype.kind == "f" == column.infer_objects().dtype.kind:
        return converted  # The model may take one precision only. `Predictor` checks the effect.
    same = converted.isna().equals(column.isna())
    return converted if same and converted.dropna().tolist() == column.dropna().tolist() else None

"""From the user's two tables to their cells."""

import sys
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._base import listed
from ._arrays import ArrayCells
from ._cells import Cells, holds_numbers
from ._pandas import PandasCells
from ._polars import PolarsCells


def gather(rows: Any, background: Any, names: Iterable[str] | None, like: Tensor | None) -> Cells:
    """`like` is a weight of the model, if that needs tensors. `names` are an array's columns."""
    if isinstance(rows, Tensor) and (like is None or rows.is_floating_point()):
        like = rows.new_empty(0)
    typed_rows = not isinstance(rows, pd.Series)  # One row's cells have lost their columns' types.
    rows, background = _as_table("rows", rows), _as_table("background", background)
    if (kind := _kind(rows)) != _kind(background):
        raise TypeError(
            f"rows is {kind} and background is {_kind(background)}, so their columns cannot be "
            "matched. Pass two tables of one kind."
        )
    cells: Cells
    if isinstance(rows, np.ndarray):
        cells = ArrayCells(rows, background, like)
    else:
        is_pandas = isinstance(rows, pd.DataFrame)
        cells = (
            PandasCells(rows, background, typed_rows)
            if is_pandas
            else PolarsCells(rows, background)
        )
        cells = cells if like is None else _as_numbers(cells, like)
    if names is not None:
        given: list[Hashable] = [names] if isinstance(names, str) else list(names)
        if len(given) != len(cells.names):
            raise ValueError(
                f"feature_names has {len(given)} name(s) for {len(cells.names)} column(s). Pass "
                "one for each column; a group takes its name from `groups`."
            )
        cells.names = given
    return cells


def _kind(table: object) -> str | None:
    if "polars" in sys.modules and isinstance(table, sys.modules["polars"].DataFrame):
        return "a polars DataFrame"
    if isinstance(table, pd.DataFrame):
        return "a pandas DataFrame"
    return "an array" if isinstance(table, np.ndarray) else None


def _as_table(role: str, table: Any) -> Any:
    if isinstance(table, Tensor):
        table = table.detach().cpu()
        table = (table.float() if table.dtype == torch.bfloat16 else table).numpy()
    elif isinstance(table, np.matrix):  # As from a sparse matrix's `todense`.
        table = np.asarray(table)
    elif isinstance(table, pd.Series):
        table = table.to_frame().T.infer_objects()
    if _kind(table) is None:
        raise TypeError(
            f"{role} is a {type(table).__name__}. Pass a DataFrame of pandas or polars, a NumPy "
            "array or a tensor, with one row for each example."
        )
    if len(table.shape) != 2 or 0 in table.shape:
        raise ValueError(
            f"{role} has shape {table.shape}. Pass (rows, columns) with at least one of each, "
            "such as x[None] for one row."
        )
    return table


def _as_numbers(cells: Cells, like: Tensor) -> ArrayCells:
    columns = list(map(cells.column, range(len(cells.names))))
    if odd := [c.name for c in columns if not holds_numbers(c) and c.notna().any()]:
        raise TypeError(
            f"A torch module gets a tensor, but {listed(odd)} holds no numbers. Pass a function "
            "that encodes a DataFrame and calls the module."
        )
    if all(c.dtype.kind in "iu" and c.notna().all() for c in columns):
        pool = np.stack([c.to_numpy(np.int64) for c in columns], axis=1)
    else:
        pool = np.stack(
            [c.astype(object).to_numpy(float, na_value=np.nan) for c in columns], axis=1
        )
    numbers = ArrayCells(pool[: cells.n_rows], pool[cells.n_rows :], like)
    numbers.names = cells.names
    return numbers

"""From a table's columns to the numbers that mechanisms work on, and back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_complex_dtype, is_integer_dtype, is_numeric_dtype, is_string_dtype
from torch import Tensor

from .._base import listed, look_like_numbers, suggestion
from ._ancestry import Name

MAX_CATEGORIES = 200
GRID = 1024  # points between `low` and `high`, on which curves and trees work


@dataclass(frozen=True)
class Column:
    """A variable's float64 codes: its values, or their positions among `categories`.

    It is saved with a model, so none of its numbers is a cell that only one row has.
    """

    name: Name
    center: float = 0.0
    scale: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    categories: tuple[Any, ...] = ()
    ordered: bool | None = None  # None unless the column had pandas' category dtype
    bounds: tuple[float, float] = (-math.inf, math.inf)  # which no draw crosses
    levels: tuple[float, ...] = ()  # the values, if the rows share a few
    whole: bool = False
    integer_dtype: bool = False
    middle: float = 0.0  # with `width`, where most of the rows lie
    width: float = 1.0

    @property
    def reach(self) -> tuple[float, float]:
        """Beyond this, a value is far outside the fitted data."""
        return self.low - self.scale, self.high + self.scale

    @property
    def is_numeric(self) -> bool:
        """Whether the original values are numbers, as those of a column of 0 and 1 are."""
        return all(isinstance(category, int | float) for category in self.categories)

    def encode(self, values: pd.Series) -> Tensor:
        if self.categories:
            found, distinct = pd.factorize(values, use_na_sentinel=False)
            return torch.tensor([*map(self._position, distinct.tolist())]).double()[found]
        return torch.tensor(_finite_numbers(values, self.name))

    def standardise(self, codes: Tensor) -> Tensor:
        return (codes - self.center) / self.scale

    def restore(self, standardised: Tensor) -> Tensor:
        return standardised.double() * self.scale + self.center

    def indicators(self, codes: np.ndarray) -> np.ndarray:
        """(rows, 1) standardised, or (rows, categories) one-hot."""
        if self.categories:
            return np.eye(len(self.categories))[codes.astype(int)]
        return (codes[:, None] - self.center) / self.scale

    def decode(self, codes: Tensor) -> Any:
        """The original values, as an array for a DataFrame."""
        if not self.categories:
            as_integers = self.integer_dtype and not codes.frac().any()
            return (codes.long() if as_integers else codes.contiguous()).numpy()
        positions, categories = codes.long().numpy(), pd.Index(self.categories)
        if self.ordered is None:
            return categories.take(positions)
        return pd.Categorical.from_codes(positions, categories, ordered=self.ordered)

    def to_numbers(self, codes: Tensor) -> Tensor:
        """The original units in float64. A category that is no number stays its position."""
        if self.categories and self.is_numeric:
            return torch.tensor(self.categories, dtype=torch.float64)[codes.long()]
        return codes

    def from_numbers(self, numbers: np.ndarray) -> pd.Series:
        """The original values that a tensor's column stands for."""
        if self.is_numeric:
            return pd.Series(numbers)
        valid = np.isin(numbers, np.arange(len(self.categories))) | np.isnan(numbers)
        if not valid.all():
            raise ValueError(
                f"In a tensor, {self.name!r} is a position among {listed(self.categories)}, but "
                f"got {numbers[~valid][0]:g}. Pass a position from 0, or a DataFrame."
            )
        return pd.Series(numbers).map(dict(enumerate(self.categories)))

    def place(self, codes: np.ndarray) -> np.ndarray:
        """From 0 at `low` to 1 at `high`: evenly among most rows, by logarithms in the tails."""
        start, end = np.arcsinh((np.array([self.low, self.high]) - self.middle) / self.width)
        return (np.arcsinh((codes - self.middle) / self.width) - start) / (end - start)

    def conform(self, codes: Tensor, noise: Tensor) -> Tensor:
        """Draws as the column could hold them. Rounding is at random, which keeps the mean."""
        codes = codes.clamp(*self.bounds)
        if not (self.whole or self.levels):
            return codes
        chance = (noise.double() * 4096) % 1  # Its last digits say nothing about its size.
        rounded = (codes + chance).floor() if self.whole else codes
        if not self.levels:
            return rounded
        levels = torch.tensor(self.levels, dtype=torch.float64)
        upper = torch.searchsorted(levels, codes).clamp(1, len(levels) - 1)
        below, above = levels[upper - 1], levels[upper]
        level = torch.where(chance * (above - below) < codes - below, above, below)
        return torch.where((below <= codes) & (codes <= above), level, rounded)

    def is_far(self, codes: Tensor) -> Tensor:
        return (codes < self.reach[0]) | (codes > self.reach[1])

    def describe_far(self, code: Tensor) -> str:
        return (
            f"{self.name!r} is {float(code):.6g}, far outside the fitted data, which lie between "
            f"{self.low:.6g} and {self.high:.6g}"
        )

    def _position(self, value: object) -> int:
        if value in self.categories:
            return self.categories.index(value)
        if self.is_numeric and isinstance(value, float):  # it may have come through float32
            rounded = np.array(self.categories, dtype=np.float32) == np.float32(value)
            if rounded.sum() == 1:
                return int(rounded.argmax())
        raise ValueError(
            f"{self.name!r} has the category {value!r}, which the fitted data did not have. "
            f"They had {listed(self.categories)}."
        )


def describe(name: Name, values: pd.Series, categorical: bool) -> Column:
    """The coding of a column without missing values."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        seen = values.cat.remove_unused_categories().cat.categories.tolist()
        return Column(name, categories=_few(name, seen, len(values)), ordered=values.cat.ordered)
    values = values.infer_objects()
    if is_numeric_dtype(values) and not is_complex_dtype(values):
        numbers = _finite_numbers(values, name)
        if not categorical and values.nunique() > 2:
            return _summary(name, numbers, is_integer_dtype(values))
    elif not categorical:
        _check_is_text(name, values)
    distinct = values.drop_duplicates().tolist()
    distinct.sort(key=lambda v: (0, v) if isinstance(v, int | float) else (1, str(v).casefold()))
    return Column(name, categories=_few(name, distinct, len(values)))


def _summary(name: Name, numbers: np.ndarray, integer_dtype: bool) -> Column:
    """A column is bounded by 0, by 1 if it holds shares, and by an end that is a level."""
    distinct, counts = np.unique(numbers, return_counts=True)
    least, most, scale = float(distinct[0]), float(distinct[-1]), float(numbers.std())
    shared = distinct[counts > 1].tolist()
    has_levels = max(2, 2 * (counts == 1).sum() - 1) <= len(shared) <= MAX_CATEGORIES
    levels = tuple(shared) if has_levels else ()
    floor = least if least in levels else 0.0 if least >= 0 else -math.inf
    ceiling = most if most in levels else 0.0 if most <= 0 else math.inf
    if least >= 0 and 0.5 < most <= 1:
        ceiling = min(ceiling, 1.0)
    step = 10 ** math.floor(math.log10(scale / 2))  # The ends are rounded outwards to this.
    middle = float(np.sort(numbers)[len(numbers) // 4 : -(len(numbers) // 4)].mean())
    return Column(
        name,
        center=float(numbers.mean()),
        scale=scale,
        low=max(floor, (math.ceil(least / step) - 1.0) * step),
        high=min(ceiling, (math.floor(most / step) + 1.0) * step),
        bounds=(floor, ceiling),
        levels=levels,
        whole=bool((distinct % 1 == 0).all()),
        integer_dtype=integer_dtype,
        middle=middle,
        width=float(f"{3 * np.median(abs(distinct - middle)):.0e}"),
    )


def select(frame: pd.DataFrame, names: Sequence[Name]) -> pd.DataFrame:
    """The named columns, each of which must be there once."""
    labels = list(frame.columns)
    for name in names:
        if name not in labels:
            others = [label for label in labels if label not in names] or labels
            raise ValueError(f"The table has no column {name!r}. {suggestion(name, others)}")
        if labels.count(name) > 1:
            raise ValueError(f"The table has {labels.count(name)} columns {name!r}. Keep one.")
    return frame[list(names)]


def encode_rows(columns: Mapping[Name, Column], frame: pd.DataFrame, names: list[Name]) -> Tensor:
    """The codes (rows, names)."""
    check_complete(select(frame, names), "leave those rows out with `dropna()`")
    codes = torch.zeros(len(frame), len(names), dtype=torch.float64)
    for position, name in enumerate(names):
        codes[:, position] = columns[name].encode(frame[name])
    return codes


def check_complete(frame: pd.DataFrame, remedy: str) -> None:
    missing = frame.isna()
    if missing.any(axis=None):
        counts = ", ".join(f"{count} in {name!r}" for name, count in missing.sum().items() if count)
        raise ValueError(
            f"{missing.any(axis=1).sum()} of {len(frame)} rows have missing values ({counts}). "
            f"Fill them in, or {remedy}."
        )


def _finite_numbers(values: pd.Series, name: Name) -> np.ndarray:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, copy=True, na_value=np.nan)
    bad = ~np.isfinite(numbers)
    if bad.any():
        raise ValueError(
            f"{name!r} must hold finite numbers, but {bad.sum()} of its {len(bad)} values are not, "
            f"such as {values[bad].tolist()[0]!r}."
        )
    return numbers


def _check_is_text(name: Name, values: pd.Series) -> None:
    if not is_string_dtype(values.dtype):
        raise TypeError(f"{name!r} has the type {values.dtype}. Convert it to numbers or strings.")
    is_number = pd.to_numeric(values, errors="coerce").notna()
    if values.nunique() > 2 and look_like_numbers(values.astype(str)):
        example = (values if is_number.all() else values[~is_number]).tolist()[0]
        raise ValueError(
            f"{name!r} looks like numbers, but holds text such as {example!r}. Remove any unit and "
            f"convert it with `pandas.to_numeric`, or pass `categorical=[{name!r}]`."
        )


def _few(name: Name, categories: list[Any], n_rows: int) -> tuple[Any, ...]:
    most = min(MAX_CATEGORIES, max(10, n_rows // 2))
    if len(categories) > most:
        raise ValueError(
            f"{name!r} has {len(categories)} categories ({listed(categories, 3)}), and at most "
            f"{most} can be fitted to {n_rows} rows. Merge them, or convert them to numbers."
        )
    return tuple(c.item() if isinstance(c, np.number | np.bool_) else c for c in categories)

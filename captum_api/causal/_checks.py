"""Checks of a table before the fit, and of a mechanism against the table after it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .._base import listed
from ._ancestry import Name
from ._columns import Column

MIN_ROWS = 10
COLLINEAR = 1e-8  # the share of a parent's variance that the others leave unexplained


def complete_rows(data: Mapping[Name, np.ndarray], names: Sequence[Name]) -> np.ndarray:
    return np.flatnonzero(~np.isnan([data[name] for name in names]).any(0))


def check_rows(count: int, names: Sequence[Name]) -> None:
    if count < MIN_ROWS:
        raise ValueError(
            f"Fitting needs at least {MIN_ROWS} complete rows of {listed(names)}, but got {count}."
        )


def check_parents(name: Name, columns: Sequence[Column], codes: Sequence[np.ndarray]) -> None:
    """Refuse a parent that is a linear function of the others, if the rows are enough to tell."""
    blocks = [column.indicators(x) for column, x in zip(columns, codes, strict=True)]
    owners = np.arange(len(blocks)).repeat([block.shape[1] for block in blocks])
    if len(blocks) < 2 or len(blocks[0]) < len(owners) + 5:
        return
    covariance = np.cov(np.hstack(blocks).T)
    for parent, column in reversed(list(enumerate(columns))):
        own, others = covariance[owners == parent], owners != parent
        slopes = np.linalg.lstsq(covariance[others][:, others], own[:, others].T, rcond=1e-11)[0]
        variance = own[:, ~others].trace()
        if variance - (own[:, others] @ slopes).trace() < COLLINEAR * variance > 1e-20:
            sources = np.unique(owners[others][abs(slopes).max(1) > 1e-4])
            raise inseparable(name, column.name, [columns[i].name for i in sources])


def inseparable(name: Name, parent: Name, sources: Sequence[Name]) -> ValueError:
    return ValueError(
        f"In this table {parent!r} follows exactly from {listed(sources)}, and all are parents of "
        f"{name!r}, so the data cannot tell their effects apart. Remove the arrow from "
        f"one of them to {name!r}."
    )


def loses_to_constant(predicted: np.ndarray, observed: np.ndarray) -> bool:
    """Whether held-out predictions are clearly worse than the mean of the other rows."""
    n = len(observed)
    own = np.square(predicted - observed).reshape(n, -1).sum(1)
    constant = np.square((observed - observed.mean(0)) * n / (n - 1)).reshape(n, -1).sum(1)
    excess = own - 1.1 * constant
    is_steady = excess.mean() > 3 * excess.std() / math.sqrt(n)
    is_gross = own.sum() > (2 + 100 / n) * constant.sum()  # One row can cause it.
    return bool(constant.any() and (is_steady or is_gross))


def mismatch(column: Column, drawn: np.ndarray, observed: np.ndarray) -> str | None:
    """How the draws differ from the table by more than chance and a tolerance, if they do."""
    ours, theirs = column.indicators(drawn).mean(0), column.indicators(observed)
    chance = 1 / math.sqrt(len(observed))
    gaps = abs(ours - theirs.mean(0)) - (0.1 + 4 * chance) * theirs.std(0)
    if column.categories:
        worst = gaps.argmax()
        shares = f"{ours[worst]:.1%} of its draws and {theirs[:, worst].mean():.1%} of the table"
        return f"{column.categories[worst]!r} has {shares}" if gaps[worst] > 0.02 else None
    if not gaps[0] <= 0:
        return f"its draws have the mean {drawn.mean():.4g}, and the table {observed.mean():.4g}"
    width, wanted = spread(drawn), spread(observed)
    most = 1.5 + 5 * chance * observed.std() / wanted  # Long tails make it less sure.
    if not wanted / most <= width <= wanted * most:
        return f"its draws have the spread {width:.4g}, and the table {wanted:.4g}"
    return None


def spread(values: np.ndarray) -> float:
    """The mean distance from the mean, which one row cannot decide as it can a variance."""
    return float(abs(values - values.mean()).mean()) or math.ulp(0)

"""How a number scatters around its mean: a summary of the table that holds none of its rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ._columns import Column
from ._means import MIN_SHARED

ROWS_PER_BAND, MAX_BANDS, MAX_SLICES = 100, 16, 2048


@dataclass(frozen=True)
class Noise:
    """Rows with a like fitted mean form a *band*, whose values are cut into equally likely slices.

    A draw is a slice of its band, moved so that the band has the mean that is asked for.
    """

    column: Column
    edges: np.ndarray  # (bands − 1,): the fitted means at which the bands meet
    slices: np.ndarray  # (bands, slices): the mean of each, in ascending order

    @classmethod
    def of(cls, column: Column, values: np.ndarray, means: np.ndarray | None = None) -> "Noise":
        """`means` are the rows' held-out predictions. A variable without parents has one band."""
        n_bands = 1 if means is None else min(max(len(values) // ROWS_PER_BAND, 1), MAX_BANDS)
        means = np.zeros_like(values) + values.mean() if means is None else means
        n_slices = min(len(values) // MIN_SHARED, MAX_SLICES) // n_bands
        centres, slices = [], []
        for rows in np.array_split(means.argsort(), n_bands):
            y, mean, centre = values[rows], means[rows], means[rows].mean()
            # A zero that the mean did not foresee stays a zero.
            stays = np.isin(y, column.bounds) & (abs(mean - y) > 0.1 * abs(centre - y))
            level = np.where(stays, y, y - (mean - centre)).clip(*column.bounds)
            centres.append(centre)
            slices.append(_sliced(np.sort(level), np.ones(len(rows)), n_slices))
        return cls(column, (np.add(centres[1:], centres[:-1])) / 2, np.stack(slices))

    def resampled(self, n_rows: int, generator: np.random.Generator) -> "Noise":
        """As another table of that size might have given it."""
        weights = generator.gamma(n_rows / self.slices.size, size=self.slices.shape)
        bands = zip(self.slices, weights, strict=True)
        return replace(self, slices=np.stack([_sliced(s, w, len(s)) for s, w in bands]))

    def draw(self, means: np.ndarray | None, uniform: np.ndarray) -> np.ndarray:
        """Values with these means, or as the table has them. `uniform` lies in [0, 1]."""
        n_slices = self.slices.shape[1]
        place = np.minimum(uniform * n_slices, n_slices - 1e-9)
        index = place.astype(np.intp)
        within = place - index - 0.5
        if means is None:
            return self.slices.take(index) + within * self._widths.take(index)
        band = self.edges.searchsorted(means)
        index += band * n_slices
        move = means - self.slices.mean(1).take(band)
        share = self._shares.take(index + (move > 0) * self.slices.size)
        # A slice narrows as it nears a bound, and so never crosses it.
        values = self.slices.take(index) + move * share
        room = np.minimum(values - self.column.bounds[0], self.column.bounds[1] - values)
        return values + within * np.minimum(self._widths.take(index), 2 * room)

    @cached_property
    def _widths(self) -> np.ndarray:
        """Draws spread evenly around a slice's mean. Tied slices have no width, and stay exact."""
        gaps = np.diff(self.slices)
        widths = np.minimum(np.c_[gaps[:, :1], gaps], np.c_[gaps, gaps[:, -1:]])
        return np.minimum(widths, 2 * abs(self.slices[..., None] - self.column.bounds).min(-1))

    @cached_property
    def _shares(self) -> np.ndarray:
        """(2, bands, slices): each slice's part of a move down, and of one up.

        Towards a bound, a slice moves in proportion to its distance, and so never crosses it. A
        band with a long tail stretches away from its bound in the same way. Any other move is even.
        """
        below, above = (abs(self.slices - bound) for bound in self.column.bounds)
        parts = []
        for ahead, behind in (below, above), (above, below):
            has_tail = self.slices.std(1, keepdims=True) > behind.mean(1, keepdims=True)
            parts.append(ahead if np.isfinite(ahead).all() else np.where(has_tail, behind, 1))
        shares = np.where(np.any(parts, axis=-1, keepdims=True), parts, 1)
        return shares / shares.mean(-1, keepdims=True)


def _sliced(ascending: np.ndarray, weights: np.ndarray, n_slices: int) -> np.ndarray:
    """The means of equally heavy slices, whose own mean is therefore that of the values."""
    mass = np.r_[0, weights.cumsum()] / weights.sum()
    sums = np.r_[0, (np.diff(mass) * (ascending - ascending[0])).cumsum()]
    means = np.diff(np.interp(np.linspace(0, 1, n_slices + 1), mass, sums)) * n_slices
    return np.sort(ascending[0] + means).clip(max=ascending[-1])

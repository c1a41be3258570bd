"""The usual mechanism: a fitted mean with the table's own scatter, and the choice among means."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from ._ancestry import Name
from ._checks import complete_rows, loses_to_constant
from ._columns import Column
from ._means import LEARNERS, Inputs, Sample, Weights, predict
from ._noise import Noise

MAX_ROWS, MANY_ROWS = 50_000, 2500  # A table of many rows gets 2 folds, and any other 5.
NETWORK_ROWS, SMOOTH_CATEGORIES = 300, 10
# The standard errors by which a kind must beat the simpler ones.
HURDLES = {"smooth": 0.5, "network": 1, "trees": 1}

Record = dict[str, Any]


@dataclass
class Regression:
    """It reads and gives codes. Without parents, its kind is "observed"."""

    column: Column
    parents: Sequence[Column]
    kind: str
    weights: Weights
    noise: Noise | None = None  # Categories have none.
    shift: float = 0.0  # added to a number's mean

    def mean(self, inputs: Inputs) -> np.ndarray:
        """(rows,), or the categories' probabilities (rows, categories)."""
        column, predicted = self.column, predict(self.kind, self.weights, inputs)
        if column.categories:
            return softmax(predicted, axis=1)
        mean = predicted[:, 0] * column.scale + column.center
        if self.kind != "linear":  # Only a plane is trusted beyond the table.
            mean = mean.clip(*column.reach)
        return (mean + self.shift).clip(*column.bounds)

    def draw(self, parents: Sequence[Tensor], sources: Sequence[Tensor], mean: bool) -> Tensor:
        inputs = Inputs(self.parents, [codes.numpy() for codes in parents], len(sources[0]))
        expected = self.mean(inputs)
        if mean:
            return torch.from_numpy(expected)
        uniform = torch.special.ndtr(sources[0].double()).numpy()
        if self.noise:
            return torch.from_numpy(self.noise.draw(expected if parents else None, uniform))
        return torch.from_numpy((expected.cumsum(1)[:, :-1] < uniform[:, None]).sum(1)).double()


class Regressions:
    """The candidates for one variable, each scored on rows that it did not see.

    Attributes:
        ranking: The kinds that were tried, the preferred one first.
    """

    def __init__(
        self,
        column: Column,
        parents: Sequence[Column],
        data: Mapping[Name, np.ndarray],
        kind: str,
        seed: Sequence[int],
    ) -> None:
        self.column, self.parents, self.generator = column, parents, np.random.default_rng(seed)
        rows = complete_rows(data, [c.name for c in (column, *parents)])
        self.rows = self.generator.permutation(rows)[: MAX_ROWS if parents else None]
        self.values, n = data[column.name][self.rows], len(self.rows)
        inputs = Inputs(parents, [data[parent.name][self.rows] for parent in parents], n)
        targets = column.indicators(self.values)
        self.observed = targets if column.categories else self.values
        self.sample = Sample(inputs, targets, bool(column.categories), targets.var(0).mean())
        n_folds = 2 if n > MANY_ROWS else 5
        self.folds = np.arange(n) % n_folds == np.arange(n_folds)[:, None]
        others = np.stack([self.observed[~unseen].mean(0) for unseen in self.folds])
        self.constant = self._losses(others[self.folds.argmax(0)])
        self.held_out = {each: self._cross_validated(each) for each in self._kinds(kind)}
        self.losses = {each: self._losses(means) for each, means in self.held_out.items()}
        self.ranking = self._ranked()

    def mechanisms(self) -> dict[Name, Regression]:
        """The preferred kind, fitted to all rows."""
        kind, noise = self.ranking[0], None
        if not self.column.categories:
            means = self.held_out[kind] if self.parents else None
            noise = Noise.of(self.column, self.values, means)
        (weights,) = self._learn(kind, np.ones((1, len(self.rows))))
        self.fit = Regression(self.column, self.parents, kind, weights, noise)
        return {self.column.name: self.fit}

    def refits(self, count: int) -> list[dict[Name, Regression]]:
        """Each gives the rows random weights, and takes the kind that is best under them."""
        fit, n, generator = self.fit, len(self.rows), self.generator
        row_weights = generator.exponential(size=(count, n))
        rivals = [k for k in self.ranking if k == fit.kind or self._has_signal(k)]
        winners = (row_weights @ np.stack([self.losses[kind] for kind in rivals], 1)).argmin(1)
        refits = []
        for winner in np.unique(winners):
            for weights in self._learn(rivals[winner], row_weights[winners == winner], refit=True):
                noise = fit.noise and fit.noise.resampled(n, generator)
                refits.append(Regression(self.column, self.parents, rivals[winner], weights, noise))
        return [{self.column.name: refits[i]} for i in generator.permutation(count)]

    def report(self) -> dict[Name, Record]:
        kind = self.ranking[0]
        record: Record = {each: self._log_likelihood(each) for each in self.losses}
        record["log_likelihood"] = record[kind]
        record["mechanism"] = "categorical " * bool(self.column.categories) + kind
        record["loses"] = loses_to_constant(self.held_out[kind], self.observed)
        if self.column.categories:
            record["accuracy"] = float((self.held_out[kind].argmax(1) == self.values).mean())
        else:
            record["r2"] = float(1 - self.losses[kind].mean() / (self.constant.mean() or math.nan))
        return {self.column.name: record}

    def residuals(self, n_rows: int) -> np.ndarray:
        """(rows of the table, outputs): the held-out errors, or NaN for a row that was not used."""
        errors = (self.observed - self.held_out[self.ranking[0]]).reshape(len(self.rows), -1)
        residuals = np.full((n_rows, errors.shape[1]), np.nan)
        residuals[self.rows] = errors / self.column.scale
        return residuals

    def _kinds(self, kind: str) -> list[str]:
        n_categories = len(self.column.categories)
        if not self.parents:
            return ["observed"]
        if kind != "auto" or n_categories == 1:
            return [kind if n_categories != 1 else "linear"]
        skipped = {
            "smooth": n_categories > SMOOTH_CATEGORIES,
            # With one parent, curves do all that it can.
            "network": len(self.parents) < 2 or len(self.rows) < NETWORK_ROWS,
        }
        return [each for each in LEARNERS if not skipped.get(each)]

    def _cross_validated(self, kind: str) -> np.ndarray:
        """Each row's mean, from the fit of the other folds."""
        means, folds = np.empty_like(self.observed), self.folds
        for weights, unseen in zip(self._learn(kind, 1.0 - folds), folds, strict=True):
            fit = Regression(self.column, self.parents, kind, weights)
            means[unseen] = fit.mean(self.sample.inputs[np.flatnonzero(unseen)])
        error = np.square(means - self.observed).mean() / self.column.scale**2
        self.sample.noise = min(self.sample.noise, error)
        return means

    def _learn(self, kind: str, row_weights: np.ndarray, refit: bool = False) -> list[Weights]:
        learner = LEARNERS[kind if self.parents else "linear"]
        return learner(self.sample, row_weights, self.generator, refit)

    def _losses(self, means: np.ndarray) -> np.ndarray:
        """Each row's squared error, or for a category minus the log of its probability."""
        if self.column.categories:
            return -np.log((means * self.observed).sum(1) + 0.1 / len(self.rows))
        return np.square((means - self.values) / self.column.scale)

    def _log_likelihood(self, kind: str) -> float:
        loss = max(float(self.losses[kind].mean()), 1e-12)
        if self.column.categories:
            return -loss
        return -0.5 * math.log(2 * math.pi * math.e * loss * self.column.scale**2)

    def _ranked(self) -> list[str]:
        """A richer kind must beat both the simpler ones and a constant."""
        best, *richer = self.losses
        for kind in richer:
            if self._beats(kind, self.losses[best]) and self._has_signal(kind):
                best = kind
        return sorted(self.losses, key=lambda kind: (kind != best, self.losses[kind].mean()))

    def _has_signal(self, kind: str) -> bool:
        """A tree without a split may beat a constant by a hair, and would claim an exact 0."""
        return self._beats(kind, self.constant - 2 * self.constant.mean() / len(self.rows))

    def _beats(self, kind: str, rival: np.ndarray) -> bool:
        gain = rival - self.losses[kind]
        return bool(gain.mean() > HURDLES.get(kind, 0) * gain.std() / math.sqrt(len(gain)) + 1e-7)

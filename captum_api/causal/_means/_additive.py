"""A sum of slopes, of an effect for each category and, if curved, of curves and products.

It is one ridge regression. Each group of its terms has a prior variance of its own, which the
data choose (MacKay's evidence updates), so what they do not support shrinks to nothing.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from .._columns import GRID, Column
from ._inputs import FEW_CATEGORIES, Inputs, Sample, Weights

MAX_COSINES, MAX_LEVELS, MAX_FACTORS = 128, 100, 12
EVIDENCE_STEPS, NEWTON_STEPS = 25, 7
LEAST_NOISE = 1e-7


class Design(NamedTuple):
    matrix: np.ndarray  # (rows, terms): the slopes, the products, then each parent's basis
    groups: np.ndarray  # (terms,); group 0 holds the slopes
    doubted: np.ndarray  # (terms,): what a refit may use although the fit found no evidence
    pairs: np.ndarray  # (products, 2)
    bases: dict[int, np.ndarray]  # for a parent, (its cells, terms)


class Prior(NamedTuple):
    variances: np.ndarray  # (terms,)
    noise: float


def additive_design(inputs: Inputs, curved: bool) -> Design:
    numbers = inputs.numbers
    n_factors = numbers.shape[1] * (curved and numbers.shape[1] <= MAX_FACTORS)
    pairs = np.array([*combinations_with_replacement(range(n_factors), 2)], int).reshape(-1, 2)
    parts, bases = [numbers, numbers[:, pairs[:, 0]] * numbers[:, pairs[:, 1]]], {}
    groups = [(numbers.shape[1], True), *[(1, n_factors <= 3)] * len(pairs)]
    n_curves = max(1, sum(not column.categories for column in inputs.columns))
    n_cosines = min(min(inputs.n_rows // 6, 2 * MAX_COSINES) // n_curves, MAX_COSINES)
    for parent, column in enumerate(inputs.columns):
        if blocks := list(_basis(column, curved, n_cosines)):
            bases[parent] = np.hstack([block for block, _ in blocks])
            parts.append(bases[parent][inputs.cells(parent)])
            groups += [(block.shape[1], doubted) for block, doubted in blocks]
    matrix = np.hstack(parts)
    # A category of one row gets no effect of its own, which would be that row's value.
    matrix[:, np.count_nonzero(matrix, axis=0) == 1] = 0
    sizes, doubted = zip(*groups, strict=True)
    return Design(
        matrix, np.arange(len(sizes)).repeat(sizes), np.repeat(doubted, sizes), pairs, bases
    )


def _basis(column: Column, curved: bool, n_cosines: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Groups of functions of a parent's cell, and whether each is doubted."""
    if len(column.categories) > FEW_CATEGORIES:
        yield np.eye(len(column.categories)), True
    if column.categories or not curved:
        return
    grid = np.linspace(0, 1, GRID)[:, None]
    yield 4 * grid - 2, False
    if 0 < len(column.levels) <= MAX_LEVELS:
        nearest = abs(grid - column.place(np.array(column.levels))).argmin(1)
        yield np.eye(len(column.levels))[nearest], False
        n_cosines = min(n_cosines, len(column.levels) // 2)
    for octave in np.split(np.arange(1, n_cosines + 1), [2, 4, 8, 16, 32, 64]):
        if len(octave):
            yield np.cos(np.pi * grid * octave), False


def fit_additive(
    sample: Sample,
    row_weights: np.ndarray,
    generator: np.random.Generator,
    refit: bool = False,
    *,
    curved: bool,
) -> list[Weights]:
    """A refit shrinks towards a draw from the prior, so that refits show what shrinking hides."""
    design = additive_design(sample.inputs, curved)
    if not refit:
        return [_named(design, _fit(design, sample, weights)[0]) for weights in row_weights]
    _, priors = _fit(design, sample, np.ones(sample.inputs.n_rows))
    return [_named(design, _fit(design, sample, w, priors, generator)[0]) for w in row_weights]


def _fit(
    design: Design,
    sample: Sample,
    weights: np.ndarray,
    priors: dict[int, Prior] | None = None,
    generator: np.random.Generator | None = None,
) -> tuple[np.ndarray, dict[int, Prior]]:
    """Coefficients (1 + terms, outputs). Logits take Newton's steps, one category at a time."""
    x, y = design.matrix, sample.targets
    coefficients, found = np.zeros((1 + x.shape[1], y.shape[1])), dict(priors or {})
    draws = generator.normal(size=coefficients[1:].shape) if generator else 0 * coefficients[1:]
    if not sample.is_categorical:
        coefficients[:, 0], found[0] = _ridge(design, y[:, 0], weights, found.get(0), draws[:, 0])
        return coefficients, found
    coefficients[0] = np.log(weights @ y + 0.1)
    logits = np.tile(coefficients[0], (len(x), 1))
    total = np.exp(logits).sum(1)
    for step in range(NEWTON_STEPS if x.size else 0):
        for k in range(y.shape[1] <= 2, y.shape[1]):
            odds = np.exp(logits[:, k])
            p = odds / total
            curvature = (p * (1 - p)).clip(min=1e-3)
            working = logits[:, k] + ((y[:, k] - p) / curvature).clip(-50, 50)
            prior = found.get(k) if priors or step % 2 else None
            fit = _ridge(design, working, weights * curvature, prior, draws[:, k], noise=1.0)
            coefficients[:, k], found[k] = fit
            logits[:, k] = (coefficients[0, k] + x @ coefficients[1:, k]).clip(-100, 100)
            is_safe = p.max() < 0.999  # Otherwise the difference below loses its digits.
            total = total - odds + np.exp(logits[:, k]) if is_safe else np.exp(logits).sum(1)
    return coefficients, found


def _ridge(
    design: Design,
    y: np.ndarray,
    weights: np.ndarray,
    prior: Prior | None,
    draws: np.ndarray,
    noise: float | None = None,
) -> tuple[np.ndarray, Prior]:
    """The intercept and the coefficients; and the prior that suits a refit, if none was given."""
    used = np.flatnonzero(prior.variances) if prior else slice(None)
    rows = weights > 0
    x, y, weights = design.matrix[rows][:, used], y[rows], weights[rows]
    x_mean, y_mean, root = weights @ x / weights.sum(), np.average(y, weights=weights), weights**0.5
    x, y = (x - x_mean) * root[:, None], (y - y_mean) * root
    gram, moments, slopes = x.T @ x, x.T @ y, np.zeros(len(design.groups))
    if prior:
        spread = np.sqrt(prior.variances[used])
        precision = spread * gram * spread[:, None] / prior.noise + np.eye(len(spread))
        pull = spread * moments / prior.noise + draws[used]
        slopes[used] = spread * np.linalg.solve(precision, pull)
    else:
        slopes, prior = _by_evidence(design, gram, moments, y @ y, len(y), noise)
    return np.r_[y_mean - x_mean @ slopes[used], slopes], prior


def _by_evidence(
    design: Design, gram: np.ndarray, moments: np.ndarray, total: float, n: int, known: float | None
) -> tuple[np.ndarray, Prior]:
    groups = design.groups
    sizes = np.bincount(groups)[groups]
    # A group stays only if it explains two standard errors more than noise would. Slopes always do.
    hurdle = np.where(groups == 0, 1, 1 + 2 * np.sqrt(2 / sizes))
    variances, noise = 1 / sizes, known or max(0.1 * total / n, LEAST_NOISE)
    for _ in range(EVIDENCE_STEPS):
        used = np.flatnonzero(variances)
        spread, slopes, determined = np.sqrt(variances[used]), 0.0 * groups, 0.0 * groups
        scaled = spread * gram[np.ix_(used, used)] * spread[:, None] / noise
        covariance = np.linalg.inv(scaled + np.eye(len(used)))
        slopes[used] = spread * (covariance @ (spread * moments[used])) / noise
        determined[used] = 1 - covariance.diagonal()
        left = total - 2 * slopes @ moments + slopes @ gram @ slopes
        noise = known or max(left / max(n - 1 - determined.sum(), 1), LEAST_NOISE)
        size, freedom = (np.bincount(groups, each)[groups] for each in (slopes**2, determined))
        before = variances
        variances = np.where(freedom > 0.01, size / (hurdle * freedom.clip(min=0.01)), 0)
        variances = np.where(groups == 0, variances.clip(min=0.3 * noise / sizes), variances)
        if np.allclose(variances, before, rtol=0.03, atol=0):
            break
    information = np.bincount(groups, gram.diagonal())[groups] / sizes
    unseen = design.doubted * np.sqrt(2 / sizes) * noise / information.clip(min=1)
    return slopes, Prior(hurdle * variances + unseen, noise)


def _named(design: Design, coefficients: np.ndarray) -> Weights:
    sizes = [1, (design.groups == 0).sum(), len(design.pairs)]
    sizes += [basis.shape[1] for basis in design.bases.values()]
    bias, slopes, products, *curves = np.split(coefficients, np.cumsum(sizes)[:-1])
    used = products.any(1)
    weights = {
        "bias": bias,
        "slopes": slopes,
        "pairs": design.pairs[used],
        "products": products[used],
    }
    for (parent, basis), curve in zip(design.bases.items(), curves, strict=True):
        if curve.any():
            weights[f"curve{parent}"] = basis @ curve
    return weights


def predict_additive(weights: Weights, inputs: Inputs) -> np.ndarray:
    numbers, (first, second) = inputs.numbers, weights["pairs"].T
    total = weights["bias"] + numbers @ weights["slopes"]
    if len(first):
        total += (numbers[:, first] * numbers[:, second]) @ weights["products"]
    for parent in range(len(inputs.columns)):
        if (curve := weights.get(f"curve{parent}")) is not None:
            total += curve.take(inputs.cells(parent), axis=0)
    return total

"""Test the independences that a graph implies.

Given its parents, a variable tells nothing of the earlier ones. So what the parents leave
unexplained of each must be uncorrelated: the generalised covariance measure of Shah and Peters.
"""

import math
from collections.abc import Mapping
from itertools import chain

import networkx as nx
import numpy as np
from scipy.special import ndtr

from ..explanation import subjects
from ._ancestry import Name
from ._checks import complete_rows
from ._columns import Column
from ._graph import CausalGraph
from ._means import Inputs, additive_design

LEVEL = 0.03  # the chance that any test of a true graph fails
LEAST_CORRELATION = 0.05  # Less than this, an imperfect mean can leave behind in a large table.
MAX_ROWS, MAX_INDICATORS, MAX_MODIFIERS = 5000, 30, 4


def missing_arrows(
    graph: CausalGraph,
    columns: Mapping[Name, Column],
    data: Mapping[Name, np.ndarray],
    residuals: Mapping[Name, np.ndarray],
) -> list[subjects.MissingArrow]:
    """The pairs that the table joins and the graph does not, the strongest first.

    `residuals` (rows, outputs) holds what a fitted mean left of a variable, where there is one.
    """
    digraph = nx.DiGraph(graph.edges)
    digraph.add_nodes_from(graph.variables)
    order, tests = list(chain(*nx.topological_generations(digraph))), []
    for position, effect in enumerate(order):
        # Hidden causes open paths through the earlier members of its district.
        district = graph._district(effect, order[:position])
        blanket = {*district, *chain(*map(graph.parents, district))}
        given = [columns[name] for name in order[:position] if name in blanket]
        by_rows: dict[bytes, list[Name]] = {}
        for cause in order[:position]:
            if cause not in blanket:
                by_rows.setdefault(np.isnan(data[cause]).tobytes(), []).append(cause)
        for causes in by_rows.values():
            rows = complete_rows(data, [*blanket, causes[0]])
            if effect in residuals:
                rows = rows[~np.isnan(residuals[effect][rows, 0])]
            rows = rows[:: len(rows) // MAX_ROWS + 1]
            if len(rows) < 20:
                continue
            left = columns[effect].indicators(data[effect][rows])
            left = residuals[effect][rows] if effect in residuals else left
            tester = _Tester(Inputs(given, [data[c.name][rows] for c in given], len(rows)), left)
            tests += [(c, effect, *tester.test(columns[c], data[c][rows])) for c in causes]
    found = [
        subjects.MissingArrow(cause, effect, r, p * len(tests)) for cause, effect, r, p in tests
    ]
    found = [a for a in found if a.p_value < LEVEL and a.correlation > LEAST_CORRELATION]
    return sorted(found, key=lambda arrow: -arrow.correlation)


class _Tester:
    """Tests of one variable against others, on the same rows and given the same variables."""

    def __init__(self, given: Inputs, left: np.ndarray) -> None:
        self.modifiers = given.numbers[:, :MAX_MODIFIERS].clip(-3, 3)
        terms = np.c_[np.ones(given.n_rows), additive_design(given, curved=True).matrix]
        strengths, directions = np.linalg.eigh(terms.T @ terms)
        kept = strengths > 1e-11 * strengths[-1]
        self.basis = terms @ (directions[:, kept] / np.sqrt(strengths[kept]))
        left = self._unexplained(left[:, np.argsort(-left.var(0))[:MAX_INDICATORS]])
        # Long tails are drawn in, or a few rows would decide.
        self.left = self._unexplained(np.arcsinh(left / (2 * abs(left).mean(0))))

    def test(self, column: Column, codes: np.ndarray) -> tuple[float, float]:
        """The largest partial correlation, and its p-value allowing for the shapes tried."""
        if column.categories:
            shapes = column.indicators(codes)
            shapes = shapes[:, np.argsort(-shapes.sum(0))[:-1][:MAX_INDICATORS]]
        else:
            _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
            ranks = (counts.cumsum() - counts / 2)[inverse] / len(codes)
            shapes = np.polynomial.legendre.legvander(2 * ranks - 1, 3)[:, 1:]
        # An arrow may also act by changing the effect of a parent.
        shapes = self._unexplained(np.c_[shapes, shapes[:, :1].sum(1)[:, None] * self.modifiers])
        n, left = len(codes), self.left
        if not (shapes.size and left.size):
            return 0.0, 1.0
        sums, plain = abs(shapes.T @ left), np.outer((shapes**2).sum(0), (left**2).sum(0)) / n
        # The larger of two variances: one holds for noise of varying size, one for rare values.
        variances = np.maximum((shapes**2).T @ left**2, plain) * n / (n - self.basis.shape[1])
        scores = sums / np.sqrt(variances)
        best = scores.argmax()
        correlation = sums.flat[best] / math.sqrt(n * plain.flat[best])
        return float(correlation), float(2 * ndtr(-scores.flat[best]) * scores.size)

    def _unexplained(self, values: np.ndarray) -> np.ndarray:
        """What the given variables leave of the columns, without those that have nothing left."""
        left = values - self.basis @ (self.basis.T @ values)
        return left[:, left.std(0) > 1e-4 * values.std(0) + 1e-6]

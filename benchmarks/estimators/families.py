"""Families of games with exact values, most of them built to break an estimator.

A family turns a random generator into the values of all coalitions of 12 features. The constants
of the library were set on `TUNING` alone.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator

from benchmarks.estimators.saved_games import SavedGame, load_game

N = 12
X = ((np.arange(2**N)[:, None] >> np.arange(N)) & 1).astype(float)
W = np.linspace(0.1, 1, N)


def _columns(random: Generator) -> np.ndarray:
    """The features in a random order, one in each row."""
    return X.T[random.permutation(N)]


def _network(random: Generator, activation: Callable, *widths: int, sizes=1.0) -> np.ndarray:
    """A random network on a random input."""
    layer = X * random.normal(size=N) * sizes
    for width in widths:
        weights = 1.5 * random.normal(size=(layer.shape[1], width)) / layer.shape[1] ** 0.5
        layer = activation(layer @ weights + 0.5 * random.normal(size=width))
    return layer @ random.normal(size=widths[-1]) / widths[-1] ** 0.5


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def tanh_network(random: Generator) -> np.ndarray:
    return _network(random, np.tanh, 16)


def vetoed_pair(random: Generator) -> np.ndarray:
    a, b, c = _columns(random)[:3]
    return X @ W + 5 * a * b * (1 - c)


def two_alternatives(random: Generator) -> np.ndarray:
    a, b, c, d = _columns(random)[:4]
    return np.maximum(a, b) * np.maximum(c, d) + 0.02 * np.tanh(X @ W - 3)


def maximum(random: Generator) -> np.ndarray:
    return (X * random.permutation(W)).max(1) + 0.01 * np.tanh(X @ W - 3)


def weighted_vote(random: Generator) -> np.ndarray:
    weights = random.exponential(size=N)
    return (X @ weights > weights.sum() / 2).astype(float)


def one_team(random: Generator) -> np.ndarray:
    return _columns(random)[:3].prod(0)


def team_in_a_network(random: Generator) -> np.ndarray:
    a, b, c, d = _columns(random)[:4]
    return _network(random, np.tanh, 16) + 2 * a * b * c * (1 - d)


def unequal_product(random: Generator) -> np.ndarray:
    """Sizes from 1 to 1,000, each changed by a few tenths by the other features."""
    factors = np.exp(0.1 * X @ random.normal(size=(N, N)))
    return (X * np.geomspace(1, 1000, N) * factors).sum(1)


def saturated_network(random: Generator) -> np.ndarray:
    return _sigmoid(4 * tanh_network(random))


def blurred_vote(random: Generator) -> np.ndarray:
    return weighted_vote(random) + 0.2 * tanh_network(random)


def relu_network(random: Generator) -> np.ndarray:
    return _network(random, lambda x: x.clip(min=0), 64, 64)


def probability(random: Generator) -> np.ndarray:
    return _sigmoid(3 * _network(random, lambda x: x * _sigmoid(x), 32, 32))


def unequal_network(random: Generator) -> np.ndarray:
    """Inputs whose sizes span a factor of 1,000."""
    return _network(random, np.tanh, 32, sizes=np.geomspace(0.005, 5, N))


def quorum(random: Generator) -> np.ndarray:
    """Three to six of eight features must be there, and each feature adds a little."""
    return (_columns(random)[:8].sum(0) >= random.integers(3, 7)) + 0.05 * X @ W


def two_chambers(random: Generator) -> np.ndarray:
    weights = random.uniform(size=(N, 2)) ** 2
    return (X @ weights > 0.4 * weights.sum(0)).all(1).astype(float)


def vetoes(random: Generator) -> np.ndarray:
    """A smooth score that one feature must allow, and that two others together cancel."""
    a, b, c = _columns(random)[:3]
    return a * (1 - b * c) * _sigmoid(X @ random.normal(0.3, 1, size=N))


def best_offers(random: Generator) -> np.ndarray:
    """Each of four buyers takes the best offer that is there."""
    return (X[:, :, None] * random.uniform(size=(N, 4)) ** 3).max(1).sum(1)


def best_group(random: Generator) -> np.ndarray:
    """The largest of three groups' sums."""
    return (X * random.uniform(size=N)).reshape(-1, 3, 4).sum(2).max(1)


def several_teams(random: Generator) -> np.ndarray:
    teams = (random.normal() * _columns(random)[:size].prod(0) for size in (3, 3, 4, 5))
    return sum(teams, 0.1 * X @ random.normal(size=N))


def trees(random: Generator) -> np.ndarray:
    """Five random decision trees of depth four."""

    def tree(columns: np.ndarray, depth: int) -> np.ndarray:
        if depth == 0:
            return np.array(random.normal())
        first, *rest = random.permutation(columns)
        return np.where(first > 0, tree(np.array(rest), depth - 1), tree(np.array(rest), depth - 1))

    return np.sum([tree(X.T, 4) for _ in range(5)], 0)


def cliff(random: Generator) -> np.ndarray:
    """A network, and a step where a second network passes its upper quartile."""
    other = relu_network(random)
    return relu_network(random) + (other > np.quantile(other, 0.75))


def blurred_teams(random: Generator) -> np.ndarray:
    return several_teams(random) + 0.2 * relu_network(random)


# A real family is a kind of `exact_games.py`, and the numbers of its games.
Family = Callable[[Generator], np.ndarray] | tuple[str, tuple[int, ...]]
TUNING: dict[str, Family] = {
    "tanh network": tanh_network,
    "tuning sentence": ("sentence", (0,)),
    "tuning photograph": ("image", (0,)),
    "tuning passages": ("passages", (0,)),
    "saturated network": saturated_network,
    "unequal product": unequal_product,
    "vetoed pair": vetoed_pair,
    "two alternatives": two_alternatives,
    "maximum": maximum,
    "weighted vote": weighted_vote,
    "one team": one_team,
    "team in a network": team_in_a_network,
    "blurred vote": blurred_vote,
}
REPORTED: dict[str, Family] = {
    "ReLU network": relu_network,
    "probability": probability,
    "unequal network": unequal_network,
    "sentences": ("sentence", (1, 3)),
    "photographs": ("image", (1, 3)),
    "passages": ("passages", (1, 3)),
    "quorum": quorum,
    "two chambers": two_chambers,
    "vetoes": vetoes,
    "best offers": best_offers,
    "best group": best_group,
    "several teams": several_teams,
    "trees": trees,
    "cliff": cliff,
    "blurred teams": blurred_teams,
}
SMOOTH = (*list(TUNING)[:6], *list(REPORTED)[:6])


@cache
def game_of(name: str, case: int) -> SavedGame:
    family = (TUNING | REPORTED)[name]
    if isinstance(family, tuple):
        return load_game(family[0], family[1][case % len(family[1])])
    table = family(np.random.default_rng([case, *name.encode()]))
    return SavedGame(table, call_sizes=np.ones(1), row_seconds=np.zeros(1))

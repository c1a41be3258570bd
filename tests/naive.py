"""The formulas written naively, and small games to try them on."""

import dataclasses
import itertools
import math

import torch
from torch import nn

from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling

API, SHAPLEY = AggregatedPositiveInteractions, InteractionShapleySampling
CLASSES = [API, SHAPLEY]
ESTIMATORS = ["exact", "difference", "gradient"]


def subsets(items):
    items = list(items)
    for size in range(len(items) + 1):
        yield from map(frozenset, itertools.combinations(items, size))


def weight(n, subset):
    return 1 / (n * math.comb(n - 1, len(subset)))


def shapley(v, n):
    """Shapley's own formula, which knows nothing of interactions."""
    return torch.tensor(
        [
            sum(weight(n, s) * (v(s | {i}) - v(s)) for s in subsets(set(range(n)) - {i}))
            for i in range(n)
        ],
        dtype=torch.float64,
    )


def parts(v, n):
    """solo, P and N."""
    solo = torch.tensor([v({i}) - v(set()) for i in range(n)], dtype=torch.float64)
    positive, negative = torch.zeros(2, n, n, dtype=torch.float64)
    for i, j in itertools.permutations(range(n), 2):
        for t in subsets(set(range(n)) - {i, j}):
            interaction = v(t | {i, j}) - v(t | {i}) - v(t | {j}) + v(t)
            positive[i, j] += weight(n, t) * max(interaction, 0)
            negative[i, j] += weight(n, t) * min(interaction, 0)
    return solo, positive, negative


def walk_bookings(marginal, orders, stride=1):
    """P and N from the walks, where marginal(S, i) is i's contribution to S."""
    n = len(orders[0])
    positive, negative = torch.zeros(2, n, n, dtype=torch.float64)
    for order in orders:
        for size in range(stride, n, stride):
            before, after = frozenset(order[: size - stride]), frozenset(order[:size])
            for i in order[size:]:
                change = marginal(after, i) - marginal(before, i)
                positive[i, order[size - 1]] += max(change, 0) / len(orders)
                negative[i, order[size - 1]] += min(change, 0) / len(orders)
    return positive, negative


def table_game(n, seed):
    """A game with arbitrary values, as a model of 0/1 inputs and as a function of sets."""
    generator = torch.Generator().manual_seed(seed)
    table = torch.randn(2**n, generator=generator, dtype=torch.float64)
    return (
        lambda x: table[(x.long() * 2 ** torch.arange(n)).sum(1)],
        lambda s: table[sum(2**i for i in s)].item(),
    )


def network(n, outputs=1, width=16, seed=0, gain=3.0):
    """A float64 tanh network with strong interactions."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = [nn.Linear(n, width), nn.Tanh(), nn.Linear(width, outputs)]
    with torch.no_grad():
        layers[0].weight *= gain
    return nn.Sequential(*layers).double().eval()


def max_game(x):
    scaled = x * torch.tensor([1.0, 1, 1, 4, 6, 6, 6, 7])
    return scaled[:, :4].amax(1) + scaled[:, 4:].amax(1)


def sigmoid_game(x):
    first, second = 7 * x[:, 0] + 6 * x[:, 1], 2 * x[:, 2] + 0.1 * x[:, 3]
    return 10 * torch.sigmoid(first) + 10 * torch.sigmoid(second)


class Recorder:
    """Wraps a function, and keeps the first input of each call."""

    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, *args):
        self.calls.append(args[0].detach().clone())
        return self.function(*args)

    @property
    def rows(self):
        return sum(map(len, self.calls))


def close(actual, expected, atol=1e-5):
    expected = torch.as_tensor(expected, dtype=actual.dtype, device=actual.device)
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)


def assert_same(found, expected, atol=0):
    """Records, and all that they hold, are of one type and equal."""
    assert type(found) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(found, expected, rtol=0, atol=atol, equal_nan=True)
    elif dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name), atol)
    elif isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, atol)
    else:
        assert found == expected or (found != found and expected != expected)

"""Tables as they come, with known equations. The outcome is always "y".

The defaults were tuned on `TUNING`. `REPORTED` was written down with it, and run only afterwards.
"""

from inspect import signature
from typing import NamedTuple

import torch
from torch import cos, sigmoid, sin, tanh
from torch.nn.functional import softplus
from torch.special import ndtr

from captum_api.causal import CausalGraph, StructuralCausalModel


class World(NamedTuple):
    n_rows: int
    system: StructuralCausalModel
    strong_arrow: tuple[str, str]  # the one that the test of the graph leaves out


def world(n_rows, strong_arrow, **equations):
    """An equation takes the noise `e`, and then its parents by name."""
    parents = {name: list(signature(f).parameters)[1:] for name, f in equations.items()}
    graph = CausalGraph([(p, name) for name in parents for p in parents[name]], variables=parents)
    functions = {name: lambda p, e, f=f: f(e, **p) for name, f in equations.items()}
    system = StructuralCausalModel.from_equations(graph, functions)
    return World(n_rows, system, tuple(strong_arrow))


def uniform(e, low, high):
    return low + (high - low) * ndtr(e).clamp(max=1 - 1e-6)


def code(e, count):
    return uniform(e, 0, count).floor()


def poisson(e, rate):
    counts = torch.arange(60)
    rate = torch.as_tensor(rate).clamp(min=1e-6).expand_as(e)[:, None]
    below = (counts * rate.log() - rate - (counts + 1).lgamma()).exp().cumsum(1)
    return (below < ndtr(e)[:, None]).sum(1).float()


def mostly_zero(e, share, size):
    """Exponential with mean `size` in a `share` of the rows."""
    return -size * (ndtr(-e) / share).clamp(1e-9, 1).log() + 0.0


def effect_of(codes, size):
    return size * sin(codes**2 * 12.9898 % 6.283)


# fmt: off
TUNING = {
    "chain": world(200, "by", a=lambda e: e, b=lambda e, a: 2 * a + e, y=lambda e, b: 3 * b + e),
    "few rows": world(
        40, "ay", a=lambda e: e, b=lambda e, a: 0.5 * a + e, y=lambda e, a, b: 2 * a - 0.4 * b + e),
    "mostly zero": world(
        2000, "ay", a=lambda e: mostly_zero(e, 0.1, 100), b=lambda e: e,
        y=lambda e, a, b: 2 * a + 5 * b + 10 * e),
    "long tail": world(
        1000, "by", a=lambda e: e.exp(), b=lambda e, a: a * (0.5 * e).exp(),
        y=lambda e, b: 3 * b.sqrt() + e),
    "counts": world(
        500, "by", a=lambda e: e, b=lambda e, a: poisson(e, (0.7 * a).exp()),
        y=lambda e, a, b: poisson(e, 1 + b * sigmoid(a))),
    "cycle": world(
        2000, "by", a=lambda e: code(e, 72), b=lambda e: e,
        y=lambda e, a, b: 5 * sin(torch.pi * a / 3) + b + 0.3 * e),
    "step": world(
        600, "by", a=lambda e: e, b=lambda e, a: a + e,
        y=lambda e, a, b: 4 * (b > 0.5) + 2 * (a > -0.5) * (b < 0) + 0.5 * e),
    "product": world(
        300, "ay", a=lambda e: 1 + e, b=lambda e: 1 + e, y=lambda e, a, b: a * b + 0.5 * e),
    "ridge": world(
        3000, "cy", a=lambda e: e, b=lambda e, a: tanh(a) + e, c=lambda e: e,
        y=lambda e, a, b, c: 2 * sin(a + b - c) + c + 0.5 * e),
    "bend": world(
        80, "ab", a=lambda e: uniform(e, 0, 4), b=lambda e, a: 3 * a.sqrt() + 0.7 * e,
        y=lambda e, b: softplus(b - 3) + 0.5 * e),
}

REPORTED = {
    "pilot study": world(
        40, "by", a=lambda e: (e > 0).float(), b=lambda e, a: 50 + 8 * a + 6 * e,
        y=lambda e, a, b: 0.5 * b + 2 * a + 2 * e),
    "dose": world(
        100, "by", a=lambda e: uniform(e, 0, 10), b=lambda e, a: 10 * a / (2 + a) + e,
        y=lambda e, b: 0.3 * b**2 + 2 * e),
    "rooms": world(
        250, "by", a=lambda e: 1 + code(e, 5), b=lambda e, a: 25 * a * (0.25 * e).exp(),
        y=lambda e, a, b: 3 * b + 40 * (a >= 3) + 30 * e),
    "visits": world(
        400, "by", a=lambda e: uniform(e, 20, 80), b=lambda e, a: poisson(e, (a / 40) ** 2),
        y=lambda e, a, b: (50 + a + 80 * b) * (0.3 * e).exp()),
    "sweet spot": world(
        600, "by", a=lambda e: e, b=lambda e, a: 0.6 * a + e, c=lambda e: e,
        y=lambda e, b, c: 5 * (-(b**2) / 2 - (c - 0.5) ** 2 / 4).exp() + 0.5 * e),
    "incomes": world(
        1000, "ab", a=lambda e: 8 + code(e, 13), b=lambda e, a: (0.2 * a + 0.9 * e).exp(),
        y=lambda e, a, b: 2 * b.log() + 0.02 * b + 0.1 * a + e),
    "shops": world(
        1500, "ay", a=lambda e: code(e, 40), b=lambda e, a: effect_of(a, 1) + e,
        y=lambda e, a, b: effect_of(a + 3, 3) + 1.5 * b + e),
    "purchases": world(
        2000, "by", a=lambda e: e, b=lambda e, a: mostly_zero(e, sigmoid(a - 1.5), 40),
        y=lambda e, a, b: 10 * (1 + b).log() + 2 * a + 5 * e),
    "tariff": world(
        3000, "by", a=lambda e: uniform(e, 0, 24), b=lambda e: uniform(e, 0, 100),
        y=lambda e, a, b: b * torch.where((a > 7) & (a < 19), 0.3, 0.1) + 5 * (b > 60) + 2 * e),
    "weeks": world(
        5000, "by", a=lambda e: uniform(e, 0, 56),
        b=lambda e, a: 20 + 6 * cos(2 * torch.pi * a / 7) + 0.1 * a + 2 * e,
        y=lambda e, a, b: 2 * b + 4 * (a % 7 > 5) + 3 * e),
    "churn": world(
        8000, "by", a=lambda e: e, b=lambda e, a: poisson(e, softplus(1 + a)),
        y=lambda e, a, b: (ndtr(e) < sigmoid(0.8 * b - 0.5 * a**2 - 1)).float()),
    "plant": world(
        20_000, "cy", a=lambda e: e, b=lambda e: uniform(e, 1, 3),
        c=lambda e, a, b: b * tanh(a) + 0.3 * b * e,
        y=lambda e, b, c: c.abs() + 2 * c / b + 0.5 * e),
}
# fmt: on

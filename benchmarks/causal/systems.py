"""Causal models with known equations, for run.py."""

import random
from itertools import pairwise

import torch
from torch import sigmoid, sin, tanh
from torch.nn.functional import softplus

from captum_api.causal import CausalGraph, StructuralCausalModel


def nonlinear(confounded):
    """Five causes of y, with a skewed root, skewed noise and noise whose size varies.

    With `confounded`, x and y share a hidden cause, and x acts on y only through m.
    """
    graph = CausalGraph(
        [("z", "x"), ("z", "w"), ("x", "m"), ("s", "m"), ("m", "y"), ("w", "y")],
        confounders=[("x", "y")] if confounded else [],
    )

    def hidden(parents):
        return parents["x", "y"] if confounded else 0

    equations = {
        "z": lambda p, e: e,
        "s": lambda p, e: (0.5 * e).exp(),
        "x": lambda p, e: 1.5 * tanh(p["z"]) + hidden(p) + 0.7 * e,
        "w": lambda p, e: softplus(2 * p["z"]) + (0.6 * e).exp(),
        "m": lambda p, e: 2 * tanh(p["x"]) + p["s"] + (0.5 + 0.5 * sigmoid(p["x"])) * e,
        "y": lambda p, e: 2 * sin(p["m"]) + p["m"] * tanh(p["w"] - 2) + 1.5 * hidden(p) + 0.5 * e,
    }
    return StructuralCausalModel.from_equations(graph, equations)


def random_graph(n_features, seed, most_children=3):
    """Each variable gets one or more children among the next six; the last one is "y"."""
    generator = random.Random(seed)
    names = [f"x{i}" for i in range(n_features)] + ["y"]
    edges = []
    for i, name in enumerate(names[:-1]):
        later = names[i + 1 : i + 7]
        children = generator.sample(later, min(len(later), generator.randint(1, most_children)))
        edges += [(name, child) for child in children]
    return CausalGraph(edges, variables=names)


def chain(n_features):
    names = [f"x{i}" for i in range(n_features)] + ["y"]
    return CausalGraph(pairwise(names))


def random_equations(graph, seed):
    """Nonlinear, with additive normal noise, as DoWhy's automatic mechanisms assume."""
    generator = random.Random(seed)

    def equation(name):
        parents = graph.parents(name)
        weights = [generator.choice([-1, 1]) * generator.uniform(0.6, 1.2) for _ in parents]

        def function(values, noise):
            if not parents:
                return noise
            total = sum(w * values[parent] for w, parent in zip(weights, parents, strict=True))
            total = total / len(parents) ** 0.5
            return 0.6 * total + torch.sin(1.5 * total) + 0.5 * noise

        return function

    return {name: equation(name) for name in graph.variables}

"""Small causal models, and the definitions written naively."""

import math
import random
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import torch

from captum_api.causal import CausalGraph, StructuralCausalModel


def chain():
    equations = {
        "a": lambda p, e: e,
        "b": lambda p, e: 2 * p["a"] + e,
        "y": lambda p, e: 3 * p["b"] + e,
    }
    return StructuralCausalModel.from_equations(CausalGraph([("a", "b"), ("b", "y")]), equations)


def front_door(strength=4):
    equations = {
        "x": lambda p, e: p["x", "y"] + e,
        "m": lambda p, e: 2 * p["x"] + e,
        "y": lambda p, e: 3 * p["m"] + strength * p["y", "x"] + e,
    }
    graph = CausalGraph([("x", "m"), ("m", "y")], confounders=[("x", "y")])
    return StructuralCausalModel.from_equations(graph, equations)


LOANS = CausalGraph([("region", "income"), ("income", "approved"), ("owner", "approved")])


def loans(n_rows, seed=0):
    generator = np.random.default_rng(seed)
    region = generator.choice(["north", "south", "west"], n_rows, p=[0.5, 0.3, 0.2])
    income = pd.Series(region).map({"north": 40, "south": 50, "west": 70})
    income = income + 5 * generator.normal(size=n_rows)
    owner = generator.random(n_rows) < 0.4
    odds = np.exp((income - 50) / 8 + owner)
    approved = np.where(generator.random(n_rows) < odds / (1 + odds), "yes", "no")
    return pd.DataFrame({"region": region, "income": income, "owner": owner, "approved": approved})


def fit(graph, frame, **options):
    options = {"seed": 0, "show_progress": False, "n_refits": 0} | options
    return StructuralCausalModel(graph).fit(frame, **options)


def random_graph(n_features, seed, confounding=0.0):
    """Variables v0, v1, ... and y, mentioned in any order. y need not be the last."""
    generator = random.Random(seed)
    names = [f"v{i}" for i in range(n_features)]
    generator.shuffle(names)
    names.insert(generator.choice([n_features, n_features, n_features - 1]), "y")
    density = generator.uniform(0.2, 0.7)
    edges = [pair for pair in combinations(names, 2) if generator.random() < density]
    confounders = [pair for pair in combinations(names, 2) if generator.random() < confounding]
    return CausalGraph(edges, confounders, variables=sorted(names))


def random_equations(graph, noise=1.0):
    def equation(name, shift):
        def function(parents, e):
            total = sum((i - 0.6) * parents[p] for i, p in enumerate(graph.parents(name)))
            return torch.sin(total + shift + noise * e) + 0.5 * total

        return function

    return {name: equation(name, i + 1) for i, name in enumerate(graph.variables)}


def subsets(items):
    return [frozenset(c) for k in range(len(items) + 1) for c in combinations(items, k)]


def naive_basis(graph, coalition):
    digraph = nx.DiGraph(graph.edges)
    digraph.add_nodes_from(graph.variables)
    return frozenset(
        name
        for name in coalition
        if nx.has_path(nx.restricted_view(digraph, coalition - {name}, []), name, "y")
    )


def noiseless_game(graph, equations, row):
    """ν of all 2^n coalitions, by setting every member and computing every other variable."""
    features = [name for name in graph.variables if name != "y"]
    coalitions = subsets(features)
    values, zero = {}, torch.zeros(len(coalitions), dtype=torch.float64)
    for name in graph.variables:
        is_set = torch.tensor([name in coalition for coalition in coalitions])
        values[name] = torch.where(is_set, row.get(name, 0.0), equations[name](values, zero))
    return dict(zip(coalitions, values["y"].tolist(), strict=True))


def naive_values(game, features, rule):
    def weight(coalition):
        return 1 / (len(features) * math.comb(len(features) - 1, len(coalition)))

    def gain(i, coalition):
        return game[coalition | {i}] - game[coalition]

    def value(i):
        others = [name for name in features if name != i]
        if rule == "shapley":
            return sum(weight(t) * gain(i, t) for t in subsets(others))
        return gain(i, frozenset()) + sum(
            weight(t) * max(gain(i, t | {j}) - gain(i, t), 0)
            for t in subsets(others)
            for j in others
            if j not in t
        )

    return [value(i) for i in features]

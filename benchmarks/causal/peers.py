"""What run.py compares with: DoWhy's gcm, and sampling without a cache."""

import math

import networkx as nx
import torch

from captum_api.game import Game


class UncachedGame(Game):
    """Draws every variable for every coalition, in batches and with shared noise."""

    shape = (1,)

    def __init__(self, graph, equations, row, n_draws):
        self.graph, self.equations, self.row = graph, equations, row.iloc[0]
        self.n_features = len(graph.variables) - 1
        self.noise = torch.randn(len(graph.variables), n_draws)

    def values(self, coalitions, on_batch=None):
        return torch.cat([self._means(some) for some in coalitions.split(256)])

    def _means(self, coalitions):
        values = {}
        for i, name in enumerate(self.graph.variables):
            values[name] = self.equations[name](values, self.noise[i])
            if name != "y":
                values[name] = torch.where(coalitions[:, i, None], self.row[name], values[name])
        return values["y"].mean(1, keepdim=True)


def dowhy_fit(graph, frame, seed):
    from dowhy import gcm

    gcm.config.disable_progress_bars()
    gcm.config.set_default_n_jobs(1)
    gcm.util.general.set_random_seed(seed)
    model = gcm.StructuralCausalModel(nx.DiGraph(graph.edges))
    gcm.auto.assign_causal_mechanisms(model, frame)
    gcm.fit(model, frame)
    return model


def _constant(value):
    return lambda _: value


def dowhy_explain(model, graph, row, n_draws=1000):
    """One query for each irreducible coalition: DoWhy too is spared the rest of the 2^n."""
    from dowhy import gcm

    values = dict.fromkeys((name for name in graph.variables if name != "y"), 0.0)
    for basis in graph.list_classes("y"):
        do = {name: _constant(row[name].item()) for name in basis}
        worth = gcm.interventional_samples(model, do, num_samples_to_draw=n_draws)["y"].mean()
        free = nx.ancestors(nx.restricted_view(model.graph, basis, []), "y")
        ways = math.comb(len(basis) + len(free), len(basis))
        for name in basis:
            values[name] += worth / (len(basis) * ways)
        for name in free:
            values[name] -= worth / (len(free) * ways)
    return torch.tensor(list(values.values()))

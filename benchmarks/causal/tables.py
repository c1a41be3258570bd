"""do-Shapley on ordinary tables: the margin, the error beside DoWhy, and the graph's check.

    python -m benchmarks.causal.tables [--tuning] [values graph]

`values` needs DoWhy. Results are kept in benchmarks/results/causal_tables.json, and a second run
resumes.
"""

import argparse
from functools import cache, partial

import pandas as pd
import torch

from benchmarks.causal.peers import dowhy_explain, dowhy_fit
from benchmarks.causal.worlds import REPORTED, TUNING
from benchmarks.shared.saved_results import remember, show
from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel

WORLDS = TUNING | REPORTED
N_TABLES, N_ROWS, N_CHECKS = 8, 10, 5


def kept(measure, *case):
    key = " ".join(map(str, (measure.__name__, *case)))
    return remember("causal_tables", key, partial(measure, *case))


def fit(graph, table, seed, **options):
    return StructuralCausalModel(graph).fit(table, seed=seed, show_progress=False, **options)


@cache
def new_rows(name):
    """The rows to explain for each table, and their true values."""
    system = WORLDS[name].system
    rows = system.sample(N_TABLES * N_ROWS, seed=1000)
    return rows, DoShapley(system, "y").attribute(rows, n_draws=40_000, seed=1000)


def one_table(name, seed):
    n_rows, system, _ = WORLDS[name]
    own = slice(seed * N_ROWS, (seed + 1) * N_ROWS)
    table, (rows, truth) = system.sample(n_rows, seed=seed), (part[own] for part in new_rows(name))
    method = DoShapley(fit(system.graph, table, seed), "y")
    found = method.explain(rows, seed=seed, allow_extrapolation=True)  # as DoWhy does
    model = dowhy_fit(system.graph, table, seed)
    peer = torch.stack([dowhy_explain(model, system.graph, rows[i : i + 1]) for i in range(N_ROWS)])
    errors = found.values - truth
    return {
        "world": name,
        "rows": n_rows,
        "covered": float((errors.abs() <= found.margin).float().mean()),
        "margin": float(found.margin.mean()),
        "error": float(errors.square().mean()),
        "dowhy": float((peer - truth).square().mean()),
    }


def values(names):
    runs = pd.DataFrame([kept(one_table, name, seed) for name in names for seed in range(N_TABLES)])
    table = runs.groupby("world", sort=False).mean()
    table[["error", "dowhy"]] **= 0.5
    table["margin / error"] = table["margin"] / table["error"]
    table["error / dowhy"] = table["error"] / table["dowhy"]
    show(f"Root mean squared errors; {runs['covered'].mean():.1%} covered over all", table)


def one_check(name, seed, is_true):
    """A side effect of b gives every graph something to test."""
    n_rows, system, arrow = WORLDS[name]
    table = system.sample(n_rows, seed=100 + seed)
    noise = torch.randn(n_rows, generator=torch.Generator().manual_seed(seed)).numpy()
    table["side"] = table["b"] + table["b"].std() * noise
    edges = [edge for edge in (*system.graph.edges, ("b", "side")) if is_true or edge != arrow]
    found = fit(CausalGraph(edges, variables=table.columns), table, seed, n_refits=0).missing_arrows
    pairs = [{one.cause, one.effect} for one in found.itertuples()]
    return bool(pairs) if is_true else set(arrow) in pairs


def graph(names):
    def share(name, is_true):
        return sum(kept(one_check, name, seed, is_true) for seed in range(N_CHECKS)) / N_CHECKS

    shares = {name: (share(name, True), share(name, False)) for name in names}
    table = pd.DataFrame(shares, ["true graph contradicted", "missing arrow named"]).T
    table.loc["all"] = table.mean()
    show("Shares of the tables", table)


def main():
    parts = {part.__name__: part for part in (values, graph)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--tuning", action="store_true", help="the worlds that set the defaults")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    torch.set_num_threads(1)
    for name in args.parts or parts:
        parts[name](TUNING if args.tuning else REPORTED)


if __name__ == "__main__":
    main()

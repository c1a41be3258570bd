"""do-Shapley: error, cost, speed beside DoWhy, real data and growth with the rows.

    python -m benchmarks.causal.run DATA_FOLDER [PART ...] [--release FOLDER]

DATA_FOLDER/causal holds sachs.csv, auto_mpg.csv and their *_edges.csv. `dowhy` needs DoWhy, and
`fit_time` compares with the checkout of another release. Times are CPU seconds on one thread.
Results are kept in benchmarks/results/causal.json, and a second run resumes.
"""

import argparse
import os
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from benchmarks.causal.peers import UncachedGame, dowhy_explain, dowhy_fit
from benchmarks.causal.systems import chain, nonlinear, random_equations, random_graph
from benchmarks.shared.saved_results import remember, timed
from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel
from captum_api.estimators import Settings, estimate


def kept(measure, *case):
    """The case's measurements, from its file if an earlier run made them."""
    key = " ".join(map(str, (measure.__name__, *case)))
    return remember("causal", key, partial(measure, *case))


def relative_error(values, truth):
    return float((values - truth).abs().sum() / truth.abs().sum())


def fit(graph, frame, seed, **options):
    scm = StructuralCausalModel(graph)
    return timed(scm.fit, frame, seed=seed, show_progress=False, **options)


def true_values(scm, rows):
    return DoShapley(scm, "y").attribute(rows, n_draws=20_000, seed=12345)


def random_system(n_features, seed):
    graph = random_graph(n_features, seed)
    return StructuralCausalModel.from_equations(graph, random_equations(graph, seed))


def fitted_error(confounded, kind, seed):
    system = nonlinear(confounded)
    table, rows = system.sample(5000, seed=seed), system.sample(20, seed=1000 + seed)
    graph, mechanism = system.graph, kind
    if kind == "blind":
        graph, mechanism = CausalGraph(graph.edges), "auto"
    scm, seconds = fit(graph, table, seed, mechanism=mechanism, n_refits=0)
    values = DoShapley(scm, "y").attribute(rows, seed=seed, allow_extrapolation=True)
    error = relative_error(values, true_values(system, rows))
    return {"confounded": confounded, "mechanism": kind, "error": error, "fit_s": seconds}


def error(_):
    kinds = ["linear", "auto"]
    cases = [(False, kind) for kind in kinds] + [(True, kind) for kind in [*kinds, "blind"]]
    table = pd.DataFrame([kept(fitted_error, *case, seed) for seed in range(2) for case in cases])
    print(table.groupby(["confounded", "mechanism"], sort=False).agg(["min", "max"]))


def coalition_cost(n_features, seed, n_walks=1000, n_draws=200):
    graph = random_graph(n_features, seed, most_children=2)
    equations = random_equations(graph, seed)
    scm = StructuralCausalModel.from_equations(graph, equations)
    row = scm.sample(1, seed=seed)
    explain = partial(DoShapley(scm, "y").explain, row, n_draws=n_draws, seed=seed)
    classes, classes_s = timed(explain, estimator="exact", max_evaluations=10**7)
    cached, cached_s = timed(explain, estimator="difference", n_samples=n_walks)
    settings = Settings(rule="shapley", estimator="difference", n_samples=n_walks, seed=seed)
    plain, plain_s = timed(estimate, UncachedGame(graph, equations, row, n_draws), settings)
    return {
        "features": n_features,
        "no_cache": plain.n_evaluations,
        "no_cache_s": plain_s,
        "fra": cached.n_evaluations,
        "fra_s": cached_s,
        "walk_error": relative_error(cached.values, classes.values),
        "classes": classes.n_evaluations,
        "classes_s": classes_s,
        "share_of_2^n": classes.n_evaluations / 2**n_features,
    }


def chain_cost(n_features):
    graph = chain(n_features)
    scm = StructuralCausalModel.from_equations(graph, random_equations(graph, 0))
    result, seconds = timed(DoShapley(scm, "y").explain, scm.sample(1, seed=0), seed=0)
    return {"estimator": result.estimator, "evaluations": result.n_evaluations, "seconds": seconds}


def coalitions(_):
    table = pd.DataFrame([kept(coalition_cost, n, s) for n in (10, 15, 20, 25) for s in range(3)])
    print(table.groupby("features").mean())
    print("chain of 100:", kept(chain_cost, 100))


def beside_dowhy(seed, n_rows=2):
    """DoWhy fits one model, so ours explains without its refits."""
    system = random_system(9, seed)
    graph, frame = system.graph, system.sample(2000, seed=seed)
    rows = system.sample(n_rows, seed=1000 + seed)
    each, truth = [rows.iloc[[i]] for i in range(n_rows)], true_values(system, rows)

    scm, fit_s = fit(graph, frame, seed, n_refits=0)
    method = DoShapley(scm, "y")
    ours, ours_s = timed(lambda: torch.cat([method.attribute(row, seed=seed) for row in each]))
    model, peer_fit_s = timed(dowhy_fit, graph, frame, seed)
    peer, peer_s = timed(lambda: torch.stack([dowhy_explain(model, graph, row) for row in each]))
    return {
        "classes": graph.count_classes("y"),
        "missing_arrows": len(scm.missing_arrows),
        "fit_s": fit_s,
        "dowhy_fit_s": peer_fit_s,
        "row_s": ours_s / n_rows,
        "dowhy_row_s": peer_s / n_rows,
        "ratio": peer_s / ours_s,
        "error": relative_error(ours, truth),
        "dowhy_error": relative_error(peer, truth),
    }


def dowhy(_):
    import dowhy.gcm  # noqa: F401  (so that no import is timed)

    print(pd.DataFrame([kept(beside_dowhy, seed) for seed in range(2)]))


def baselines(folder, name, outcome, seed):
    """Under one fit, the baseline of ten sets of draws over the table's mean."""
    frame = pd.read_csv(folder / f"{name}.csv")
    graph = CausalGraph(pd.read_csv(folder / f"{name}_edges.csv").to_numpy())
    scm, _ = fit(graph, frame, seed, n_refits=0)
    method, mean = DoShapley(scm, outcome), frame[outcome].mean()
    shares = [float(method.explain(frame[:1], seed=s).baseline_output) / mean for s in range(10)]
    return {
        "outcome": outcome,
        "lowest": min(shares),
        "highest": max(shares),
        "shift": scm.report.loc[outcome, "shift"] / mean,
        "r2": scm.report.loc[outcome, "r2"],
        "missing_arrows": len(scm.missing_arrows),
        "strongest": "{} - {}".format(*scm.missing_arrows.iloc[0]),
    }


def real(args):
    cases = [(*case, seed) for case in (("auto_mpg", "mpg"), ("sachs", "akt")) for seed in range(3)]
    measure = partial(baselines, args.folder / "causal")
    print(pd.DataFrame([remember("causal", f"real {c}", partial(measure, *c)) for c in cases]))


FIT_SACHS = """
import sys, time, numpy, pandas, sklearn.tree, torch
from captum_api.causal import CausalGraph, StructuralCausalModel
torch.set_num_threads(1)
torch.optim.AdamW([torch.zeros(1)])
frame = pandas.read_csv(sys.argv[1] + "/sachs.csv")
graph = CausalGraph(pandas.read_csv(sys.argv[1] + "/sachs_edges.csv").to_numpy())
conditions = frame.pop("condition")
for table in numpy.log(frame[conditions == "cd3_cd28"]), frame:
    start = time.process_time()
    StructuralCausalModel(graph).fit(table, seed=0, show_progress=False)
    print(f"{len(table)} rows: {time.process_time() - start:.1f} s")
"""


def fit_time(args):
    """The default fit of Sachs, by this checkout and by another."""
    for checkout in filter(None, [Path(__file__).parents[2], args.release]):
        print(checkout.name, flush=True)
        command = [sys.executable, "-c", FIT_SACHS, (args.folder / "causal").resolve()]
        subprocess.run(command, cwd=checkout, env=os.environ | {"PYTHONPATH": "."}, check=True)


def cost_of_rows(n_rows):
    """Of a default fit to `n_rows`, and of explaining a hundredth of them."""
    system = nonlinear(confounded=False)
    frame, costs = system.sample(n_rows, seed=0), {"rows": n_rows}
    tracemalloc.start()  # It sees numpy's arrays, in which the fit holds its rows.
    scm, costs["fit_s"] = fit(system.graph, frame, 0)
    costs["fit_mb"] = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    _, costs["explain_s"] = timed(DoShapley(scm, "y").explain, frame[: n_rows // 100], seed=0)
    return costs


def growth(_):
    import sklearn.tree  # noqa: F401  (so that no import is timed)

    print(pd.DataFrame([kept(cost_of_rows, n_rows) for n_rows in (2000, 20_000)]))


def main():
    parts = {part.__name__: part for part in (error, coalitions, dowhy, real, fit_time, growth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--release", type=Path, help="the checkout of another release")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    torch.set_num_threads(1)
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.precision", 4)
    torch.optim.AdamW([torch.zeros(1)])  # its first use imports much, which is not to be timed
    for name in args.parts or parts:
        print(f"\n== {name}", flush=True)
        parts[name](args)


if __name__ == "__main__":
    main()

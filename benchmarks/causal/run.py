"""do-Shapley: error, refits, cost, a comparison with DoWhy, real data and memory.

    python -m benchmarks.causal.run DATA_FOLDER [PART ...]

DATA_FOLDER/causal holds sachs.csv, auto_mpg.csv and their *_edges.csv; only `real` reads it.
`dowhy` needs DoWhy. Times are CPU seconds on one thread. Results are kept in
benchmarks/results/causal.json, and a second run resumes.
"""

import argparse
import multiprocessing
import resource
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.causal.peers import UncachedGame, dowhy_explain, dowhy_fit
from benchmarks.causal.systems import chain, nonlinear, random_equations, random_graph
from benchmarks.shared.saved_results import remember, timed
from captum_api import importance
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
    rows = system.sample(50, seed=1000 + seed)
    graph, mechanism = system.graph, kind
    if kind == "blind":
        graph, mechanism = CausalGraph(graph.edges), "auto"
    scm, seconds = fit(graph, system.sample(5000, seed=seed), seed, mechanism=mechanism)
    error = relative_error(
        DoShapley(scm, "y").attribute(rows, seed=seed), true_values(system, rows)
    )
    return {"confounded": confounded, "mechanism": kind, "error": error, "fit_s": seconds}


def error(_):
    kinds = ["linear", "network", "flow", "auto"]
    cases = [(False, kind) for kind in kinds] + [(True, kind) for kind in [*kinds, "blind"]]
    table = pd.DataFrame([kept(fitted_error, *case, seed) for seed in range(5) for case in cases])
    print(table.groupby(["confounded", "mechanism"], sort=False).agg(["mean", "std"]))


def refit_errors(seed):
    system = nonlinear(confounded=False)
    rows = system.sample(20, seed=1000 + seed)
    scm, _ = fit(
        system.graph, system.sample(1000, seed=seed), seed, mechanism="network", n_refits=10
    )
    found = DoShapley(scm, "y").explain(rows, seed=seed)
    errors = (found.values - true_values(system, rows)).abs()
    return {
        "error": float(errors.mean()),
        "std_error": float(found.std_error.mean()),
        "fit_error": float(found.fit_error.mean()),
        "within_2_std_errors": float((errors <= 2 * found.std_error).float().mean()),
        "within_2_fit_errors": float((errors <= 2 * found.fit_error).float().mean()),
    }


def refits(_):
    print(pd.Series(kept(refit_errors, 0)))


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


def beside_dowhy(seed, n_rows=5):
    system = random_system(9, seed)
    graph, frame = system.graph, system.sample(2000, seed=seed)
    rows = system.sample(n_rows, seed=1000 + seed)
    each, truth = [rows.iloc[[i]] for i in range(n_rows)], true_values(system, rows)

    scm, fit_s = fit(graph, frame, seed)
    method = DoShapley(scm, "y")
    ours, ours_s = timed(lambda: torch.cat([method.attribute(row, seed=seed) for row in each]))
    model, peer_fit_s = timed(dowhy_fit, graph, frame, seed)
    peer, peer_s = timed(lambda: torch.stack([dowhy_explain(model, graph, row) for row in each]))
    return {
        "classes": graph.count_classes("y"),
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

    print(pd.DataFrame([kept(beside_dowhy, seed) for seed in range(3)]))


def real(folder):
    sachs = pd.read_csv(folder / "causal" / "sachs.csv")
    sachs = np.log(sachs[sachs.pop("condition") == "cd3_cd28"])
    cars = pd.read_csv(folder / "causal" / "auto_mpg.csv")
    for name, frame, outcomes in (
        ("sachs", sachs, ["akt", "erk", "p38"]),
        ("auto_mpg", cars, ["mpg"]),
    ):
        edges = pd.read_csv(folder / "causal" / f"{name}_edges.csv")
        scm, seconds = fit(CausalGraph(edges.to_numpy()), frame, 0)
        print(f"{name}: {len(frame)} rows, fitted in {seconds:.1f} s\n{scm.report}")
        rows = frame.sample(200, random_state=0)
        for outcome in outcomes:
            result, seconds = timed(DoShapley(scm, outcome).explain, rows, seed=0)
            print(f"{outcome}: r = {result.n_evaluations}, {seconds / len(rows):.4f} s a row")
            print(importance(result).head(4))


def peak_memory(n_rows):
    torch.set_num_threads(1)
    system = random_system(9, 1)
    scm, _ = fit(system.graph, system.sample(2000, seed=1), 1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result, seconds = timed(DoShapley(scm, "y").explain, system.sample(n_rows, seed=2), seed=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run = {"rows": n_rows, "classes": result.n_evaluations, "seconds": seconds}
    return {**run, "peak_before_mb": before / 1024, "peak_mb": peak / 1024}  # Linux counts KiB


def memory(_):
    with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
        print(fresh_process.apply(kept, (peak_memory, 1000)))


def main():
    parts = {part.__name__: part for part in (memory, error, refits, coalitions, dowhy, real)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    torch.set_num_threads(1)
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.precision", 4)
    torch.optim.AdamW([torch.zeros(1)])  # its first use imports much, which is not to be timed
    for name in args.parts or parts:
        print(f"\n== {name}", flush=True)
        parts[name](args.folder)


if __name__ == "__main__":
    main()

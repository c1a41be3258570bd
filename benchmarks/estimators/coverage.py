"""How often `values ± margin` holds the exact value, on families of games.

    python -m benchmarks.estimators.exact_games DATA
    python -m benchmarks.estimators.coverage --release CHECKOUT
    python -m benchmarks.estimators.coverage [--tune]

The first run measures another checkout of this project, which the second sets beside this one.
Measurements are saved as they come, in results/coverage.jsonl. Delete it to measure again.
"""

import argparse
import json
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.estimators.families import REPORTED, SMOOTH, TUNING, game_of
from benchmarks.estimators.saved_games import TABLES

RECORDS = TABLES.parent / "coverage.jsonl"
RULES, WALKS = ("api", "shapley"), (4, 12)
# A case is a game of the family with a seed of its own. Fits for API are slow, so the cases end
# after this many of them.
CASES, MOST_API_FITS = 30, {4: 12, 12: 6}


def run(family: str, case: int, rule: str, estimator: str, walks: int) -> dict:
    import captum_api

    classes = captum_api.AggregatedPositiveInteractions, captum_api.InteractionShapleySampling
    game, start = game_of(family, case), time.process_time()
    method = classes[RULES.index(rule)](lambda rows: torch.from_numpy(game(rows.numpy())))
    options = {"n_samples": walks, "seed": case, "perturbations_per_eval": 4096}
    found = method.explain(torch.ones(1, game.n).double(), estimator=estimator, **options)
    truth, margin = getattr(game, rule), found.margin[0].numpy()
    misses, size = np.abs(found.values[0].numpy() - truth), np.sqrt(np.mean(truth**2))
    return {
        "covered": np.mean(misses <= margin + 1e-6 * size),
        "margin": margin.mean() / size,
        "squared error": np.mean(misses**2) / size**2,
        "fitted": found.estimator != "difference",
        "evaluations": found.n_evaluations,
        "seconds": time.process_time() - start,
    }


def measure(family: str, rule: str, estimator: str, walks: int, cases: int = CASES) -> pd.Series:
    runs: list[dict] = []
    for case in range(cases):
        runs.append(run(family, case, rule, estimator, walks))
        if rule == "api" and sum(one["fitted"] for one in runs) == MOST_API_FITS[walks]:
            break
    return pd.DataFrame(runs).mean()


def record(version: str, families: list[str]) -> pd.DataFrame:
    lines = RECORDS.read_text(encoding="utf-8").splitlines() if RECORDS.exists() else []
    records = [json.loads(line) for line in lines]
    methods = [*product(RULES, ("difference", "best")), ("shapley", "surrogate")]
    for family, (rule, estimator), walks in product(families, methods, WALKS):
        key = {"family": family, "rule": rule, "estimator": estimator, "walks": walks}
        if not any((key | {"version": version}).items() <= old.items() for old in records):
            records.append(key | {"version": version} | measure(**key).to_dict())
            with RECORDS.open("a", encoding="utf-8") as file:
                print(json.dumps(records[-1]), file=file)
    table = pd.DataFrame(records).set_index(["version", "estimator", "family", "rule", "walks"])
    return table.assign(error=table["squared error"] ** 0.5).sort_index()


def report(table: pd.DataFrame, families: list[str]) -> None:
    def column(name: str, estimator: str, version: str = "this") -> pd.DataFrame:
        return table.loc[version, estimator][name].unstack(["rule", "walks"]).reindex(families)

    def show(title: str, shown: pd.DataFrame) -> None:
        print(f"\n{title}\n{shown.to_string(float_format='{:.2f}'.format)}")

    for version, estimator in product(table.index.unique(0), table.index.unique(1)):
        covered = column("covered", estimator, version)
        show(f"Coverage of {estimator}, {version}: {covered.stack().stack().mean():.3f}", covered)
    show("The error of best over walks'", column("error", "best") / column("error", "difference"))
    show("The share of best's runs that kept their fit", column("fitted", "best"))
    if "release" in table.index:
        for ours, theirs in (("best", "difference"), ("difference", "difference")):
            ratios = column("margin", ours) / column("margin", theirs, "release")
            show(f"The mean margin of {ours} over the release's {theirs}", ratios)
        for name in ("margin", "error", "seconds"):
            ratios = column(name, "best") / column(name, "best", "release")
            show(f"The {name} of best over the release's", ratios[ratios.index.isin(SMOOTH)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", type=Path, help="measure the library in this folder")
    parser.add_argument("--tune", action="store_true", help="on the families that are for tuning")
    args = parser.parse_args()
    torch.set_num_threads(1)
    chosen = list(TUNING if args.tune else REPORTED)
    if args.release:
        sys.path.insert(0, str(args.release))
        record("release", chosen)
    else:
        report(record("this", chosen), chosen)

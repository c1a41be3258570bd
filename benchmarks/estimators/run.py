"""The estimators' error at equal evaluations and at equal time, on the saved games.

    python -m benchmarks.estimators.exact_games DATA
    .venv-peers/bin/python -m benchmarks.estimators.newest_peers
    python -m benchmarks.estimators.run [api] [shapley]

Runs are replayed from the table of all coalitions, which allows many seeds. A run's evaluations
are its distinct coalitions. Its time is the method's own plus, for each call, what the real model
takes for that many rows. Times are CPU seconds of one thread.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from captum.attr import KernelShap, ShapleyValueSampling

from benchmarks.estimators.saved_games import (
    FEATURES,
    REPORTED,
    SHAPLEY_WALKS,
    TUNING,
    read_records,
    replay,
)
from benchmarks.shared.saved_results import show
from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling

API_WALKS = (2, 4, 8, 12, 25)


def on_tensors(game):
    return lambda rows: torch.from_numpy(game(rows.detach().numpy())).float()


def ours(cls, estimator, walks, game, _, seed):
    # With a batch size there are no first checks, which would count as evaluations.
    options = {"n_samples": walks, "seed": seed, "perturbations_per_eval": 4096}
    found = cls(on_tensors(game)).explain(torch.ones(1, game.n), estimator=estimator, **options)
    return torch.cat([found.values, found.margin]).numpy()


def captum(cls, per_sample, game, budget, seed):
    torch.manual_seed(seed)
    options = {"n_samples": round(budget / per_sample), "perturbations_per_eval": budget}
    return cls(on_tensors(game)).attribute(torch.ones(1, game.n), **options).numpy()


def curves(rule: str, kind: str, games: tuple[int, ...]) -> pd.DataFrame:
    records = pd.DataFrame(read_records())
    records = records[(records.rule == rule) & (records.kind == kind) & records.game.isin(games)]
    table = records.groupby(["method", "budget"]).mean(numeric_only=True).drop(columns="game")
    return table.assign(error=table.pop("squared error") ** 0.5)


def at_equal(table: pd.DataFrame, column: str, points: pd.Series) -> pd.DataFrame:
    """Each method's error at these values of a column, from straight lines on a log-log plot.

    Beyond a method's measured points, its error follows the square-root law.
    """
    rows, wanted = {}, np.log(points.to_numpy())
    for name, curve in table.groupby(level=0):
        # The clock can put a run of a millisecond or two behind a longer one.
        x, y = np.log(curve[column].cummax()), np.log(curve["error"].clip(lower=1e-7))
        beyond = wanted - wanted.clip(x.iloc[0], x.iloc[-1])
        rows[name] = np.exp(np.interp(wanted, x, y) - beyond / 2)
    return pd.DataFrame(rows, index=[f"{point:.4g}" for point in points]).T


def api(kind: str, games: tuple[int, ...]) -> None:
    for estimator, counts in (("difference", API_WALKS), ("posterior", (1, *API_WALKS))):
        for walks in counts:
            # Walks meet a coalition again and a fit does not, so it needs no more than this.
            n = FEATURES[kind]
            if estimator == "difference" or walks * n * (n - 1) / 2 < 2**n:
                method = partial(ours, AggregatedPositiveInteractions, estimator, walks)
                seeds = 40 if estimator == "difference" else 2 if kind == "table" else 4
                replay(estimator, method, kind, walks, rule="api", seeds=seeds, games=games)
    table = curves("api", kind, games)
    show(f"API, {kind}", table)
    errors = at_equal(table, "evaluations", table.loc["difference", "evaluations"])
    ratios = errors.loc["posterior"] / errors.loc["difference"]
    ratios["geometric mean"] = np.exp(np.log(ratios).mean())
    show("The posterior's error over that of difference, by evaluations", ratios.to_frame().T)


def shapley(kind: str, games: tuple[int, ...]) -> None:
    n = FEATURES[kind]
    for walks in SHAPLEY_WALKS:
        methods = {
            f"ours, {estimator}": partial(ours, InteractionShapleySampling, estimator, walks)
            for estimator in ("best", "auto", "surrogate")
        }
        methods["Captum ShapleyValueSampling"] = partial(captum, ShapleyValueSampling, n)
        methods["Captum KernelShap"] = partial(captum, KernelShap, 1)
        for name, method in methods.items():
            replay(name, method, kind, 2 + walks * (n - 1), games=games)
    table = curves("shapley", kind, games)
    default = "ours, surrogate" if kind == "table" else "ours, best"  # Of the task functions.
    show(f"Shapley values, {kind}", table.loc[default])
    for column in ("evaluations", "seconds"):
        errors = at_equal(table, column, table.loc[default, column])
        peers = errors[~errors.index.str.startswith("ours")]
        errors.loc["the default over the best peer"] = errors.loc[default] / peers.min()
        show(f"Error at equal {column}", errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["api", "shapley"])
    parser.add_argument("--kinds", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--tune", action="store_true", help="on the games that are for tuning")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for part in args.parts:
        for chosen in args.kinds:
            {"api": api, "shapley": shapley}[part](chosen, TUNING if args.tune else REPORTED)

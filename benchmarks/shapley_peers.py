"""Shapley error against evaluations and against time, beside Captum, shap and shapiq.

    python benchmarks/shapley_peers.py DATA [table] [sentence] [image]

Every method explains the same function of 0/1 rows, and exact values are the truth. The table's
network runs for real. For the slow models, runs are replayed from the table of all coalitions,
which allows many seeds: the time is the method's own plus, for each call, what the real model
takes for that many rows. `real seconds` checks that on one run. Times are CPU seconds of a thread.
"""

import argparse
import logging
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shap
import shapiq
import torch
from captum.attr import KernelShap, ShapleyValueSampling

from captum_api import InteractionShapleySampling
from exact_games import KINDS, ExactGame
from saved_results import remember, show, timed

OURS = ["ours, auto", "ours, surrogate"]
BUDGETS = {"table": [150, 450, 1300, 4000], "sentence": [90, 270, 700], "image": [90, 270, 700]}
SEEDS = {"table": 10, "sentence": 20, "image": 20}


def ours(estimator, model, n, budget, seed):
    walks = 2 * round(budget / (n - 1) / 2)
    method = InteractionShapleySampling(model)
    return method.attribute(torch.ones(1, n), n_samples=walks, estimator=estimator, seed=seed)


def captum_sampling(model, n, budget, _):
    method = ShapleyValueSampling(model)
    return method.attribute(torch.ones(1, n), n_samples=round(budget / n), perturbations_per_eval=n)


def captum_kernel(model, n, budget, _):
    method = KernelShap(model)
    return method.attribute(torch.ones(1, n), n_samples=budget, perturbations_per_eval=budget)


def on_arrays(model):
    return lambda rows: model(torch.tensor(np.asarray(rows), dtype=torch.float32)).double().numpy()


def shap_permutation(model, n, budget, seed):
    explainer = shap.PermutationExplainer(on_arrays(model), np.zeros((1, n)), seed=seed)
    return explainer(np.ones((1, n)), max_evals=budget + n, silent=True).values


def shap_kernel(model, n, budget, _):
    explainer = shap.KernelExplainer(on_arrays(model), np.zeros((1, n)))
    return explainer.shap_values(np.ones((1, n)), nsamples=budget, l1_reg=False, silent=True)


def shapiq_method(cls, model, n, budget, seed):
    weights = {"sampling_weights": np.ones(n + 1)} if cls is shapiq.KernelSHAP else {}
    method = cls(n, pairing_trick=True, random_state=seed, **weights)
    found = method.approximate(budget, on_arrays(model))
    return [found[(i,)] for i in range(n)]


METHODS = {
    "ours, auto": partial(ours, "auto"),
    "ours, surrogate": partial(ours, "surrogate"),
    "Captum ShapleyValueSampling": captum_sampling,
    "Captum KernelShap": captum_kernel,
    "shap permutation": shap_permutation,
    "shap kernel": shap_kernel,
    "shapiq KernelSHAP": partial(shapiq_method, shapiq.KernelSHAP),
    "shapiq SVARM": partial(shapiq_method, shapiq.SVARM),
}


def call_times(game: ExactGame) -> list[list[float]]:
    """The real model's seconds a row, by the rows in a call."""
    sizes = [1, 4, 12, 24, 64]
    runs = [partial(game.model, torch.rand(size, game.n).round()) for size in sizes]
    seconds = np.array([[timed(run)[1] for run in runs] for _ in range(3)]).min(0)
    return [sizes, (seconds / sizes).tolist()]


def measure(game: ExactGame, method: Callable, budget: int, seeds: int, costs) -> dict[str, float]:
    table, truth, calls = game.table(), game.shapley().numpy(), []
    bits = 2 ** torch.arange(game.n)

    def model(rows):
        calls.append(len(rows))
        return table[(rows.long() * bits).sum(1)] if costs else game.model(rows)

    method(model, game.n, budget, 0)  # Compiles what a peer compiles.
    calls.clear()
    errors, seconds = [], 0.0
    for seed in range(seeds):
        torch.manual_seed(seed)
        np.random.seed(seed)
        values, own = timed(partial(method, model, game.n, budget, seed))
        errors.append(np.square(np.asarray(values).ravel() - truth).sum() / np.square(truth).sum())
        seconds += own
    if costs:
        seconds += float((np.interp(calls, *costs) * calls).sum())
    return {"evaluations": sum(calls) / seeds, "seconds": seconds / seeds, "error": np.mean(errors)}


def at_equal(table: pd.DataFrame, column: str, points) -> pd.DataFrame:
    """Each method's error at these values of a column, from straight lines on a log-log plot."""
    rows = {}
    for name, curve in table.groupby(level=0, sort=False):
        # The clock can put a run of a millisecond or two behind a longer one.
        x, y = np.log(curve[column].cummax()), np.log(curve["error"])
        # Below its first point a method is given the usual square-root law; past its last, NaN.
        below = y.iloc[0] + (x.iloc[0] - np.log(points)) / 2
        inside = np.interp(np.log(points), x, y, right=np.nan)
        rows[name] = np.exp(np.where(np.log(points) < x.iloc[0], below, inside))
    return pd.DataFrame(rows, index=[f"{point:.3g}" for point in points]).T


def report(kind: str, data: Path) -> None:
    games, rows = [KINDS[kind](data, index) for index in (1, 2)], {}
    saved = partial(remember, f"shapley-peers-{kind}")
    costs = None if kind == "table" else saved("costs", partial(call_times, games[0]))
    for name, method in METHODS.items():
        more = [12_000, 36_000, 110_000] * (kind == "table" and name == OURS[0])
        for budget in BUDGETS[kind] + more:
            jobs = {g.name: partial(measure, g, method, budget, SEEDS[kind], costs) for g in games}
            found = [saved(f"{name}, {budget}, {game}", job) for game, job in jobs.items()]
            rows[name, budget] = pd.DataFrame(found).mean()
        if costs:
            run = partial(method, games[0].model, games[0].n, BUDGETS[kind][0], 0)
            real = saved(f"{name}, real", lambda run=run: timed(run)[1])
            rows[name, BUDGETS[kind][0]]["real seconds"] = real
    table = pd.DataFrame(rows).T
    table["error"] **= 0.5
    show(f"{kind}: root mean square error, relative to the true values", table)
    for column in ("evaluations", "seconds"):
        curves = table[column].groupby(level=0)
        low, high = curves.min().drop(OURS).median(), curves.max().min()
        show(
            f"{kind}: at equal {column}",
            at_equal(table, column, np.geomspace(low, high * 0.999, 3)),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for chosen in args.kinds:
        report(chosen, args.data)

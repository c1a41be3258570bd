"""explain_table beside shap, on a pipeline with histogram gradient boosting.

    python -m benchmarks.tables.run [exact] [permutation] [growth] [directions]

The table is generated: 8 columns of numbers, some correlated, rounded or missing, and 6 of text.
shap's tabular masker takes numbers only, so it gets category codes and a function that decodes
them. Times are CPU seconds on one thread; run it with OMP_NUM_THREADS=1. Results are kept in
benchmarks/results/tables.json, and a second run resumes.
"""

import argparse
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.shared.saved_results import remember, show, timed
from captum_api.tables import explain_table

LEVELS = {f"text{i}": np.array(list("abcdefgh"[:k])) for i, k in enumerate([2, 3, 4, 5, 6, 8])}
N_JUDGED = 10  # rows with exact values, which take 2^14 coalitions each


def make_table(n_rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 8))
    x[:, 1] = 0.9 * x[:, 0] + 0.4 * x[:, 1]
    x[:, 6:] = x[:, 6:].round()
    table = pd.DataFrame(x, columns=[f"number{i}" for i in range(8)])
    codes = [random.integers(len(levels), size=n_rows) for levels in LEVELS.values()]
    table = table.assign(**{n: LEVELS[n][c] for n, c in zip(LEVELS, codes, strict=True)})
    table["number5"] = table["number5"].mask(random.random(n_rows) < 0.1)
    logit = x[:, :2].max(1) + x[:, 2] * x[:, 3] + np.sin(2 * x[:, 4]) * (codes[0] + 0.5)
    logit += x[:, 5] * (codes[1] == 0) + 0.5 * x[:, 6] - 0.3 * x[:, 7] * (codes[2] - 1.5)
    logit += 0.3 * (codes[3] - 2) + (codes[4] > 3) * (codes[5] < 4) - 0.6
    return table, random.random(n_rows) < 1 / (1 + np.exp(-logit))


class Problem:
    def __init__(self, n_rows=100, n_columns=14):
        table, labels = make_table(5000, seed=0)
        self.columns = list(table.columns[-n_columns:])
        encoder = make_column_transformer((OrdinalEncoder(), list(LEVELS)), remainder="passthrough")
        self.model = make_pipeline(encoder, HistGradientBoostingClassifier(random_state=0))
        self.model.fit(table[self.columns], labels)
        self.background = table[self.columns][:100]
        self.rows, self.predicted = make_table(n_rows, seed=1)[0][self.columns], 0

    def predict(self, table):
        self.predicted += len(table)
        return self.model.predict_proba(table)[:, 1]

    def ours(self, rows, rule="shapley", **options):
        return explain_table(self.predict, rows, self.background, rule=rule, **options)

    def by_shap(self, kind, rows, **options):
        import shap

        def encode(table):
            codes = {
                name: np.searchsorted(LEVELS[name], table[name].to_numpy(str)) for name in LEVELS
            }
            return table.assign(**codes).to_numpy(float)

        def predict(array):
            table = pd.DataFrame(array, columns=self.columns)
            words = {name: LEVELS[name][table[name].to_numpy(int)] for name in LEVELS}
            return self.predict(table.assign(**words))

        explainer = getattr(shap, kind)(predict, encode(self.background), **options)
        return explainer(encode(rows), silent=True)

    def counted(self, run, *arguments, **options):
        self.predicted = 0
        result, seconds = timed(run, *arguments, **options)
        return result, {"seconds": seconds, "predicted rows": self.predicted}


def beside_exact():
    problem = Problem(n_rows=5, n_columns=9)
    problem.by_shap("ExactExplainer", problem.rows[:1])  # numba compiles, which is not timed
    ours, own = problem.counted(problem.ours, problem.rows)
    peer, other = problem.counted(problem.by_shap, "ExactExplainer", problem.rows)
    difference = float(np.abs(ours.values.numpy() - peer.values).max())
    return [{"method": "ours", **own, "difference": difference}, {"method": "shap", **other}]


def exact():
    return remember("tables", "exact", beside_exact)


def true_values(problem):
    def of_row(row):
        return problem.ours(problem.rows[row : row + 1], estimator="exact").values[0].tolist()

    return np.array([remember("tables", f"row {i}", partial(of_row, i)) for i in range(N_JUDGED)])


def permutation():
    problem = Problem()
    truth = true_values(problem)

    def measure(method, seed):
        run = partial(problem.by_shap, "PermutationExplainer") if method == "shap" else problem.ours
        run(problem.rows[:1])
        result, cost = problem.counted(run, problem.rows, seed=seed)
        errors = np.abs(np.asarray(result.values[:N_JUDGED]) - truth)
        line = {"method": method, **cost, "error": errors.sum() / np.abs(truth).sum()}
        if method == "ours":
            line["covered"] = (errors <= result.margin[:N_JUDGED].numpy()).mean()
        return line

    runs = ("ours", 0), ("shap", 0), ("ours", 1)
    return [remember("tables", f"{m} {seed}", partial(measure, m, seed)) for m, seed in runs]


def cost_of(n_rows):
    torch.set_num_threads(1)
    problem = Problem(n_rows)
    _, cost = problem.counted(problem.ours, problem.rows, seed=0)
    # Unlike getrusage's peak, this one is not inherited from the parent process.
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return {"rows": n_rows, **cost, "peak MB": int(peak) / 1024}


def growth():
    with get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        apply = partial(fresh_processes.apply, cost_of)
        return [remember("tables", f"{n} rows", partial(apply, [n])) for n in (100, 1000)]


def opposite_signs(predict, rows, background):
    """On 30 rows below the average, how often API and the Shapley value differ in sign."""
    low = rows[predict(rows) < predict(background).mean()][:30]
    line = {"rows": len(low)}
    for direction in ("up", "auto"):
        found = explain_table(predict, low, background, direction=direction, seed=0)
        matters = found.shapley.abs() >= 0.1 * found.shapley.abs().amax(1, keepdim=True)
        opposite = found.values * found.shapley < 0
        kinds = {"all": matters, "lowering": matters & (found.shapley < 0)}
        for name, chosen in (kinds | {"raising": matters & (found.shapley > 0)}).items():
            line[f"{name}, {direction}"] = f"{opposite[chosen].sum()} of {chosen.sum()}"
    return line


def directions():
    table, outcome = load_diabetes(return_X_y=True)
    trees = HistGradientBoostingRegressor(random_state=0).fit(table[:340], outcome[:340])
    problem = Problem()
    cases = {
        "diabetes": (trees.predict, table[340:], table[:50]),
        "generated": (problem.predict, problem.rows, problem.background),
    }
    return [
        {"table": name} | remember("tables", f"signs, {name}", partial(opposite_signs, *case))
        for name, case in cases.items()
    ]


def main():
    parts = {part.__name__: part for part in (exact, permutation, growth, directions)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    torch.set_num_threads(1)
    for name in args.parts or parts:
        show(name, pd.DataFrame(parts[name]()))


if __name__ == "__main__":
    main()

"""How near each estimator comes to the true API of games with many features.

python -m benchmarks.estimators.true_api DATA [equal_time defaults memory]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas
import torch
from scipy.stats import spearmanr

from benchmarks.estimators.exact_games import sentiment_model
from benchmarks.estimators.large_games import GAMES, Photograph, resnet, truth
from benchmarks.shared.saved_results import RESULTS, remember_tensors
from captum_api import AggregatedPositiveInteractions, Explanation
from captum_api.text import explain_text
from captum_api.vision import explain_image

# Each takes about as long as the first.
EQUAL_TIME = {"gradient": 25, "difference": 2, "posterior": 2, "flips": 12}


def score(data: Path, game: str, method: str, seed: int, run: Callable[..., Explanation]) -> dict:
    def measure() -> dict:
        start, found = time.process_time(), run(seed=seed, direction="up")
        timed = {"seconds": time.process_time() - start, "evaluations": found.n_evaluations}
        return timed | {"ran": found.estimator, "values": found.values, "margin": found.margin}

    kept = remember_tensors(RESULTS / "true_api" / f"{game} {method} {seed}.pt", measure)
    true = truth(data, game)
    values, margin = (kept.pop(name)[0, true["features"]].double() for name in ("values", "margin"))
    row = {
        "error": float((values - true["api"]).norm() / true["api"].norm()),
        "rank": spearmanr(values, true["api"])[0],
        "coverage": float(((values - true["api"]).abs() <= margin).double().mean()),
        "margin": float(margin.norm() / true["api"].norm()),
    }
    print({"game": game, "method": method} | kept | row, flush=True)
    return {"game": game, "method": method} | kept | row


def equal_time(data: Path) -> list[dict]:
    rows = []
    for game, case in GAMES.items():
        if isinstance(case, Photograph) and case.grid == 8:
            method = AggregatedPositiveInteractions(resnet(case.pixels))
            for name, count in EQUAL_TIME.items():
                options = case.arguments(data) | {"estimator": name, "n_samples": count}
                rows.append(score(data, game, name, 0, partial(method.explain, **options)))
    return rows


def defaults(data: Path) -> list[dict]:
    """The task functions' default, beside the paper's coarse walks."""
    rows = []
    for game, case in GAMES.items():
        if isinstance(case, Photograph):
            image = case.arguments(data)["inputs"][0]
            run = partial(explain_image, resnet(case.pixels), image, torch.clone, grid=case.grid)
            coarse = {"estimator": "gradient"}
        else:
            run = partial(explain_text, *sentiment_model(), case.text(data))
            coarse = {"stride": -(-run(rule="shapley", n_samples=1).values.numel() // 8)}
        rows.append(score(data, game, "coarse walks", 0, partial(run, **coarse)))
        seeds = range(2 if isinstance(case, Photograph) else 1)
        rows += [score(data, game, "default", seed, run) for seed in seeds]
    return rows


def memory(data: Path) -> list[dict]:
    """The peak of torch's allocations, for a model that costs nothing."""
    rows = []
    for n in (1000, 2000, 4000, 8000):
        method = AggregatedPositiveInteractions(lambda x: x.mean(1).tanh())
        with torch.profiler.profile(profile_memory=True) as profile:
            method.attribute(torch.rand(1, n), estimator="flips", n_samples=4)
        events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
        changes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
        rows.append({"method": f"{n} features", "MB": int(changes.cumsum(0).max()) / 2**20})
    return rows


if __name__ == "__main__":
    studies = {study.__name__: study for study in (equal_time, defaults, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=list(studies))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.studies:
        table = pandas.DataFrame(studies[name](args.data))
        print(table.round(2).to_string(), table.groupby("method").mean(numeric_only=True), sep="\n")

"""The default API of a sentence of 20 words, beside the walks by differences of version 0.1.0.

    python -m benchmarks.estimators.long_sentence DATA [--sentences 1 3]

There are too many coalitions for exact values. Walks are unbiased, so their error is the spread of
three runs, and the mean of those runs stands for the truth, less its own variance. Even sentences
are for tuning.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.estimators.exact_games import sentences_of, sentiment_model
from benchmarks.shared.saved_results import remember, show, timed
from captum_api.text import explain_text

METHODS = {"walks": {"estimator": "difference"}, "default": {}}
SEEDS = {"walks": 3, "default": 3}


def run(text: str, options: dict, seed: int) -> dict:
    found, seconds = timed(explain_text, *sentiment_model(), text, seed=seed, **options)
    values = found.values[0].tolist()
    return {"values": values, "seconds": seconds, "evaluations": found.n_evaluations}


def measure(text: str) -> pd.DataFrame:
    runs: dict[str, list[dict]] = {name: [] for name in METHODS}
    for seed in range(max(SEEDS.values())):
        for name in (name for name in METHODS if seed < SEEDS[name]):
            work = partial(run, text, METHODS[name], seed)
            runs[name].append(remember("long-sentence", f"{name} {seed} {text}", work))
    values = {name: np.array([one["values"] for one in own]) for name, own in runs.items()}
    walked = values.pop("walks")
    truth, variance = walked.mean(0), walked.var(0, ddof=1).sum()
    squares = {"walks": variance} | {
        name: max(np.square(own - truth).sum(1).mean() - variance / len(walked), 0)
        for name, own in values.items()
    }
    costs = {name: pd.DataFrame(own).drop(columns="values").mean() for name, own in runs.items()}
    return pd.DataFrame(costs).T.assign(error=pd.Series(squares) ** 0.5 / np.linalg.norm(truth))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sentences", type=int, nargs="+", default=[1, 3])
    args = parser.parse_args()
    torch.set_num_threads(1)
    for index in args.sentences:
        sentence = sentences_of(args.data, 20)[index]
        show(sentence, measure(sentence))

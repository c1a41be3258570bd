"""How few columns of the breast cancer data are enough, and how long it takes to find them.

    python -m benchmarks.evidence.columns

The columns are chosen on one part of the rows, by a ridge fit. A random forest then confirms them
on the other rows. The data are by Wolberg, Mangasarian, Street and Street, through scikit-learn.
"""

import argparse

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from benchmarks.shared.saved_results import show, timed
from captum_api import explain_game

SHARE = 0.97  # Of 0.95 and 0.97, the better on the splits with seeds 0 to 9.


def leave_one_row_out_r2(x: np.ndarray, y: np.ndarray) -> float:
    """Of a ridge fit on standardised columns, in closed form."""
    x = np.column_stack([np.ones(len(x)), x])
    weights = x @ np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    errors = (y - weights @ (x.T @ y)) / (1 - (weights * x).sum(1))
    return 1 - np.mean(errors**2) / y.var()


def split(seed: int) -> dict[str, float]:
    x, y = load_breast_cancer(return_X_y=True)
    train, test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=seed)
    scaled = (train - train.mean(0)) / train.std(0)
    found, seconds = timed(
        explain_game,
        lambda columns: leave_one_row_out_r2(scaled[:, columns], y_train),
        range(30),
        backups=True,
        evidence=SHARE,
        seed=seed,
    )

    def accuracy(columns: list[int]) -> float:
        forest = RandomForestClassifier(random_state=0).fit(train[:, columns], y_train)
        return forest.score(test[:, columns], y_test)

    chosen = list(found.evidence[0].sufficient[0])
    few, every = accuracy(chosen), accuracy(list(range(30)))
    return {
        "columns": len(chosen),
        "accuracy": few,
        "accuracy of all": every,
        "gap": every - few,
        "backups": len(found.backups[0]),
        "evaluations": found.n_evaluations,
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs=2, default=[100, 110], metavar=("FROM", "TO"))
    torch.set_num_threads(1)
    table = pd.DataFrame([split(seed) for seed in range(*parser.parse_args().seeds)])
    show("Each split of the rows", table)
    show("All splits", table.agg(["mean", "min", "max"]))

"""What halving and doubling each constant of the fits and the error bars does, on the tuning games.

    python -m benchmarks.estimators.exact_games DATA
    python -m benchmarks.estimators.constants [NAME ...]

Errors and margins are geometric means over the families, as ratios to those of the library as it
is. The coverage is that of the worst family. A constant is well set if neither change lowers the
error, or narrows the margin while the coverage stays.
"""

import argparse
from functools import cache
from importlib import import_module
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from benchmarks.estimators.coverage import measure
from benchmarks.estimators.families import SMOOTH, TUNING

_SMOOTH = tuple(name for name in TUNING if name in SMOOTH)
# A trial is the families, a rule, an estimator, the walks, and the cases in each family.
TRIALS = {
    "API": (_SMOOTH, "api", "posterior", 4, 2),
    "API, 12 walks": (_SMOOTH[:3], "api", "posterior", 12, 1),
    "API, all games": (tuple(TUNING), "api", "posterior", 4, 4),
    "Shapley": (_SMOOTH, "shapley", "posterior", 12, 4),
    "Shapley, all games": (tuple(TUNING), "shapley", "posterior", 12, 8),
    "surrogate": (_SMOOTH, "shapley", "surrogate", 12, 20),
    "walks": (tuple(TUNING), "shapley", "difference", 12, 30),
}
# The module, the trials, and the constants that those judge.
CONSTANTS = [
    (
        "fitted._gaussian_process",
        ["API", "Shapley"],
        "STEPS STEP_SIZE ROUGH_RATE SMOOTH_RATE SMOOTH_VARIANCE RATE_SPREAD LEAST_SIZE",
    ),
    ("fitted._gaussian_process", ["API"], "AXIS TURN BEND MOST_BEND"),
    ("fitted._posterior_interactions", ["API"], "PAIRS_OF_DRAWS MORE_WALKS"),
    ("fitted._posterior_interactions", ["API, 12 walks"], "ROUGHNESS_POWER"),
    ("fitted._posterior_interactions", ["API, all games"], "CAUTION CAUTION_POWER"),
    ("fitted._pilot", ["API, all games"], "MOST_ZEROS FAINTEST"),
    ("fitted._posterior_shapley", ["Shapley, all games"], "CAUTION JACKKNIFE"),
    ("fitted._designs", ["Shapley"], "POOL TYPICAL_RATE TYPICAL_LINEAR"),
    ("fitted._surrogate", ["surrogate"], "RATE LINEAR"),
    ("_errors", ["walks"], "LONE BORROWED"),
    ("_errors", ["Shapley, all games"], "FAINT"),
    ("walks._orders", ["walks"], "AGREEMENT"),
]


def run_trial(name: str) -> pd.DataFrame:
    families, *arguments = TRIALS[name]
    return pd.DataFrame([measure(family, *arguments) for family in families])


as_it_is = cache(run_trial)


def compare(module: str, name: str, factor: float, trial: str) -> str:
    before, owner = as_it_is(trial), import_module(f"captum_api.estimators.{module}")
    value = getattr(owner, f"_{name}")
    with patch.object(owner, f"_{name}", type(value)(factor * value)):
        after = run_trial(trial)
    ratios = np.exp(np.log(after[["squared error", "margin"]] / before).mean())
    return (
        f"{name} = {value:.3g} × {factor}; {trial}: error {ratios['squared error'] ** 0.5:.2f}, "
        f"margin {ratios['margin']:.2f}, coverage {before.covered.min():.2f} to "
        f"{after.covered.min():.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only these constants, such as AXIS")
    parser.add_argument("--factors", type=float, nargs="+", default=[0.5, 2])
    args = parser.parse_args()
    torch.set_num_threads(1)
    for place, trials, names in CONSTANTS:
        chosen = [name for name in names.split() if name in (args.names or [name])]
        for arguments in product(chosen, args.factors, trials):
            print(compare(place, *arguments), flush=True)

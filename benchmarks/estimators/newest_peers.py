"""Replays the Shapley estimators of shap and shapiq on the saved games, for `run.py`.

    make peers-setup
    .venv-peers/bin/python -m benchmarks.estimators.newest_peers [KIND ...]

shapiq needs Python 3.12, so this runs in an environment of its own, without torch.
"""

import logging
import sys
import warnings
from functools import partial

import numpy as np
import shap
import shapiq
from shapiq import approximator
from threadpoolctl import threadpool_limits

from benchmarks.estimators.saved_games import FEATURES, SHAPLEY_WALKS, replay


def shap_permutation(game, budget, seed):
    explainer = shap.PermutationExplainer(game, np.zeros((1, game.n)), seed=seed)
    return explainer(np.ones((1, game.n)), max_evals=budget + game.n, silent=True).values


def shap_kernel(game, budget, _):
    explainer = shap.KernelExplainer(game, np.zeros((1, game.n)))
    return explainer.shap_values(np.ones((1, game.n)), nsamples=budget, l1_reg=False, silent=True)


def shapiq_method(make, game, budget, seed):
    found = make(game.n, random_state=seed).approximate(budget, game)
    return [found[(i,)] for i in range(game.n)]


def paired_kernel(n, random_state):
    weights = np.ones(n + 1)
    return shapiq.KernelSHAP(
        n, pairing_trick=True, sampling_weights=weights, random_state=random_state
    )


SHAPIQ = {
    "KernelSHAP": paired_kernel,
    "LeverageSHAP": approximator.LeverageSHAP,
    "RegressionMSR": partial(approximator.RegressionMSR, index="SV"),
    "ProxySHAP": partial(approximator.ProxySHAP, index="SV", max_order=1),
    "OddSHAP": approximator.OddSHAP,
}
METHODS = {"shap permutation": shap_permutation, "shap kernel": shap_kernel} | {
    f"shapiq {name}": partial(shapiq_method, make) for name, make in SHAPIQ.items()
}

if __name__ == "__main__":
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for kind in sys.argv[1:] or FEATURES:
        for name, method in METHODS.items():
            for walks in SHAPLEY_WALKS:
                replay(name, method, kind, 2 + walks * (FEATURES[kind] - 1))

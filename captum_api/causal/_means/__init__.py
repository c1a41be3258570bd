"""Ways to predict a variable's mean from its parents."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ._additive import additive_design, fit_additive, predict_additive
from ._inputs import MIN_SHARED, Inputs, Sample, Weights
from ._network import fit_network, predict_network
from ._trees import fit_trees, predict_trees

# Simplest first. Each takes a `Sample`, row weights (fits, rows) and a generator.
LEARNERS: dict[str, Callable[..., list[Weights]]] = {
    "linear": partial(fit_additive, curved=False),
    "smooth": partial(fit_additive, curved=True),
    "network": fit_network,
    "trees": fit_trees,
}


def predict(kind: str, weights: Weights, inputs: Inputs) -> np.ndarray:
    """(rows, outputs): a number's standardised mean, or the logits of its categories."""
    predictor = {"network": predict_network, "trees": predict_trees}.get(kind, predict_additive)
    return predictor(weights, inputs)

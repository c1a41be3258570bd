"""Estimators that fit a model to the game, to make more of each evaluation.

`benchmarks/estimators/constants.py` halves and doubles each constant that has no reason beside it.
"""

from ._posterior_interactions import PosteriorInteractions
from ._posterior_shapley import PosteriorShapley
from ._surrogate import Surrogate

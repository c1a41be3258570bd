"""Estimators that fit a model to the game, to make more of each evaluation."""

from ._draws import Draws
from ._posterior import Posterior
from ._surrogate import Surrogate

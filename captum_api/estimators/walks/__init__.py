"""Estimators in which the features arrive one by one, in random orders."""

from ._difference import Difference
from ._gradient import SLOPES_NOTE, Gradient
from ._steady_gradient import SteadyGradient
from ._walks import Walks
